//! Runs the manual's examples. Its Rust code runs as documentation tests of the examples crate.

use std::process::Command;

use kernscope_tests::{decode_utf8, find_executable, get_repository_path};

fn extract_code_blocks(page: &str, language: &str) -> Vec<String> {
    let page = std::fs::read_to_string(get_repository_path(page)).unwrap();
    page.split("```")
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .map(String::from)
        .collect()
}

fn run_script(script: &str, directory: &tempfile::TempDir) -> String {
    let path = format!(
        "{}:{}",
        find_executable("kernscope").parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let output =
        Command::new("sh").args(["-ec", script]).env("PATH", path).current_dir(directory).output().unwrap();
    decode_utf8(&output.stdout) + &decode_utf8(&output.stderr)
}

#[test]
fn first_bug_tutorial_works_as_documented() {
    check_first_bug_tutorial(str::to_owned);
}

/// `adapt_script` may change each of the tutorial's commands.
pub fn check_first_bug_tutorial(adapt_script: impl Fn(&str) -> String) {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(
        directory.path().join("histogram.py"),
        &extract_code_blocks("docs/first-bug.md", "python")[0],
    )
    .unwrap();
    let (mut last_output, mut line_count) = (String::new(), 0);
    for line in extract_code_blocks("docs/first-bug.md", "console").concat().lines() {
        match line.strip_prefix("$ ") {
            Some(script) => last_output = run_script(&adapt_script(script), &directory),
            None => assert!(last_output.contains(line), "{line}\nis not in\n{last_output}"),
        }
        line_count += 1;
    }
    assert!(line_count > 5);
}

#[test]
fn sdk_builds_the_aligner_as_documented() {
    let directory = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(get_repository_path("examples"), directory.path().join("examples")).unwrap();
    let output =
        run_script(&format!("{}./align", extract_code_blocks("docs/backends.md", "sh")[0]), &directory);
    assert!(
        output.contains("aligned 1562 of 2048 reads")
            && output.contains("error[HitOverflow]: raised 3 times"),
        "{output}"
    );
}

#[test]
fn kernel_of_the_macro_reference_builds() -> kernscope_examples::Result {
    let (context, _) = kernscope_examples::opencl::first_device()?;
    let program = kernscope::opencl::Program::build(
        &kernscope::Scope::new()?,
        &context,
        "macros.md",
        &extract_code_blocks("docs/macros.md", "c")[0],
        "",
    )?;
    assert_eq!(program.kernel("scatter")?.num_args()?, 4 + 2);
    Ok(())
}

#[test]
fn the_readme_shows_what_the_demo_prints() {
    let output = run_script("kernscope demo", &tempfile::tempdir().unwrap());
    let documented_output = extract_code_blocks("README.md", "text").concat();
    assert!(
        documented_output.contains("HitOverflow")
            && documented_output.lines().all(|line| output.contains(line)),
        "{output}"
    );
}
