use kernscope_wgsl::{Config, InstrumentedShader, ShaderError, forms_off, instrument_shader};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn run_pass(text: &str) -> Result<InstrumentedShader, ShaderError> {
    instrument_shader(
        "a.wgsl",
        text,
        &mut Config {
            group: 3,
            catalog: &Default::default(),
            stages: &mut Vec::new(),
            has_vertex_writable_storage: false,
            checks: Default::default(),
            has_int64: false,
        },
    )
}

fn is_valid(text: &str) -> bool {
    let mut validator =
        naga::valid::Validator::new(naga::valid::ValidationFlags::all(), naga::valid::Capabilities::all());
    naga::front::wgsl::parse_str(text).is_ok_and(|module| validator.validate(&module).is_ok())
}

#[test]
fn errors_point_at_the_users_line_and_column() {
    for (statement, message) in [
        ("KS_CHECK(true, 1); let é = unknown;", "a.wgsl:2:28: no definition in scope"),
        ("KS_RAISE(Bad, 1, unknown);", "a.wgsl:2:18: no definition in scope"),
        (
            "KS_RAISE(Bad, mat2x2f());",
            "a.wgsl:2:15: an instrumentation macro's value must be a scalar or a vector",
        ),
        ("KS_TRACE(score, 0.5);", "a.wgsl:2:1: an item or a code must be an integer"),
        ("KS_TRACE(a b, 1);", "a.wgsl:2:1: KS_TRACE needs dot-separated identifiers"),
        ("  KS_CHECK(true;", "a.wgsl:2:3: KS_CHECK has no closing parenthesis"),
        ("KS_RAISE(A,1,2,3,4,5,6,7,8,9,0,1,2,3);", "a.wgsl:2:1: KS_RAISE takes a name and at most 12 values"),
    ] {
        let error = run_pass(&format!("fn f() {{\n{statement}\n}}")).err().unwrap().0;
        assert!(error.starts_with(message), "{error}");
    }
}

#[test]
fn deep_nesting_is_rejected() {
    let nested =
        |depth| format!("fn f() {{ _ = {}true{}; }}", "KS_CHECK(true, ".repeat(depth), ")".repeat(depth));
    assert_eq!(run_pass(&nested(8)).unwrap().table.sites().len(), 8);
    assert!(run_pass(&nested(17)).err().unwrap().0.contains("more than 16 deep"));
}

fn generate_statement() -> impl Strategy<Value = String> {
    let condition =
        prop::sample::select(vec!["n < 4", "true", "KS_SHOW(a.b, n)", "KS_HAS_ERROR()", "(n /* ) */ > 1)"])
            .prop_map(String::from);
    let condition = condition.prop_recursive(3, 8, 2, |inner| {
        (inner.clone(), inner).prop_map(|(left, right)| format!("KS_CHECK({left},\n {right}, vec3(n))"))
    });
    (condition, 0..5usize).prop_map(|(expression, template_index)| {
        [
            format!("KS_ASSERT({expression});"),
            format!("if {expression} {{ KS_RAISE(E, 1.5); }}"),
            format!("KS_TRACE(s, n, {expression});"),
            format!("KS_RAISE_CODE(n, {expression});"),
            format!("_ = false && {expression};"),
        ][template_index]
            .clone()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

    #[test]
    fn shaders_are_valid_with_instrumentation_enabled_and_disabled(statements in prop::collection::vec(generate_statement(), 1..6)) {
        let text = format!("@compute @workgroup_size(1) fn main(@builtin(local_invocation_index) n: u32) {{\n{}\n}}", statements.join("\n"));
        prop_assert!(is_valid(&run_pass(&text).unwrap().shader.text));
        let disabled = forms_off("a.wgsl", &text, &Default::default()).unwrap();
        prop_assert!(is_valid(&disabled) && !disabled.contains("KS_"));
        prop_assert_eq!(disabled.lines().position(|line| line == "}"), Some(text.lines().count() - 1));
    }

    #[test]
    fn any_text_is_accepted_or_rejected_with_the_file_name(words in prop::collection::vec("KS_CHECK\\(|KS_TRACE\\(|KS_SHOW|fn f\\(|array<|/\\*|//|[(){}\\[\\]<>,;.aé1 \n]", 0..40)) {
        prop_assert!(run_pass(&words.concat()).err().is_none_or(|error| error.0.starts_with("a.wgsl")));
    }
}
