//! A kernel detects that its buffer is too small. The host reads the required size from the error, and retries.

use kernscope::Scope;
use kernscope::opencl::{Program, Queue};
use kernscope_examples::{Result, opencl as setup};
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE};

const NUMBER_COUNT: usize = 1000;
const SOURCE: &str = "
kernel void divisors(global uint *rows, uint capacity) {
    uint number = get_global_id(0) + 1, needed = 0;
    global uint *row = rows + get_global_id(0) * capacity;
    for (uint divisor = 1; divisor <= number; divisor++)
        if (number % divisor == 0 && needed++ < capacity) row[needed - 1] = divisor;
    for (uint rest = needed; rest < capacity; rest++) row[rest] = 0;
    if (needed > capacity) KS_RAISE_MAX(RowOverflow, needed, capacity);
}";

fn main() -> Result {
    let (context, command_queue) = setup::first_device()?;
    let scope = Scope::new()?;
    let queue = Queue::new(&scope, &command_queue)?;
    let kernel = Program::build(&scope, &context, "divisors.cl", SOURCE, "")?.kernel("divisors")?;

    let mut capacity = 16u32;
    let rows = loop {
        // SAFETY: the buffer has a row of `capacity` words for each work item.
        let (rows, launch) = unsafe {
            let rows = Buffer::<u32>::create(
                &context,
                CL_MEM_READ_WRITE,
                NUMBER_COUNT * capacity as usize,
                std::ptr::null_mut(),
            )?;
            kernel.set_arg(0, &rows).and_then(|()| kernel.set_arg(1, &capacity))?;
            (rows, queue.launch(&kernel, &[NUMBER_COUNT])?)
        };
        let Err(error) = launch.wait()?.check() else { break rows };
        print!("{} rows do not fit in {capacity}", error.errors().count());
        capacity =
            error.errors().get_maximum("RowOverflow").ok_or("the kernel has another error")?.try_into()?;
        queue.mark_handled(error.errors(), "RowOverflow");
        println!("; trying {capacity}");
    };

    let mut divisors = vec![0; NUMBER_COUNT * capacity as usize];
    // SAFETY: the read is blocking, and `divisors` has the same length as the buffer.
    unsafe { command_queue.enqueue_read_buffer(&rows, 1, 0, &mut divisors, &[]) }?;
    for (number, row) in (1..).zip(divisors.chunks(capacity as usize)) {
        let expected = (1..=number).filter(|divisor| number % divisor == 0);
        assert!(row.iter().copied().take_while(|&divisor| divisor > 0).eq(expected));
    }
    println!("all {NUMBER_COUNT} rows are right");
    Ok(())
}
