//! wgpu host code. The baseline uses no part of Kernscope, not even a batch.

use kernscope::wgpu::Reporter;
use kernscope_examples::Result;
use kernscope_examples::wgpu::{buffer, first_device, pipeline};

use crate::comparison::{Comparison, generate_permutation};

fn build_source(workload: &str, probe: &str) -> String {
    let probe = match probe {
        "check" => "KS_CHECK(value < limit, value, limit, count)",
        "trace" => "KS_TRACE(probe, item, value, limit, count)",
        "counter" => "count_in_shared_counter(value)",
        _ => "",
    };
    include_str!("../kernels/workloads.wgsl").replace("PROBE", probe).replace("WORKLOAD", workload)
}

pub fn run_comparison(comparison: &Comparison) -> Result {
    let ((device, queue), (scope, expected_counts)) = (
        first_device(wgpu::Features::empty())?,
        crate::opencl::create_scope_and_expected_counts(comparison)?,
    );
    let input = [generate_permutation(comparison.item_count), vec![comparison.limit]].concat();
    let buffers = [input.len(), input.len(), 1024].map(|word_count| {
        buffer(&device, word_count, wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_DST)
    });
    queue.write_buffer(&buffers[0], 0, bytemuck::cast_slice(&input));
    let reporter = Reporter::new(&scope, &device, &queue)?;
    let instrumented_module =
        reporter.shader("workloads.wgsl", &build_source(&comparison.workload, &comparison.probes[0]))?;
    let baseline_source =
        wgpu::ShaderSource::Wgsl(build_source(&comparison.workload, &comparison.probes[1]).into());
    let baseline_module =
        device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source: baseline_source });
    let pipelines = [&*instrumented_module, &baseline_module]
        .map(|module| pipeline(&device, module, "main", &buffers.each_ref()));
    let kernel = reporter.kernel(&instrumented_module, &pipelines[0].0, "main")?;
    let launch = |side: usize| {
        let (mut encoder, mut batch) =
            (device.create_command_encoder(&Default::default()), (side == 0).then(|| reporter.batch()));
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&pipelines[side].0);
        pass.set_bind_group(0, &pipelines[side].1, &[]);
        match &mut batch {
            Some(batch) => {
                _ = batch.dispatch(&mut pass, &kernel, "comparison", [comparison.item_count / 256, 1, 1])?
            }
            None => pass.dispatch_workgroups(comparison.item_count / 256, 1, 1),
        }
        drop(pass);
        let launch = batch.map(|batch| batch.finish(&mut encoder));
        queue.submit([encoder.finish()]);
        match launch.map(|launch| launch.wait()).transpose()? {
            Some(outcome) => assert_eq!((outcome.errors.count(), outcome.traces.len()), expected_counts),
            None => _ = device.poll(wgpu::PollType::wait_indefinitely())?,
        }
        Ok(())
    };
    comparison.time_rounds(launch, || Ok(()))
}
