//! Benchmarks of the Python module, installed from the wheel.

use kernscope_examples::Result;
use kernscope_tests::python::{get_python_path, install_wheel};

use crate::choices::Options;
use crate::programs::ScriptRunner;
use crate::table::print_heading;

const BLOCK_COUNT: usize = 2000;

pub fn run_python_benchmarks(options: &Options) -> Result {
    let environment = install_wheel();
    let runner = ScriptRunner { directory: environment.path(), options };
    std::fs::write(environment.path().join("script.py"), include_str!("../kernels/python_module.py"))?;
    let format_script =
        |arguments: &str| format!("PYTHONPATH={:?} bin/python script.py {arguments}", get_python_path());
    print_heading("Python");

    for (title, suffix) in
        [("An empty `watch` block", ""), ("A checked block with one launch and wait", "_launch")]
    {
        let scripts =
            ["watch", "plain"].map(|block| format_script(&format!("{block}{suffix} {BLOCK_COUNT}")));
        runner.compare_scripts(title, "`nullcontext`", ":", [&scripts[0], &scripts[1]], BLOCK_COUNT)?;
    }

    let scripts = ["capture c", "text log"].map(format_script);
    for (title, record_count) in
        [("A million records to a DataFrame", 1 << 20), ("10 million records to a DataFrame", 10 << 20)]
    {
        let setup_script = format!(
            "[ -e done{record_count} ] || {{ rm -rf c; $K run -o c --trace probe -- $P program records:trace {record_count}; \
             $P program records:printf {record_count} >log; : >done{record_count}; }}"
        );
        runner.compare_scripts(
            title,
            "`read_csv` of `printf` text",
            &setup_script,
            [&scripts[0], &scripts[1]],
            1,
        )?;
    }
    Ok(())
}
