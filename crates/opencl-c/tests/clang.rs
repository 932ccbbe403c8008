//! Compares the preprocessor with Clang's in OpenCL mode, on generated sources.

use std::io::Write;
use std::process::{Command, Stdio};

use kernscope_opencl_c::{Config, Source, instrument_sources};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

/// Returns Clang's output for `text`, or its error messages.
fn run_clang(text: &str) -> Result<String, String> {
    let mut clang = Command::new("clang-15")
        .args(["-cc1", "-E", "-P", "-x", "cl", "-cl-std=CL1.2", "-triple", "spir64", "-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    clang.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();

    let output = clang.wait_with_output().unwrap();
    let decode = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(decode(output.stdout)) } else { Err(decode(output.stderr)) }
}

/// Returns the pass's output for `text`, and whether it requests validation. Clang answers the probes.
fn run_pass(text: &str) -> Result<(String, bool), String> {
    let mut source = Source::new("k.cl", format!("#include \"kernscope.h\"\n#line 1\n{text}").as_bytes(), "");
    let settings = Default::default();
    let mut probe = |text: &str, _: &str| Ok(run_clang(text)?.replace([' ', '('], ";"));
    let program =
        instrument_sources(&mut [&mut source], &mut Config::with_fixed_selection(&settings), &mut probe);
    Ok((program.map_err(|error| error.0)?.units.remove(0).text, source.needs_validation()))
}

/// Returns `text` without directives, digraphs, and whitespace outside string literals.
fn normalize_output(text: &str) -> String {
    let mut normalized = String::new();
    let mut is_in_string = false;
    let mut is_escaped = false;
    let lines =
        text.lines().filter(|line| !["#pragma", "#line", "#ident"].iter().any(|name| line.starts_with(name)));
    for character in lines.flat_map(str::chars) {
        is_in_string ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        normalized.extend((is_in_string || !character.is_whitespace()).then_some(character));
    }
    normalized.replace("<:", "[").replace("?\\?", "??")
}

/// The pass must produce Clang's tokens for a valid source, and must not let an invalid one go unvalidated.
fn compare_with_clang(source: &str) -> Result<(), TestCaseError> {
    match (run_clang(source), run_pass(source)) {
        (Ok(expected), Ok((actual, _))) => {
            let actual = run_clang(&actual).map_err(TestCaseError::fail)?;
            prop_assert_eq!(normalize_output(&actual), normalize_output(&expected), "{}", source)
        }
        (Ok(_), Err(error)) => prop_assert!(false, "{error}\n{source}"),
        (Err(error), Ok((_, needs_validation))) => prop_assert!(needs_validation, "{error}\n{source}"),
        (Err(_), Err(_)) => {}
    }
    Ok(())
}

fn generate_expansion(words: &'static [&'static str]) -> impl Strategy<Value = String> {
    let separators = &[" ", " ", "+", " + ", "/**/", " \\\n", " ??/\r\n", " \\ \n"][..];
    select(words).prop_map(String::from).prop_recursive(3, 12, 3, move |inner| {
        prop_oneof![
            (vec(inner.clone(), 0..4), select(separators))
                .prop_map(|(parts, separator)| parts.join(separator)),
            (select(&["F", "V", "W", "S", "S", ""][..]), inner.clone())
                .prop_map(|(name, argument)| format!("{name}({argument})")),
            (select(&["G", "V", "W"][..]), inner.clone(), inner)
                .prop_map(|(name, left, right)| format!("{name}({left}, {right})")),
        ]
    })
}

#[rustfmt::skip]
const OPERANDS: &[&str] = &[
    "0", "1", "2", "7u", "-3", "010", "64", "0x7fffffffffffffff", "0xffffffffffffffff", "'a'", "'\\377'", "'ab'", "L'a'",
    "defined A", "!defined(F)", "~1L", "~0u", "(-8 >> 1)", "(1u << 63)", "true", "1lul", "(1, 0)", "UNDEFINED",
    "__OPENCL_C_VERSION__",
];

fn generate_condition() -> impl Strategy<Value = String> {
    let operators =
        &["+", "-", "*", "/", "%", "<", ">=", "==", "&", "|", "^", "&&", "||", "<<", ">>", "? 2u :"][..];
    select(OPERANDS).prop_map(String::from).prop_recursive(3, 8, 2, move |inner| {
        (inner.clone(), select(operators), inner, any::<bool>()).prop_map(
            |(left, operator, right, is_parenthesized)| {
                if is_parenthesized {
                    format!("({left} {operator} {right})")
                } else {
                    format!("{left} {operator} {right}")
                }
            },
        )
    })
}

const BODY_TOKENS: &[&str] =
    &["x", "x", "y", "A", "E", "F", "G", "1", "+", "#x", "%:x", "a ## x", "x %:%: 1", "x ## y"];
const VARIADIC_TOKENS: &[&str] = &[
    "x",
    "__VA_ARGS__",
    "(0, ## __VA_ARGS__)",
    "#__VA_ARGS__",
    "A",
    "__VA_OPT__(x)",
    "a ## __VA_OPT__(b) c",
];
const SOURCE_TOKENS: &[&str] = &[
    "A",
    "E",
    "F",
    "G",
    "a",
    "1",
    "\"s\\n\"",
    "L'\\\\'",
    "<:",
    "??!",
    "\"?\\\n?=\"",
    "__COUNTER__",
    "__LINE__",
];

#[rustfmt::skip]
const LINES: &[&str] = &[
    "#if 1", "#if 0", "#ifdef A", "#ifndef A", "#ifdef", "#ifdef 1", "#else", "#else", "#elif 1", "#elif", "#endif", "#endif",
    "#endif A", "#define A 1", "??=define A 2", "%:define A 3", "#undef A", "#undef 1", "#define defined", "#define F(x) x",
    "#define F(x, x)", "#define F(x) #y", "#define F(x) ## x", "#define F(..., x)", "#define F(x,)", "A", "F", "(A)", "F(", ")",
    "// ??/", "// \\", "/*", "*/", "#warning /*", "#error", "#line 7", "#line 0x1", "#line 7 a", "__LINE__", "#", "#ident \"a\"",
    "#pragma push_macro(\"A\")", "_Pragma(\"pop_macro(\\\"A\\\")\")", "#pragma push_macro(A)", "#if UNDEFINED(1)",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn macro_expansion_matches(
        [a, text] in [generate_expansion(SOURCE_TOKENS), generate_expansion(SOURCE_TOKENS)],
        [f, g] in [generate_expansion(BODY_TOKENS), generate_expansion(BODY_TOKENS)],
        [v, w] in [generate_expansion(VARIADIC_TOKENS), generate_expansion(VARIADIC_TOKENS)],
    ) {
        compare_with_clang(&format!(
            "#define E\n#define T(...) #__VA_ARGS__\n#define S(...) T(__VA_ARGS__)\n#define A {a}\n#define F(x) {f}\n\
             #define G(x, y) {g}\n#define V(x, ...) {v}\n#define W(...) {w}\n{text} ;\n"
        ))?;
    }

    #[test]
    fn conditions_match(condition in generate_condition()) {
        compare_with_clang(&format!("#define A\n#if {condition}\nyes\n#endif\n#if ({condition}) > 0\npositive\n#endif\n"))?;
    }

    #[test]
    fn directives_match(lines in vec(select(LINES), 1..6), line_ending in select(&["\n", "\r\n", "\r"][..])) {
        compare_with_clang(&format!("#if 1\n{}\n#endif\nA __LINE__\n", lines.join(line_ending)))?;
    }
}
