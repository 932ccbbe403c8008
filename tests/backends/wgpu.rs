//! The library on wgpu.

use kernscope::wgpu::{Launch, Options, Reporter};
use kernscope::{Outcome, Scope, Selection};
use kernscope_examples::Result;
use kernscope_examples::wgpu::{buffer, first_device, pipeline, read_buffer};
use wgpu::{BufferUsages, Features};

const OUTPUT_BINDING: &str = "@group(0) @binding(0) var<storage, read_write> out: array<u32>;\n";

/// Returns a pipeline for the vertex and fragment shaders of `shader`, and a target of 5 by 3 pixels.
pub fn create_render_pipeline_and_target(
    device: &wgpu::Device,
    shader: &wgpu::ShaderModule,
) -> (wgpu::RenderPipeline, wgpu::TextureView) {
    let format = wgpu::TextureFormat::Rgba8Unorm;
    let pipeline = device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
        label: None,
        layout: None,
        vertex: wgpu::VertexState {
            module: shader,
            entry_point: None,
            compilation_options: Default::default(),
            buffers: &[],
        },
        fragment: Some(wgpu::FragmentState {
            module: shader,
            entry_point: None,
            compilation_options: Default::default(),
            targets: &[Some(format.into())],
        }),
        primitive: Default::default(),
        depth_stencil: None,
        multisample: Default::default(),
        multiview_mask: None,
        cache: None,
    });
    let target = device.create_texture(&wgpu::TextureDescriptor {
        label: None,
        size: wgpu::Extent3d { width: 5, height: 3, depth_or_array_layers: 1 },
        mip_level_count: 1,
        sample_count: 1,
        dimension: wgpu::TextureDimension::D2,
        format,
        usage: wgpu::TextureUsages::RENDER_ATTACHMENT,
        view_formats: &[],
        texture_binding_view_dimension: None,
    });
    (pipeline, target.create_view(&Default::default()))
}

pub fn begin_render_pass<'a>(
    encoder: &'a mut wgpu::CommandEncoder,
    view: &wgpu::TextureView,
) -> wgpu::RenderPass<'a> {
    let attachment = wgpu::RenderPassColorAttachment {
        view,
        depth_slice: None,
        resolve_target: None,
        ops: Default::default(),
    };
    encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
        color_attachments: &[Some(attachment)],
        ..Default::default()
    })
}

struct Fixture {
    device: wgpu::Device,
    queue: wgpu::Queue,
    reporter: Reporter,
    output_buffer: wgpu::Buffer,
}

impl Fixture {
    fn with_settings(scope: Scope, options: Options, features: Features) -> Result<Self> {
        let (device, queue) = first_device(features)?;
        let output_buffer = buffer(&device, 256, BufferUsages::STORAGE | BufferUsages::COPY_SRC);
        Ok(Self {
            reporter: Reporter::with_options(&scope, &device, &queue, options)?,
            device,
            queue,
            output_buffer,
        })
    }

    fn new() -> Result<Self> {
        Self::with_settings(Scope::new()?, Options::default(), Features::empty())
    }

    /// Dispatches `main` once for each of `shapes`, in one compute pass.
    fn submit_shader(&self, source: &str, shapes: &[[u32; 3]]) -> Result<Launch> {
        let shader = self.reporter.shader("test.wgsl", &format!("{source}\n{OUTPUT_BINDING}"))?;
        let (pipeline, group) = pipeline(&self.device, &shader, "main", &[&self.output_buffer]);
        let kernel = self.reporter.kernel(&shader, &pipeline, "main")?;
        let (mut encoder, mut batch) =
            (self.device.create_command_encoder(&Default::default()), self.reporter.batch());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&pipeline);
        pass.set_bind_group(0, &group, &[]);
        shapes.iter().try_for_each(|&shape| batch.dispatch(&mut pass, &kernel, "step", shape).map(drop))?;
        drop(pass);
        let launch = batch.finish(&mut encoder);
        self.queue.submit([encoder.finish()]);
        Ok(launch)
    }

    fn run_shader(&self, source: &str) -> Result<Outcome> {
        Ok(self.submit_shader(source, &[[4, 1, 1]])?.wait()?)
    }

    fn get_shader_error(&self, source: &str) -> String {
        self.reporter.shader("test.wgsl", source).err().expect("the shader must be rejected").to_string()
    }
}

fn get_error_values(outcome: &Outcome, name: &str) -> Vec<String> {
    let record = outcome.errors.records().find(|record| record.name() == name).unwrap();
    record.values().map(|(_, value)| value.to_string()).collect()
}

#[test]
fn maximum_is_exact_beyond_the_samples() -> Result {
    let fixture = Fixture::new()?;
    let source = "@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3<u32>) {
        out[0] = 1; KS_RAISE_MAX(Full, (id.x + 1) * 7919 % 10007, id.x); KS_RAISE_MAX(Negative, -5); }";
    let errors = fixture.submit_shader(source, &[[64, 1, 1]])?.wait()?.errors;
    let expected = (1..=4096).map(|id| id * 7919 % 10007).max();
    assert_eq!(["Full", "Negative"].map(|name| errors.get_maximum(name)), [expected, Some(0)]);
    assert_eq!(errors.count_of("Full"), 4096);
    assert!(
        fixture.get_shader_error("fn f() { KS_RAISE_MAX(Full, 0.5); }").contains("must be a u32 or an i32")
    );
    Ok(())
}

const MACROS_SOURCE: &str = "// Uniformity must hold for the barrier.
fn fits(row: u32) -> bool { return KS_CHECK(row < 250, row, /* why not, */ array<u32, 2>(row, 1)[0]); }
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    out[id.x] = select(0u, 1u, fits(id.x) && KS_CHECK(KS_CHECK(id.x != 3) || id.y > 0));
    if KS_CHECK(arrayLength(&out) > 0) { workgroupBarrier(); }
    if id.x == 9 { KS_RAISE(Types, -5, 0.1, true, id, vec2(1.5, -2.0), vec4(false),); }
    KS_ASSERT(id.x > 1, // a comment
        id.x);
    KS_RAISE_CODE(i32(id.x % 2) - 1);
    for (var turn = 0; KS_CHECK(turn < 2) && turn < 1; KS_TRACE(walk.step, vec2(id.x, 1u), turn)) { turn++; }
    if KS_SHOW(shown, id.x) { KS_RAISE(Shown); }
    // KS_RAISE(InComment);
}";

#[test]
fn every_macro_reports() -> Result {
    let fixture = Fixture::new()?;
    fixture.reporter.scope().select(Selection::all().items("7,4294967300")?);
    let outcome = fixture.run_shader(&format!("\u{feff}{}", MACROS_SOURCE.replace('\n', "\r\n")))?;
    let names = ["row < 250", "id.x != 3", "Types", "id.x > 1", "code -1", "code 0", "Shown"];
    assert_eq!(
        (names.map(|name| outcome.errors.count_of(name)), outcome.errors.count()),
        ([6, 1, 1, 2, 128, 128, 1], 268)
    );
    assert_eq!(
        get_error_values(&outcome, "Types"),
        ["-5", "0.1", "true", "(9, 0, 0)", "(1.5, -2.0)", "(false, false, false, false)"]
    );
    let bounds_check = outcome.errors.kinds().iter().find(|kind| kind.site.line == 2).unwrap();
    assert_eq!(bounds_check.site.fields, ["row", "array<u32, 2>(row, 1)[0]"]);
    assert_eq!(
        Vec::from_iter(outcome.traces.iter().map(|record| (record.stage(), record.item()))),
        [("walk.step", (1 << 32) + 4)]
    );
    let results = read_buffer(&fixture.device, &fixture.queue, &fixture.output_buffer)?;
    assert_eq!(results.iter().sum::<u32>(), 249);

    fixture.reporter.scope().set_asserts(false);
    assert_eq!(fixture.run_shader(MACROS_SOURCE)?.errors.count(), 266);
    let uninstrumented = Fixture::with_settings(
        Scope::new()?,
        Options { forms: false, ..Options::default() },
        Features::empty(),
    )?;
    assert!(
        !uninstrumented.run_shader(MACROS_SOURCE)?.errors.any() && uninstrumented.reporter.layout().is_none()
    );
    assert_eq!(
        read_buffer(&uninstrumented.device, &uninstrumented.queue, &uninstrumented.output_buffer)?,
        results
    );
    Ok(())
}

#[test]
fn wide_and_narrow_types_report() -> Result {
    let fixture = Fixture::with_settings(
        Scope::new()?,
        Options::default(),
        Features::SHADER_F16 | Features::SHADER_F64 | Features::SHADER_INT64,
    )?;
    let make_main = |values| {
        format!("@compute @workgroup_size(1) fn main() {{ out[0] = 1; KS_RAISE(Types, {values}); }}")
    };
    assert_eq!(
        get_error_values(
            &fixture.run_shader(&format!(
                "enable wgpu_f64;{}",
                make_main("-5000000000li, vec2(1lu << 63, 1), 0.1lf")
            ))?,
            "Types"
        ),
        ["-5000000000", "(9223372036854775808, 1)", "0.1"]
    );
    let half_source = format!("enable f16;\n{}", make_main("0.1h, vec2(1h, -2h)"));
    if fixture.device.features().contains(Features::SHADER_F16) {
        assert_eq!(get_error_values(&fixture.run_shader(&half_source)?, "Types"), ["0.1", "(1.0, -2.0)"]);
    }
    assert!(
        Fixture::new()?
            .get_shader_error(&format!("{half_source}{OUTPUT_BINDING}"))
            .starts_with("test.wgsl:1:8: ")
    );
    Ok(())
}

#[test]
fn each_error_names_its_dispatch_and_invocation() -> Result {
    let fixture = Fixture::with_settings(
        Scope::builder().keep(1000).build()?,
        Options { group: 1, ..Options::default() },
        Features::empty(),
    )?;
    let source = "struct In { @builtin(num_workgroups) groups: vec3<u32>, @builtin(workgroup_id) own: vec3<u32> }
        @compute @workgroup_size(1) fn main(in: In) { out[0] = 1; KS_CHECK(any(in.own + 1 != in.groups), in.groups); }";
    let shapes = Vec::from_iter((0..2500).map(|index| [1 + index % 3, 1 + index % 5, 2]));
    let errors = fixture.submit_shader(source, &shapes)?.wait()?.errors;
    assert_eq!(
        (errors.count(), errors.records().count(), errors.kinds()[0].kernel.as_deref()),
        (2500, 2500, Some("step"))
    );
    for record in errors.records() {
        assert_eq!(record.work_item().map(|id| id as u32 + 1), shapes[record.launch().unwrap() as usize - 1]);
    }
    Ok(())
}

#[test]
fn frames_in_flight_are_polled_or_awaited_and_errors_persist_until_cleared() -> Result {
    let fixture = Fixture::new()?;
    let source = "@compute @workgroup_size(64) fn main() { out[0] = 1; if KS_HAS_ERROR() { KS_RAISE(Later); } else { KS_RAISE(First); } }";
    let (first, second) = (
        fixture.submit_shader(source, &[[64, 1, 1], [1, 1, 1]])?,
        fixture.submit_shader(source, &[[2, 1, 1]])?,
    );
    let get_counts = |outcome: Outcome| ["First", "Later"].map(|name| outcome.errors.count_of(name));
    assert_eq!(get_counts(pollster::block_on(second.outcome())?), [0, 128]);
    assert_eq!(
        get_counts(std::iter::repeat_with(|| first.poll().unwrap()).flatten().next().unwrap()),
        [4096, 64]
    );
    assert_eq!(get_counts(fixture.run_shader(source)?), [256, 0]);
    fixture
        .submit_shader("@compute @workgroup_size(1) fn main() { out[0] = 1; KS_RAISE(First); }", &[[1; 3]])?;
    assert_eq!(get_counts(fixture.run_shader(source)?), [1, 256]);
    Ok(())
}

#[test]
fn counts_are_exact_for_any_sample_limit() -> Result {
    for keep in [0, 1, 3] {
        let fixture = Fixture::with_settings(
            Scope::builder().keep(keep).build()?,
            Options::default(),
            Features::empty(),
        )?;
        let source = "@compute @workgroup_size(64) fn main() { out[0] = 1; KS_RAISE(Flood); }";
        let errors = fixture.submit_shader(source, &[[1000, 1, 1]])?.wait()?.errors;
        assert_eq!(
            (errors.count(), errors.records().count(), errors.notices().count()),
            (64_000, keep as usize, 0)
        );
    }
    Ok(())
}

#[test]
fn a_full_sample_pool_keeps_exact_counts_and_whole_records() -> Result {
    let scope = Scope::builder().keep(64_000).build()?;
    let fixture = Fixture::with_settings(scope, Options::default(), Features::empty())?;
    let source =
        "@compute @workgroup_size(64) fn main() { out[0] = 1; KS_RAISE(Flood, vec4(7u), vec4(7u), 7u); }";
    for _ in 0..2 {
        let errors = fixture.submit_shader(source, &[[1000, 1, 1]; 6])?.wait()?.errors;
        let notices = Vec::from_iter(errors.notices());
        assert_eq!((errors.count(), notices.len()), (384_000, 1), "{notices:?}");
        assert!(notices[0].contains("dropped"), "{notices:?}");
    }
    Ok(())
}

#[test]
fn a_full_trace_buffer_counts_what_it_drops() -> Result {
    let fixture = Fixture::with_settings(
        Scope::builder().select(Selection::all()).buffer(64 << 10).build()?,
        Options::default(),
        Features::empty(),
    )?;
    let traces = fixture
        .submit_shader(
            "@compute @workgroup_size(64) fn main() { out[0] = 1; KS_TRACE(all, 1, 2); }",
            &[[1000, 1, 1]],
        )?
        .wait()?
        .traces;
    assert!(traces.len() > 3200 && traces.len() as u64 + traces.dropped() == 64_000, "{}", traces.len());
    Ok(())
}

#[test]
fn a_frequent_trace_site_starves_no_other() -> Result {
    let capture = tempfile::tempdir()?;
    let scope = Scope::builder().select(Selection::all()).buffer(16 << 10).capture(capture.path()).build()?;
    let fixture = Fixture::with_settings(scope, Options::default(), Features::empty())?;
    let source = "@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3<u32>) {
        out[0] = 1;
        for (var turn = 0; turn < 50; turn++) { KS_TRACE(frequent, id.x, turn); }
        if id.x == 255 { KS_TRACE(rare, id.x); }
    }";
    for _ in 0..2 {
        let traces = fixture.submit_shader(source, &[[4, 1, 1]; 2])?.wait()?.traces;
        assert_eq!(traces.iter().filter(|record| record.stage() == "rare").count(), 2);
        assert_eq!(traces.len() as u64 + traces.dropped(), 25_602);
    }
    drop(fixture);

    let traces = &kernscope_tests::read_capture_report(capture.path())["traces"];
    let expected = serde_json::json!([
        {"file": "test.wgsl", "line": 3, "stage": "frequent", "kept": traces["kept"].as_u64().unwrap() - 4, "dropped": traces["dropped"]},
        {"file": "test.wgsl", "line": 4, "stage": "rare", "kept": 4, "dropped": 0},
    ]);
    assert_eq!(traces["sites"], expected);
    Ok(())
}

#[test]
fn a_shader_that_is_created_during_a_batch_keeps_its_traces() -> Result {
    let scope = Scope::builder().select(Selection::all()).buffer(16 << 10).build()?;
    let Fixture { device, queue, reporter, output_buffer } =
        Fixture::with_settings(scope, Options::default(), Features::empty())?;
    let mut encoder = device.create_command_encoder(&Default::default());
    let mut batch = reporter.batch();
    for statement in ["KS_CHECK(out[0] == 1);", "KS_TRACE(late, 1);"] {
        let source =
            format!("@compute @workgroup_size(4) fn main() {{ out[0] = 1; {statement} }}\n{OUTPUT_BINDING}");
        let shader = reporter.shader("test.wgsl", &source)?;
        let (pipeline, group) = pipeline(&device, &shader, "main", &[&output_buffer]);
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&pipeline);
        pass.set_bind_group(0, &group, &[]);
        batch.dispatch(&mut pass, &reporter.kernel(&shader, &pipeline, "main")?, "step", [1, 1, 1])?;
    }
    let launch = batch.finish(&mut encoder);
    queue.submit([encoder.finish()]);

    let traces = launch.wait()?.traces;
    assert_eq!((traces.len(), traces.dropped()), (4, 0));
    Ok(())
}

#[test]
fn explicit_layouts_indirect_dispatches_and_fragments_report() -> Result {
    let Fixture { device, queue, reporter, .. } = Fixture::new()?;
    let shader = reporter.shader(
        "test.wgsl",
        "@compute @workgroup_size(2) fn main() { KS_RAISE(Computed); }
        @vertex fn corner(@builtin(vertex_index) index: u32) -> @builtin(position) vec4<f32> {
            return vec4(f32(index & 1) * 4 - 1, f32(index >> 1) * 4 - 1, 0, 1);
        }
        @fragment fn shade() -> @location(0) vec4<f32> { KS_RAISE_CODE(3); return vec4(1.0); }",
    )?;
    let create_layout = |bind_group_layouts| {
        device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label: None,
            bind_group_layouts,
            immediate_size: 0,
        })
    };
    let groups = [None, None, None, reporter.layout()];
    let compute = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: Some(&create_layout(&groups)),
        module: &shader,
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });
    let (render, view) = create_render_pipeline_and_target(&device, &shader);
    let shape = buffer(&device, 3, BufferUsages::INDIRECT | BufferUsages::COPY_DST);
    queue.write_buffer(&shape, 0, &[7u32, 1, 1].map(u32::to_le_bytes).concat());

    let (mut encoder, mut batch) = (device.create_command_encoder(&Default::default()), reporter.batch());
    let mut pass = encoder.begin_compute_pass(&Default::default());
    pass.set_pipeline(&compute);
    batch.run(&mut pass, &reporter.kernel(&shader, &compute, "main")?, "indirect", |pass| {
        pass.dispatch_workgroups_indirect(&shape, 0)
    })?;
    drop(pass);
    let mut pass = begin_render_pass(&mut encoder, &view);
    pass.set_pipeline(&render);
    batch
        .run(&mut pass, &reporter.kernel(&shader, &render, "shade")?, "draw", |pass| pass.draw(0..3, 0..1))?;
    drop(pass);
    let launch = batch.finish(&mut encoder);
    queue.submit([encoder.finish()]);
    let errors = launch.wait()?.errors;
    assert_eq!(["Computed", "code 3"].map(|name| errors.count_of(name)), [14, 15]);
    assert_eq!(errors.records().last().unwrap().work_item(), [4, 2, 0]);
    Ok(())
}

#[test]
fn binding_conflict_and_limit_errors_name_the_setting_to_change() -> Result {
    let fixture = Fixture::new()?;
    assert!(
        fixture.get_shader_error("@group(3) @binding(0) var<uniform> own: u32;").contains("Options::group")
    );
    let vertex = "fn far() { KS_RAISE(Far); }\n@vertex fn corner() -> @builtin(position) vec4<f32> { far(); return vec4(0.0); }";
    assert!(
        fixture
            .get_shader_error(vertex)
            .starts_with("test.wgsl:2:12: the vertex shader `corner` can reach an instrumentation macro")
    );
    let buffers: String =
        (0..7).map(|index| format!("@group(0) @binding({index}) var<storage> b{index}: u32;")).collect();
    let buffer_limit_error = fixture.get_shader_error(&format!(
        "{buffers} @compute @workgroup_size(1) fn main() {{ _ = b0 + b1 + b2 + b3 + b4 + b5 + b6; }}"
    ));
    assert!(
        buffer_limit_error.contains("max_storage_buffers_per_shader_stage is 8; request a limit of 9"),
        "{buffer_limit_error}"
    );
    let invalid_group_result = Reporter::with_options(
        &Scope::new()?,
        &fixture.device,
        &fixture.queue,
        Options { group: 4, ..Options::default() },
    );
    assert!(invalid_group_result.err().is_some_and(|error| error.to_string().contains("max_bind_groups")));
    Ok(())
}

#[test]
fn compute_shaders_report_on_a_device_whose_fragment_shaders_cannot_write() -> Result {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
    let required_limits = wgpu::Limits { max_storage_buffers_in_fragment_stage: 0, ..Default::default() };
    let descriptor = wgpu::DeviceDescriptor { required_limits, ..Default::default() };
    let (device, queue) = pollster::block_on(adapter.request_device(&descriptor))?;
    let output_buffer = buffer(&device, 256, BufferUsages::STORAGE);
    let fixture =
        Fixture { reporter: Reporter::new(&Scope::new()?, &device, &queue)?, device, queue, output_buffer };

    let source = "@compute @workgroup_size(64) fn main() { out[0] = 1; KS_RAISE(Reached); }";
    assert_eq!(fixture.run_shader(source)?.errors.count(), 256);
    Ok(())
}
