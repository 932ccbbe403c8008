//! OpenCL host code with no Kernscope calls, which `demo` and `doctor` run under the layer.

use anyhow::{Result, anyhow};
use kernscope_runtime::opencl::driver::Device;

/// Launches each kernel of `steps` in order, with one buffer of `word_count` words as its only argument, and returns
/// the buffer's contents.
pub fn run_kernels(
    device: Device,
    source: &str,
    options: &str,
    steps: &[(&str, usize)],
    word_count: usize,
) -> Result<Vec<u32>> {
    let context = device.create_context()?;
    let queue = context.create_queue(&device, 0)?;
    let program = context.create_program(source)?;
    program.build(&[device], options).map_err(|error| anyhow!("{error}"))?;
    let (buffer, mut result) = (context.create_buffer(4 * word_count)?, vec![0; word_count]);
    for &(name, work_item_count) in steps {
        let kernel = program.create_kernel(name)?;
        // SAFETY: the kernels are part of this executable, and access the buffer in bounds for these work sizes.
        unsafe {
            kernel
                .set_argument(0, &[buffer.raw().addr()])
                .and_then(|()| queue.enqueue_kernel(&kernel, [&[], &[work_item_count], &[]], &[]))
        }?;
    }
    queue.read_buffer(&buffer, &mut result, std::iter::once(0..word_count))?;
    Ok(result)
}
