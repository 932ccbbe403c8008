//! Checks that the manual's pages on commands and reading, the man pages and the completions match the executable.

use serde_json::Value;

use crate::support::project::Project;
use crate::support::{
    KERNSCOPE, assert_contains_all, create_temp_directory, make_command, run_command, run_kernscope,
};

const COMMANDS: &str = include_str!("../../../../docs/commands.md");
const READING: &str = include_str!("../../../../docs/reading.md");

pub fn extract_code_blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let code_blocks =
        Vec::from_iter(page.split("```").filter_map(|part| part.strip_prefix(language)?.strip_prefix('\n')));
    assert!(!code_blocks.is_empty(), "no block of {language}");
    code_blocks
}

/// Returns each subcommand's name and long options, as `--help` lists them.
fn list_subcommands() -> Vec<(String, Vec<String>)> {
    let help = run_kernscope(&["--help"]).expect_success();
    let command_lines = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = command_lines.map_while(|line| line.split_whitespace().next()).filter(|name| *name != "help");
    let list_options = |name| {
        let help = run_kernscope(&[name, "--help"]).expect_success();
        let words = help.split([' ', ',', '\n', ']']).filter(|word| word.starts_with("--") && word.len() > 2);
        words.map(String::from).collect()
    };
    let commands = Vec::from_iter(names.map(|name| (name.to_owned(), list_options(name))));
    assert!(commands.len() > 8, "{help}");
    commands
}

#[test]
fn every_command_and_option_is_in_the_manual_and_has_a_man_page() {
    let directory = create_temp_directory();
    run_kernscope(&["man", directory.path().join("man1").to_str().unwrap()]).expect_success();
    for (name, options) in list_subcommands() {
        let page =
            std::fs::read_to_string(directory.path().join(format!("man1/kernscope-{name}.1"))).unwrap();
        assert_contains_all(COMMANDS, &[&format!("`kernscope {name}")]);
        for option in options {
            assert_contains_all(COMMANDS, &[&format!("`{option}")]);
            assert_contains_all(page.replace("\\-", "-"), &[&option]);
        }
    }
}

#[test]
fn bash_completes_an_options_values() {
    let script = r#"source <("$0" completions bash); COMP_WORDS=(kernscope events --format p); COMP_CWORD=3
        _kernscope kernscope p --format; echo "${COMPREPLY[@]}""#;
    assert_eq!(
        run_command(&mut make_command("bash", &["-c", script, KERNSCOPE])).expect_success(),
        "parquet perfetto\n"
    );
}

#[test]
fn the_examples_of_reading_run_on_the_demos_capture() {
    let (directory, script) = (create_temp_directory(), extract_code_blocks(READING, "sh").concat());
    let script = format!("kernscope() {{ \"$0\" \"$@\"; }}\nkernscope demo > /dev/null\n{script}");
    let output =
        run_command(make_command("bash", &["-ec", &script, KERNSCOPE]).current_dir(directory.path()))
            .expect_success();
    assert_contains_all(output, &[extract_code_blocks(READING, "text")[2], "items agree"]);
}

#[test]
fn example_config_file_works_as_documented() {
    let source = "kernel void k(global int *out, int n) { KS_RAISE_CODE(12, n, n, n); KS_TRACE(reduce, n); KS_TRACE(other, n); }";
    let run = Project::new(source)
        .with_file("kernscope.toml", extract_code_blocks(COMMANDS, "toml")[0])
        .run_checked("@k n=100 @k", "");
    assert_contains_all(
        &run.output.stderr,
        &["warning[QueueFull]", "depth", "help: Raise --max-depth", "1 trace record,"],
    );
    assert_eq!(run.output.status, 0);
}

fn assert_keys_are_documented(value: &Value) {
    let members = value.as_object().into_iter().flatten();
    for (key, member) in members {
        assert_contains_all(READING, &[&format!("`{key}`")]);
        // The keys of these objects are names from the user's program.
        if !["values", "stages", "error_counts"].contains(&key.as_str()) {
            assert_keys_are_documented(member);
        }
    }
    value.as_array().into_iter().flatten().for_each(assert_keys_are_documented);
}

#[test]
fn every_key_of_the_json_is_in_the_manual() {
    let project =
        Project::new("kernel void k(global int *out, int n) { KS_CHECK(n, n); printf(\"%d\", n); }");
    let runs = ["@k print=1 exit=0", "n=1 @k finish group=0,0 @k", "@k finish gate @k finish"].map(|steps| {
        project.run_steps(steps, if steps.contains("gate") { "--printf --timeout 5" } else { "--printf" })
    });
    let diff = run_kernscope(&[
        "diff",
        runs[0].get_capture_directory(),
        runs[1].get_capture_directory(),
        "--format",
        "json",
    ])
    .stdout;
    assert_keys_are_documented(&serde_json::from_str(&diff).unwrap());
    for run in runs {
        assert_keys_are_documented(
            &vec![run.read_report(), run.read_traces(&[]).into(), run.read_events(&[]).into()].into(),
        );
    }
}
