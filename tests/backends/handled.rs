//! Errors that a program marks as handled, in C and in Rust.

use kernscope::Scope;
use kernscope::opencl::{Program, Queue};
use kernscope_examples::Result;
use kernscope_tests::{Compiler, Run, read_capture_report};
use serde_json::json;

#[test]
fn c_program_fails_until_every_error_is_handled() {
    let program = Compiler::C.build_program("handled", &["tests/programs/handled.c"], &[]);
    for (names, expected) in [
        (&[][..], json!([1, "", {"BadInput": 1, "RowOverflow": 3}])),
        (&["RowOverflow", "RowOverflow", "Other"], json!([1, "3 0 0 ", {"BadInput": 1}])),
        (&["BadInput", "RowOverflow"], json!([0, "1 3 ", {}])),
    ] {
        let run = Run::from_program(&[], &program, names);
        assert_eq!(json!([run.output.status.code(), run.get_stdout(), run.read_error_counts()]), expected);
    }
}

#[test]
fn copies_of_an_outcome_are_marked_once() -> Result {
    let directory = tempfile::tempdir()?;
    {
        let (context, command_queue) = kernscope_examples::opencl::first_device()?;
        let scope = Scope::builder().capture(directory.path()).build()?;
        let queue = Queue::new(&scope, &command_queue)?;
        let kernel = Program::build(&scope, &context, "k.cl", "kernel void k() { KS_RAISE(Full); }", "")?
            .kernel("k")?;
        // SAFETY: the kernel has no argument.
        let run_kernel = |size| unsafe { queue.launch(&kernel, &[size]) }?.wait();

        let mut errors = run_kernel(5)?.errors;
        let copy = errors.clone();
        errors.merge(run_kernel(2)?.errors);
        assert_eq!([&copy, &errors, &errors].map(|errors| queue.mark_handled(errors, "Full")), [5, 2, 0]);
        assert_eq!(run_kernel(4)?.errors.count(), 4);
    }
    let error = &read_capture_report(directory.path())["errors"][0];
    assert_eq!(json!([error["count"], error["handled"]]), json!([11, 7]));
    Ok(())
}
