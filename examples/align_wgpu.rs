//! The same aligner in WGSL. `kernscope diff` finds its item traces equal to those of `align_opencl`.

#[path = "align/batch.rs"]
mod batch;

use kernscope::Scope;
use kernscope::wgpu::Reporter;
use kernscope_examples::{Result, wgpu as setup};
use wgpu::BufferUsages;

fn main() -> Result {
    let (device, queue) = setup::first_device(Reporter::TIMES)?;
    let buffer = setup::buffer(&device, batch::BATCH_WORDS, BufferUsages::STORAGE | BufferUsages::COPY_SRC);

    let reporter = Reporter::new(&Scope::new()?, &device, &queue)?;
    let shader = reporter.shader("align.wgsl", include_str!("align/align.wgsl"))?;
    let (mut encoder, mut dispatches) =
        (device.create_command_encoder(&Default::default()), reporter.batch());
    let mut pass = encoder.begin_compute_pass(&Default::default());
    for (entry, invocation_count) in batch::STEPS {
        let (pipeline, group) = setup::pipeline(&device, &shader, entry, &[&buffer]);
        let kernel = reporter.kernel(&shader, &pipeline, entry)?;
        pass.set_pipeline(&pipeline);
        pass.set_bind_group(0, &group, &[]);
        dispatches.dispatch(&mut pass, &kernel, entry, [invocation_count as u32 / 64, 1, 1])?;
    }
    drop(pass);
    let launch = dispatches.finish(&mut encoder);
    queue.submit([encoder.finish()]);

    println!(
        "{}\n{}",
        batch::format_summary(&setup::read_buffer(&device, &queue, &buffer)?),
        launch.wait()?.errors
    );
    Ok(())
}
