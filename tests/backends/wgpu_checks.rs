//! The automatic checks in WGSL, on the Vulkan driver.

use kernscope::wgpu::{Options, Reporter};
use kernscope::{Checks, Errors, Scope, ScopeBuilder};
use kernscope_examples::Result;
use kernscope_examples::wgpu::{buffer, first_device, pipeline, read_buffer};
use wgpu::{BufferUsages, Features};

use crate::wgpu::{begin_render_pass, create_render_pipeline_and_target};

const WORD_COUNT: usize = 16;
const WORDS: &str = "array<u32>";
const FLOATS: &str = "array<f32>";

/// One work group of 8 invocations. `data` has `WORD_COUNT` words, and `body` starts on line 1.
#[derive(Clone, Copy, Default)]
struct Program<'a> {
    data_type: &'a str,
    body: &'a str,
    declarations: &'a str,
    directives: &'a str,
    features: Features,
    input: [u32; WORD_COUNT],
}

impl<'a> Program<'a> {
    fn new(data_type: &'a str, body: &'a str) -> Self {
        let input = std::array::from_fn(|index| match data_type.contains("f32") {
            true => (index as f32).to_bits(),
            false => 100 + index as u32,
        });
        Self { data_type, body, input, ..Self::default() }
    }

    fn with_declarations(self, declarations: &'a str) -> Self {
        Self { declarations, ..self }
    }

    fn run_with(self, scope: ScopeBuilder, options: Options) -> Result<(Errors, Vec<u32>)> {
        let Self { data_type, body, declarations, directives, .. } = self;
        let source = format!(
            "{directives} @compute @workgroup_size(8) fn main(@builtin(local_invocation_index) i: u32) {{ {body} }}
            {declarations}
            @group(0) @binding(0) var<storage, read_write> data: {data_type};"
        );
        let (device, queue) = first_device(self.features)?;
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let data = buffer(&device, WORD_COUNT, usage);
        queue.write_buffer(&data, 0, &self.input.map(u32::to_le_bytes).concat());

        let reporter = Reporter::with_options(&scope.build()?, &device, &queue, options)?;
        let shader = reporter.shader("test.wgsl", &source)?;
        let (pipeline, group) = pipeline(&device, &shader, "main", &[&data]);
        let mut encoder = device.create_command_encoder(&Default::default());
        let mut batch = reporter.batch();
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&pipeline);
        pass.set_bind_group(0, &group, &[]);
        batch.dispatch(&mut pass, &reporter.kernel(&shader, &pipeline, "main")?, "step", [1, 1, 1])?;
        drop(pass);
        let launch = batch.finish(&mut encoder);
        queue.submit([encoder.finish()]);

        Ok((launch.wait()?.errors, read_buffer(&device, &queue, &data)?))
    }

    fn run_checked(self, checks: &str) -> Result<(Errors, Vec<u32>)> {
        self.run_with(Scope::builder().checks(checks.parse()?).keep(100), Options::default())
    }

    /// Asserts that all checks find nothing, cover everything, and leave the results of plain WGSL unchanged.
    fn assert_unaffected(self) -> Result {
        let (errors, actual) = self.run_checked("all")?;
        let (_, expected) =
            self.run_with(Scope::builder(), Options { forms: false, ..Options::default() })?;
        assert_eq!(errors.to_string(), "no errors");
        assert_eq!(actual, expected);
        assert_ne!(actual, self.input);
        Ok(())
    }
}

/// Asserts each finding, as `line: name `expression` object xcount values`, with its lowest invocation's values.
#[track_caller]
fn assert_findings(errors: &Errors, expected: &[&str]) {
    let findings = errors.kinds().iter().map(|kind| {
        let site = &kind.site;
        let record = errors.records().find(|record| std::ptr::eq(record.kind, kind)).unwrap();
        let values: String = record.values().map(|(name, value)| format!(" {name}={value}")).collect();
        let expression = &site.text[site.span.0 as usize..site.span.1 as usize];
        let object = site.get_object().map(|object| format!(" {object}")).unwrap_or_default();
        format!("{}: {} `{expression}`{object} x{}{values}", site.line, site.name, kind.count)
    });
    let mut actual: Vec<_> = findings.chain(errors.notices()).collect();
    let mut expected = expected.to_vec();
    actual.sort();
    expected.sort();
    assert_eq!(actual, expected);
}

#[test]
fn out_of_bounds_read_gives_zero_and_write_is_skipped() -> Result {
    let body = "var local = array(1u, 2u, 3u, 4u, 5u);
        local[i] = 9u * i;
        data[i] = data[i + 11] + local[4] + local[i32(i) - 1];
        storageBarrier();
        data[i + 14] = 7;";
    let (errors, data) = Program::new(WORDS, body).run_checked("bounds")?;

    assert_findings(
        &errors,
        &[
            "2: OutOfBoundsWrite `local[i]` local x3 index=5 length=5",
            "3: OutOfBoundsRead `data[i + 11]` data x3 index=16 length=16",
            "3: OutOfBoundsRead `local[i32(i) - 1]` local x3 index=-1 length=5",
            "5: OutOfBoundsWrite `data[i + 14]` data x6 index=16 length=16",
        ],
    );
    assert_eq!(data, [116, 118, 120, 122, 155, 10, 5, 5, 108, 109, 110, 111, 112, 113, 7, 7]);
    assert!(errors.is_failure());
    Ok(())
}

#[test]
fn every_dimension_and_address_space_is_checked() -> Result {
    let body = "data.rows[i / 4].cells[i] = 1;
        tile[i][i] = 1;
        _ = TABLE[i] + vec3(i)[i];
        let matrix = mat2x4f(); _ = matrix[i];
        let element = &scratch[i]; *element += 1;
        _ = read_element(&scratch, i);
        _ = data.rows[5].cells[0];
        _ = sized[i];
        _ = workgroupUniformLoad(&sized[data.count]);";
    let declarations =
        "fn read_element(values: ptr<private, array<u32, 7>>, index: u32) -> u32 { return (*values)[index]; }
        struct Row { cells: array<u32, 3> }
        struct Data { count: u32, rows: array<Row> }
        const TABLE = array(1, 2, 3, 4, 5, 6u);
        override SIZE = 3;
        var<workgroup> sized: array<u32, 2 * SIZE>;
        var<workgroup> tile: array<array<u32, 4>, 6>;
        var<private> scratch: array<u32, 7>;";
    let (errors, _) = Program::new("Data", body).with_declarations(declarations).run_checked("bounds")?;

    assert_findings(
        &errors,
        &[
            "1: OutOfBoundsWrite `data.rows[i / 4].cells[i]` data.rows.cells x5 index=3 length=3",
            "2: OutOfBoundsWrite `tile[i]` tile x2 index=6 length=6",
            "2: OutOfBoundsWrite `tile[i][i]` tile x2 index=4 length=4",
            "3: OutOfBoundsRead `TABLE[i]` TABLE x2 index=6 length=6",
            "3: OutOfBoundsRead `vec3(i)[i]` vec3(i) x5 index=3 length=3",
            "4: OutOfBoundsRead `matrix[i]` matrix x6 index=2 length=2",
            "5: OutOfBoundsRead `scratch[i]` scratch x1 index=7 length=7",
            "5: OutOfBoundsWrite `scratch[i]` scratch x1 index=7 length=7",
            "7: OutOfBoundsRead `data.rows[5]` data.rows x8 index=5 length=5",
            "8: OutOfBoundsRead `sized[i]` sized x2 index=6 length=6",
            "9: OutOfBoundsRead `sized[data.count]` sized x8 index=100 length=6",
            "10: OutOfBoundsRead `(*values)[index]` values x1 index=7 length=7",
        ],
    );
    Ok(())
}

#[test]
fn out_of_bounds_atomics_are_skipped_and_retry_loops_end() -> Result {
    let body = "atomicStore(&data[i], atomicAdd(&data[i + 12], 1));
        var expected = 5u;
        loop {
            let result = atomicCompareExchangeWeak(&data[i + 16], expected, 1);
            if result.exchanged { break; }
            expected = result.old_value;
        }";
    let (errors, data) = Program::new("array<atomic<u32>>", body).run_checked("bounds")?;

    assert_findings(
        &errors,
        &[
            "1: OutOfBoundsWrite `data[i + 12]` data x4 index=16 length=16",
            "4: OutOfBoundsWrite `data[i + 16]` data x16 index=16 length=16",
        ],
    );
    assert_eq!(data, [112, 113, 114, 115, 0, 0, 0, 0, 108, 109, 110, 111, 113, 114, 115, 116]);
    Ok(())
}

#[test]
fn integer_division_by_zero_gives_zero() -> Result {
    let body = "data[i] = 12 / (i % 4);
        var pair = vec2(-9, 9);
        pair %= vec2(5, i32(i));
        data[i + 8] = u32(10 * -pair.x + pair.y);";
    let (errors, data) = Program::new(WORDS, body).run_checked("div")?;

    assert_findings(
        &errors,
        &[
            "1: DivisionByZero `12 / (i % 4)` x2 dividend=12 divisor=0",
            "3: DivisionByZero `pair %= vec2(5, i32(i))` x1 dividend=(-9, 9) divisor=(5, 0)",
        ],
    );
    assert_eq!(data, [0, 12, 6, 4, 0, 12, 6, 4, 40, 40, 41, 40, 41, 44, 43, 42]);
    Ok(())
}

#[test]
fn nan_is_reported_at_its_origin_and_its_store() -> Result {
    let body = "let x = data[i];
        let root = sqrt(x - 2);
        let scaled = exp(root) / 2;
        data[i] = scaled;
        data[i + 8] = min(1 / x, 9);
        _ = vec2(root, x) / vec2(1, x);
        _ = normalize(vec2(x, 0));";
    let program = Program::new(FLOATS, body);
    let (errors, data) = program.run_checked("nan")?;

    assert_findings(
        &errors,
        &[
            "2: NanResult `sqrt(x - 2)` x2 x=-2.0",
            "4: NanStore `data[i] = scaled` data x2 index=0",
            "5: InfResult `1 / x` x1 dividend=1.0 divisor=0.0",
            "6: NanResult `vec2(root, x) / vec2(1, x)` x1 dividend=(NaN, 0.0) divisor=(1.0, 0.0)",
            "7: NanResult `normalize(vec2(x, 0))` x1 x=(0.0, 0.0)",
        ],
    );
    assert!(errors.kinds().iter().all(|kind| kind.is_warning() == (kind.site.name != "NanStore")));
    assert_eq!(data, program.run_checked("none")?.1);
    Ok(())
}

#[test]
fn nan_is_found_in_a_stored_structure() -> Result {
    let body = "if i < 2 { data[i] = Body(i, array(1, 2), mat2x2f(1, 2, 3, log(f32(i) - 0.5))); }";
    let declarations = "struct Body { id: u32, mass: array<f32, 2>, inertia: mat2x2f }";
    let (errors, _) = Program::new("array<Body>", body).with_declarations(declarations).run_checked("nan")?;

    assert_eq!(["NanResult", "NanStore"].map(|name| errors.count_of(name)), [1, 1]);
    assert_eq!(errors.count(), 2);
    Ok(())
}

#[test]
fn nan_is_found_in_a_stored_array_of_aliases() -> Result {
    let body = "var pair: array<Real, 2>; pair[1] = sqrt(f32(i) - 3); data[i] = pair;";
    let program = Program::new("array<array<Real, 2>>", body).with_declarations("alias Real = f32;");

    assert_eq!(program.run_checked("nan")?.0.count_of("NanStore"), 3);
    Ok(())
}

#[test]
fn fragment_shaders_are_checked() -> Result {
    let (device, queue) = first_device(Features::empty())?;
    let reporter = Reporter::new(&Scope::builder().checks(Checks::ALL).build()?, &device, &queue)?;
    let shader = reporter.shader(
        "test.wgsl",
        "@vertex fn corner(@builtin(vertex_index) index: u32) -> @builtin(position) vec4f {
            return vec4(f32(index & 1) * 4 - 1, f32(index >> 1) * 4 - 1, 0, 1);
        }
        @fragment fn shade(@builtin(position) pixel: vec4f) -> @location(0) vec4f {
            let palette = array(0.1, 0.2, 0.3, 0.4);
            return vec4(dpdx(palette[u32(pixel.x)]));
        }",
    )?;
    let (pipeline, view) = create_render_pipeline_and_target(&device, &shader);

    let mut encoder = device.create_command_encoder(&Default::default());
    let mut batch = reporter.batch();
    let mut pass = begin_render_pass(&mut encoder, &view);
    pass.set_pipeline(&pipeline);
    batch.run(&mut pass, &reporter.kernel(&shader, &pipeline, "shade")?, "draw", |pass| {
        pass.draw(0..3, 0..1)
    })?;
    drop(pass);
    let launch = batch.finish(&mut encoder);
    queue.submit([encoder.finish()]);

    // Helper invocations beyond the target's edge are not counted.
    assert_findings(
        &launch.wait()?.errors,
        &["6: OutOfBoundsRead `palette[u32(pixel.x)]` palette x3 index=4 length=4"],
    );
    Ok(())
}

#[test]
fn warnings_do_not_fail_or_set_the_error_flag() -> Result {
    let body = "_ = 1 / data[0]; data[i + 1] = f32(KS_HAS_ERROR_NOW());";
    let (errors, data) = Program::new(FLOATS, body).run_checked("all")?;

    assert_eq!((errors.count_of("InfResult"), errors.is_failure()), (8, false));
    assert_eq!(data[1..9], [0; 8]);
    Ok(())
}

#[test]
fn wide_and_narrow_types_are_checked() -> Result {
    let body = "data[i] = u32(5000000000li / i64(i));
        _ = 1e300lf / (f64(i) * 1e-300lf + 0.5lf * f64(i > 0));";
    let features = Features::SHADER_F64 | Features::SHADER_INT64;
    let program = Program { directives: "enable wgpu_f64;", features, ..Program::new(WORDS, body) };
    let (errors, _) = program.run_checked("all")?;
    assert_eq!((errors.count_of("DivisionByZero"), errors.count_of("InfResult"), errors.count()), (1, 1, 2));

    let body = "data[i] = 1; _ = 1lf / f64(i);";
    let (errors, _) = Program { body, features: Features::SHADER_F64, ..program }.run_checked("all")?;
    assert!(errors.to_string().contains("1 operation has no automatic check: f64 without"), "{errors}");

    let body = "data[i] = 1;\n_ = sqrt(f16(i) - 1);";
    let program = Program { directives: "enable f16;", body, features: Features::SHADER_F16, ..program };
    if first_device(program.features)?.0.features().contains(program.features) {
        assert_findings(&program.run_checked("all")?.0, &["2: NanResult `sqrt(f16(i) - 1)` x1 x=-1.0"]);
    }
    Ok(())
}

#[test]
fn checks_are_selected_separately_and_coexist_with_macros() -> Result {
    let body = "KS_CHECK(data[i + 9] > 0, i); let é = 1 / i; data[i] = u32(sqrt(-f32(i)));";
    let program = Program::new(WORDS, body);
    for (checks, expected) in
        [("uninit", [0, 0, 0]), ("bounds", [1, 0, 0]), ("div", [0, 1, 0]), ("nan", [0, 0, 7])]
    {
        let (errors, _) = program.run_checked(checks)?;
        assert_eq!(
            ["OutOfBoundsRead", "DivisionByZero", "NanResult"].map(|name| errors.count_of(name)),
            expected
        );
    }

    assert_findings(
        &program.run_checked("bounds,div")?.0,
        &[
            "1: OutOfBoundsRead `data[i + 9]` data x1 index=16 length=16",
            "1: data[i + 9] > 0 `KS_CHECK(data[i + 9] > 0, i)` x1 i=7",
            "1: DivisionByZero `1 / i` x1 dividend=1 divisor=0",
        ],
    );
    Ok(())
}

#[test]
fn correct_shaders_have_no_finding_and_the_same_results() -> Result {
    let body = "let past_end = &data[i + 100];
        var total = select(0u, 1u, i > 100 && data[i + 100] / 0x1u > 7 / (i - i));
        var cells = array<u32, 4>();
        cells[get_next() % 4] += get_next() / get_next() + get_next();
        for (var k = 0u; cells[k] < 50 && k < 3; cells[k] += 20 / (k + 1)) { k++; }
        loop { total += cells[total % 4] + 1; continuing { break if total / (i + 1) > 40; } }
        switch i % 3 { case 0: { total += data[i]; } default: { cells[i % 4]++; } }
        var scale = 60 / DIVISOR;
        var lowest = -2147483647 - 1 + i32(i / 8);
        tile[i] = total + scale + u32(lowest / (-1 - i32(i / 8)));
        workgroupBarrier();
        data[i] = tile[7 - i] + cells[1] + workgroupUniformLoad(&tile[DIVISOR]);
        data[i + 8] = counter;";
    let declarations = "override DIVISOR = 5u; var<workgroup> tile: array<u32, 8>; var<private> counter = 0u;
        fn get_next() -> u32 { counter += 1; return counter * counter; }";
    Program::new(WORDS, body).with_declarations(declarations).assert_unaffected()?;

    let body = "let x = data[i] + 0.37;
        let v = normalize(vec3(x, 1, -x)) / x;
        data[i] = fma(x, x, 1 / sqrt(x)) + pow(x, 1.3) * log(x) + ldexp(x, i32(i)) % 3;
        data[i + 8] = dot(v, mix(v, cross(v, v.yzx), 0.3)) + length(v) * smoothstep(0, 9, x) + atan2(x, 2);";
    Program::new(FLOATS, body).assert_unaffected()
}

/// Lavapipe ends all loops after 65,535 iterations in total, so a check must not contain one.
#[test]
fn long_loops_run_to_their_end() -> Result {
    let body = "var total = 0u;
        for (var k = 0u; k < 60000; k++) { total += data[8 + k % 8] / (k % 3 + 1); }
        data[i] = total;";
    Program::new(WORDS, body).assert_unaffected()
}

#[test]
fn unchecked_operations_are_counted_with_their_lines() -> Result {
    let body = "data[i + 9] = 1;";
    let declarations = "fn increment(cell: ptr<function, u32>) { *cell += 1; }
        @compute @workgroup_size(1) fn other() { var cells = array(0u, 1); increment(&cells[data[0]]);
            increment(&cells[data[1]]); increment(&cells[data[2]]); }
        @vertex fn corner(@builtin(vertex_index) index: u32) -> @builtin(position) vec4f { return vec4(array(1.0, 2.0)[index]); }
        @group(1) @binding(0) var image: texture_2d<f32>;
        @fragment fn shade() -> @location(0) vec4f { return textureLoad(image, vec2(1), 0); }";
    let (errors, _) = Program::new(WORDS, body).with_declarations(declarations).run_checked("bounds")?;

    assert_eq!((errors.count_of("OutOfBoundsWrite"), errors.notices().count()), (1, 3), "{errors}");
    for expected in [
        "test.wgsl:3,4: 3 operations have no automatic check: element passed by pointer",
        "test.wgsl:5: 1 operation has no automatic check: reachable from a stage other than",
        "test.wgsl:7: 1 operation has no automatic check: texture access",
    ] {
        assert!(errors.to_string().contains(expected), "{errors}");
    }
    Ok(())
}

#[test]
fn shader_that_cannot_be_checked_runs_and_fails_as_uninstrumented() -> Result {
    let capture = tempfile::tempdir()?;
    let scope = Scope::builder().checks(Checks::ALL).capture(capture.path());
    let program = Program::new(WORDS, "data[i] = ks_check_0;").with_declarations("const ks_check_0 = 3u;");
    let (errors, data) = program.run_with(scope, Options::default())?;

    assert_eq!((data[7], errors.count(), errors.is_failure()), (3, 0, true));
    let notice = &kernscope_tests::read_capture_report(capture.path())["notices"][0];
    assert_eq!(notice["kind"], "uninstrumented");
    assert!(notice["message"].as_str().unwrap().contains("redefinition of `ks_check_0`"), "{notice}");
    Ok(())
}

#[test]
fn disabled_instrumentation_is_reported_as_uninstrumented() -> Result {
    let capture = tempfile::tempdir()?;
    let scope = Scope::builder().checks(Checks::ALL).capture(capture.path());
    Program::new(WORDS, "data[i] = 1;").run_with(scope, Options { forms: false, ..Options::default() })?;

    let notice = &kernscope_tests::read_capture_report(capture.path())["notices"][0];
    assert_eq!(notice["kind"], "uninstrumented");
    Ok(())
}

#[test]
fn capture_has_the_object_and_the_values() -> Result {
    let capture = tempfile::tempdir()?;
    let scope = Scope::builder().checks(Checks::ALL).capture(capture.path());
    Program::new(WORDS, "data[i + 9] = 1;").run_with(scope, Options::default())?;

    let error = &kernscope_tests::read_capture_report(capture.path())["errors"][0];
    assert_eq!([&error["kind"], &error["name"], &error["object"]], ["bounds", "OutOfBoundsWrite", "data"]);
    assert_eq!(error["samples"][0]["values"], serde_json::json!({"index": 16, "length": 16}));
    Ok(())
}
