//! The demo's aligner through the library. Try it under `kernscope run --item 756`.

#[path = "align/batch.rs"]
mod batch;

use kernscope::Scope;
use kernscope::opencl::{Program, Queue};
use kernscope_examples::{Result, opencl as setup};
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE};

fn main() -> Result {
    let (context, command_queue) = setup::first_device()?;
    let scope = Scope::new()?;
    let queue = Queue::new(&scope, &command_queue)?;
    let program =
        Program::build(&scope, &context, "align.h", include_str!("align/align.h"), "-DALIGN_OPENCL")?;

    let mut result = vec![0; batch::BATCH_WORDS];
    // SAFETY: each kernel accesses only one `Batch` for its work item count, and the read is blocking.
    unsafe {
        let buffer = Buffer::<u32>::create(&context, CL_MEM_READ_WRITE, result.len(), std::ptr::null_mut())?;
        for (name, work_item_count) in batch::STEPS {
            let kernel = program.kernel(name)?;
            kernel.set_arg(0, &buffer)?;
            queue.launch(&kernel, &[work_item_count])?;
        }
        command_queue.enqueue_read_buffer(&buffer, 1, 0, &mut result, &[])?;
    }
    println!("{}\n{}", batch::format_summary(&result), queue.wait()?.errors);
    Ok(())
}
