//! A check fails in a kernel, and the host gets an error with its location, count and values.

use kernscope::Scope;
use kernscope::opencl::{Program, Queue};
use kernscope_examples::{Result, opencl as setup};

const SOURCE: &str = "
kernel void bin(uint rows) {
    uint hit = get_global_id(0), row = hit * 7 % 1000;
    KS_CHECK(row < rows, hit, row, rows);
}";

fn main() -> Result {
    let (context, command_queue) = setup::first_device()?;

    let scope = Scope::new()?;
    let queue = Queue::new(&scope, &command_queue)?;
    let kernel = Program::build(&scope, &context, "bin.cl", SOURCE, "")?.kernel("bin")?;

    // SAFETY: the argument matches the kernel's parameter type, and the kernel accesses no memory.
    let launch = unsafe {
        kernel.set_arg(0, &990u32)?;
        queue.launch(&kernel, &[4000])?
    };
    let error = launch.wait()?.check().err().ok_or("the check should have failed")?;
    println!("{error}");
    Ok(())
}
