//! Diagnostics in full, against the files in `snapshots`. `UPDATE_EXPECT=1` rewrites those.

use expect_test::expect_file;

use crate::released::get_capture_directory;
use crate::support::project::Project;
use crate::support::run_kernscope;

/// The capture has errors, a leak, a failed call, a hang and notices, and its times are fixed.
#[test]
fn text_readers_match_their_snapshots() {
    let capture = get_capture_directory(1);
    for reader in ["report", "trace", "events"] {
        let output = run_kernscope(&[reader, capture.to_str().unwrap()]);
        expect_file![format!("snapshots/{reader}.txt")].assert_eq(&(output.stdout + &output.stderr));
    }
}

#[test]
fn diff_matches_its_snapshot() {
    let project = Project::new(
        "kernel void k(global int *out, int n) {
            int item = get_global_id(0);
            KS_TRACE(load, item, item);
            KS_TRACE(score, item, item == 2 ? n : 0);
            if (n > 1) KS_RAISE(TooLarge, n);
        }",
    );
    let [left, right] = [1, 2].map(|n| project.run_checked(&format!("size=4 n={n} @k"), "--trace *"));
    let output = run_kernscope(&["diff", left.get_capture_directory(), right.get_capture_directory()]);
    expect_file!["snapshots/diff.txt"].assert_eq(&output.stdout);
}

#[test]
fn usage_errors_match_their_snapshot() {
    let project = Project::new("")
        .with_file("unknown_key.toml", "kep = 4\n")
        .with_file("shared_code.toml", "[errors.First]\ncode = 1\n[errors.Second]\ncode = 1\n");
    let commands = [
        "run --config unknown_key.toml -- true",
        "run --config shared_code.toml -- true",
        "run --item 9-5 -- true",
        "run --buffer 12X -- true",
        "run --fail-on error -- true",
        "report missing",
    ];
    let transcript =
        commands.map(|command| format!("$ kernscope {command}\n{}", project.run_kernscope(command).stderr));
    expect_file!["snapshots/usage.txt"].assert_eq(&transcript.join("\n"));
}
