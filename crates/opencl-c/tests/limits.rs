//! The pass rejects a source that exceeds a limit, and the error names the limit.

use kernscope_opencl_c::{Config, InstrumentedProgram, Source, instrument_sources};

fn run_pass(text: &str, headers: &[(String, String)]) -> Result<InstrumentedProgram, String> {
    let mut source = Source::new("k.cl", text.as_bytes(), "");
    headers.iter().for_each(|(name, text)| source.add_header(name, text.as_bytes()));
    let settings = Default::default();
    instrument_sources(&mut [&mut source], &mut Config::with_fixed_selection(&settings), &mut |_, _| {
        panic!("these tests must not probe the driver")
    })
    .map_err(|error| error.0)
}

#[track_caller]
fn assert_rejected(text: &str, limit: &str) {
    let error = run_pass(text, &[]).map(drop).unwrap_err();
    assert!(error.contains(limit), "{error}");
}

fn make_nested_calls(open: &str, depth: usize) -> String {
    format!("{}1{}", open.repeat(depth), ")".repeat(depth))
}

#[test]
fn site_and_value_counts_are_limited() {
    let sites = |count| format!("void f() {{ {} }}", "KS_RAISE(A);\n".repeat(count));
    assert_eq!(run_pass(&sites(32_768), &[]).unwrap().table.sites().len(), 32_768);
    assert_rejected(&sites(32_769), "k.cl:32769: the program has more than the limit of 32768 sites");
    assert_rejected(&format!("void f() {{ KS_CHECK(1{}); }}", ", 1".repeat(13)), "at most 12 values");
}

#[test]
fn source_size_is_limited() {
    assert_rejected(&" ".repeat((32 << 20) + 1), "32 MiB");
    assert_rejected("#include \"/dev/zero\"", "32 MiB");
}

#[test]
fn recursive_and_exponential_includes_are_rejected() {
    let header = |level: u32, next: u32| (format!("{level}.h"), format!("#include \"{next}.h\"\n").repeat(2));
    assert!(run_pass("#include \"0.h\"", &[header(0, 0)]).unwrap_err().contains("200 deep"));
    let doubling =
        Vec::from_iter((0..50).map(|level| header(level, level + 1)).chain([("50.h".into(), String::new())]));
    assert!(run_pass("#include \"0.h\"", &doubling).unwrap_err().contains("65536 includes"));
}

#[test]
fn nesting_depth_is_limited() {
    let in_macros =
        |depth| format!("#define F(x) x\nvoid f() {{ KS_RAISE(A, {}); }}", make_nested_calls("F(", depth));
    assert_eq!(run_pass(&in_macros(256), &[]).unwrap().table.sites().len(), 1);
    assert_rejected(&in_macros(257), "256 deep");
    assert_rejected(&format!("void f() {{ {}; }}", make_nested_calls("KS_CHECK(", 65)), "more than 64");
    assert_rejected(&format!("#if {}\n#endif", make_nested_calls("(", 100_000)), "256 deep");
}

#[test]
fn exponential_macro_expansion_is_rejected() {
    for body in ["x x", "x ## x", "#x"] {
        assert_rejected(
            &format!("#define G(x) {body}\n#define F(x) G(x)\n{}", make_nested_calls("F(", 100)),
            "16777216 tokens",
        );
    }
    let chain: String = (0..60).map(|level| format!("#define M{level} M{0} M{0}\n", level + 1)).collect();
    for last in [String::new(), format!("\"{}\"", "a".repeat(100_000))] {
        assert_rejected(&format!("{chain}#define M60 {last}\nM0"), "16777216 tokens");
    }
}
