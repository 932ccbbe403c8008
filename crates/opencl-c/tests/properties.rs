//! Property tests of the pass on generated sources: arbitrary text, and programs with known results.

use std::collections::BTreeSet;

use kernscope_core::{Selection, Settings};
use kernscope_opencl_c::{Config, InstrumentedProgram, PassError, Source, instrument_sources};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

fn make_proptest_config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn run_pass(text: &[u8], options: &str) -> Result<InstrumentedProgram, PassError> {
    let settings = Settings { selection: Selection::all(), printf: true, ..Settings::default() };
    let mut source = Source::new("k.cl", text, options);
    source.add_header("h", text);
    instrument_sources(&mut [&mut source], &mut Config::with_fixed_selection(&settings), &mut |_, _| {
        Ok(String::new())
    })
}

const SOURCE_FRAGMENTS: &[&str] = &[
    "\n#define A",
    "\n#define F(x, ...)",
    "\n#define G(x)",
    "\n#undef A",
    "\n#if ",
    "\n#ifdef A\n",
    "\n#else\n",
    "\n#elif ",
    "\n#endif\n",
    "\n#include \"h\"\n",
    "\n#include ",
    "\n#line 1 \"é\"\n",
    "\n#line 0\n",
    "\n#line 4294967295\n",
    "\n#pragma once\n",
    "\n#pragma push_macro(\"A\")\n",
    "\n#pragma pop_macro(\"A\")\n",
    "\n#pragma unroll ",
    "\n#",
    " A ",
    " F(",
    " G(",
    " x ",
    " f(",
    "(",
    ")",
    ")",
    ")",
    "{",
    "}",
    "[",
    "]",
    ",",
    ";",
    "=",
    "#",
    "##",
    " __VA_ARGS__ ",
    " __VA_OPT__(",
    " __LINE__ ",
    " defined ",
    " __has_include(",
    " KS_CHECK(",
    " KS_CHECK(x)",
    " KS_RAISE(A,",
    " KS_RAISE_CODE(",
    " KS_TRACE(a.b, 1",
    " KS_SHOW(",
    " KS_HAS_ERROR()",
    " assert(",
    " printf(\"%s%d\",",
    " void f(void) {",
    "\"",
    "'",
    "\"é\"",
    "'\\x'",
    "''",
    "\\",
    "\\\n",
    "/*",
    "*/",
    "//",
    "\n",
    "\r",
    "\0",
    "é",
    "\u{a0}",
    "1",
    "0",
    "1e+",
    "<<",
    "/",
    "-",
    "?",
    ":",
    "<",
    ">",
    "...",
    "??/",
    "??=",
    "%:",
    "<:",
    "L",
    "\\u00e9",
    "\n#warning ",
    " _Pragma(",
    " __FILE__ ",
    " if (",
    " else ",
    " isnan(",
    " if (isnan(x)) ",
    " x != x ",
];

fn generate_source_text(max_fragment_count: usize) -> impl Strategy<Value = String> {
    vec(select(SOURCE_FRAGMENTS), 0..max_fragment_count).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(make_proptest_config(20_000))]

    #[test]
    fn any_text_is_instrumented_or_rejected(prefix in generate_source_text(6), body in generate_source_text(12), bytes in vec(any::<u8>(), 0..3), options in "(-[DUI]|[ \"\\\\=Aé(]){0,4}") {
        let text = [prefix.as_bytes(), b"\nvoid k() { KS_RAISE(A);", body.as_bytes(), &bytes, b"\n}"].concat();
        match run_pass(&text, &format!("-cl-finite-math-only {options}")) {
            Ok(program) => for site in program.table.sites() {
                prop_assert!(site.text.get(site.span.0 as usize..site.span.1 as usize).is_some(), "{site:?}");
                prop_assert!(program.units.len() == 1 && site.function.is_some());
            },
            Err(error) => prop_assert!(error.0.contains(':'), "{error} has no source location"),
        }
    }
}

proptest! {
    #![proptest_config(make_proptest_config(400))]

    #[test]
    fn exactly_the_functions_that_can_reach_a_site_get_the_channel(functions in vec((prop::bool::weighted(0.2), vec(0..12usize, 0..3)), 1..12)) {
        let (mut text, mut expected_functions, mut lines) = ("#include \"kernscope.h\"\n".to_owned(), BTreeSet::new(), Vec::new());
        for (number, (has_site, callees)) in functions.iter().enumerate() {
            let callees = Vec::from_iter(callees.iter().filter(|&&callee| callee < number).map(|callee| format!("f{callee}")));
            text += &format!("void f{number}(void) {{ {} {} }}\n", if *has_site { "KS_RAISE(A);" } else { "" }, String::from_iter(callees.iter().map(|name| format!("{name}();"))));
            lines.extend(has_site.then_some(number as u32 + 2));
            if *has_site || callees.iter().any(|callee| expected_functions.contains(callee)) {
                expected_functions.insert(format!("f{number}"));
            }
        }
        let program = run_pass(text.as_bytes(), "").unwrap();
        prop_assert_eq!((program.instrumented_functions, Vec::from_iter(program.table.sites().iter().map(|site| site.line))), (expected_functions, lines));
    }
}
