//! `run --printf`.

use serde_json::json;

use crate::support::drivers::Capability;
use crate::support::project::{Project, TRANSPORTS};
use crate::support::{Run, assert_contains_all, get_column};

fn make_project(body: &str) -> Project {
    Project::new(format!("kernel void k(global int *out, int n) {{\n int i = get_global_id(0);\n{body}\n}}"))
}

fn read_messages(run: &Run) -> Vec<String> {
    run.read_traces(&[]).iter().map(|record| record["message"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn every_conversion_matches_the_specification() {
    let calls = [
        (r#""plain, 100%%\n""#, "plain, 100%\n"),
        (r#""%d %i %u", -7, 7, -1"#, "-7 7 4294967295"),
        (r#""%o %#o %x %#X", 8, 8, 255, 255"#, "10 010 ff 0XFF"),
        (
            r#""[%5d][%-5d][%05d][%+d][% d][%.3d][%.0d]", 42, 42, -42, 42, 42, 7, 0"#,
            "[   42][42   ][-0042][+42][ 42][007][]",
        ),
        (r#""%hhd %hhu %hd %hu", 200, -1, 40000, -1"#, "-56 255 -25536 65535"),
        (
            r#""%ld %lu %lx", LONG_MIN, ULONG_MAX, 1UL << 40"#,
            "-9223372036854775808 18446744073709551615 10000000000",
        ),
        (r#""%d %u %d", (char)-3, (uchar)200, i == 0"#, "-3 200 1"),
        (r#""%f %.2f %8.3f %#.0f", 1.5f, 0.125f, -2.0f, 3.0f"#, "1.500000 0.12   -2.000 3."),
        (r#""%e %.1E", 1024.0f, 0.25f"#, "1.024000e+03 2.5E-01"),
        (r#""%g %g %G %#g", 100000.0f, 1000000.0f, 0x1p-20f, 1.0f"#, "100000 1e+06 9.53674E-07 1.00000"),
        (r#""%a %.1A", 1.0f, 3.0f"#, "0x1p+0 0X1.8P+1"),
        (r#""%f %F %e %f", INFINITY, -INFINITY, NAN, -0.0f"#, "inf -INF nan -0.000000"),
        (r#""%c%3c%-3c|", 'a', 'b', 'c'"#, "a  bc  |"),
        (r#""%s [%6s][%-6s][%.2s] %s", "50%d", "ab", "ab", "abcd", "a" "b""#, "50%d [    ab][ab    ][ab] ab"),
        (r#""\t\"é\" \x41\101\\""#, "\t\"é\" AA\\"),
        (r#""\u00e9a \U0001F600""#, "éa \u{1f600}"),
        (r#""%p", (global int *)0"#, "0x0"),
        (r#""%2.2v4hlf", (float4)(1, 2, 3, 4)"#, "1.00,2.00,3.00,4.00"),
        (r#""%#v4hhx", (uchar4)(0xfa, 0xfb, 0xfc, 0xfd)"#, "0xfa,0xfb,0xfc,0xfd"),
        (
            r#""%v2hd %3v3hld %v2lu", (short2)(-1, 2), (int3)(1, -2, 3), (ulong2)(1, ULONG_MAX)"#,
            "-1,2   1, -2,  3 1,18446744073709551615",
        ),
        (
            r#""%v8hlu %v16hhd", (uint8)7, (char16)-1"#,
            "7,7,7,7,7,7,7,7 -1,-1,-1,-1,-1,-1,-1,-1,-1,-1,-1,-1,-1,-1,-1,-1",
        ),
        (
            r#""%d%d%d%d%d%d%d%d%d%d%d%d%d%d", 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14"#,
            "1234567891011121314",
        ),
    ];
    let body: String = calls.iter().map(|(arguments, _)| format!("printf({arguments});\n")).collect();
    let run = make_project(&body).run_checked("@k", "--printf");
    assert_eq!(read_messages(&run), calls.map(|(_, text)| text));
    assert_eq!(run.output.stdout, "");
}

#[test]
fn doubles_keep_their_precision() {
    let run = make_project(r#"printf("%.17g %.1v2le", 0.1, (double2)(1e300, -2));"#)
        .with_capability(Capability::Doubles)
        .run_checked("@k", "--printf");
    assert_eq!(read_messages(&run), ["0.10000000000000001 1.0e+300,-2.0e+00"]);
}

#[test]
fn calls_are_recorded_completely_and_in_order() {
    let project = make_project(r#"for (int turn = 0; turn < 3; turn++) printf("%d:%d\n", i, turn);"#);
    let expected = Vec::from_iter((0..3 * 4096).map(|call| format!("{}:{}\n", call / 3, call % 3)));
    for transport in TRANSPORTS {
        let run = project.run_checked("size=4096 group=16 @k", &format!("--printf {transport}"));
        assert!(read_messages(&run) == expected);
        assert_contains_all(&run.output.stderr, &["12,288 trace records", "`kernscope trace "]);
    }
}

#[test]
fn the_item_is_the_linear_id_and_arguments_take_effect_whether_selected_or_not() {
    let project = make_project(
        r#"out[1] = printf("%d,%d", i, (int)get_global_id(1)); printf("%d", atomic_inc(out) * 0);"#,
    );
    let run = project.run_checked("size=4,4 @k print=2", "--printf --item 6");
    assert_eq!(read_messages(&run), ["2,1", "0"]);
    assert_eq!(get_column(&run.read_traces(&[]), "/stage"), json!(["printf", "printf"]));
    assert_eq!(run.output.stdout, "16 0\n");
}

#[test]
fn calls_survive_a_crash_of_their_kernel() {
    let run = make_project(r#"printf("before %d", n); *(volatile global int *)(size_t)n = 1;"#)
        .with_capability(Capability::KernelCrashes)
        .run_steps("n=8 @k", "--printf");
    assert_eq!(run.output.status, 128 + libc::SIGSEGV);
    assert_eq!(read_messages(&run), ["before 8"]);
}

#[test]
fn without_the_option_the_driver_prints() {
    let run = make_project(r#"printf("%d\n", n); KS_TRACE(after, i);"#).run_checked("n=5 @k", "--trace *");
    assert_eq!(run.output.stdout, "5\n");
    assert_eq!(get_column(&run.read_traces(&[]), "/stage"), json!(["after"]));
}

#[test]
fn unrecordable_call_is_printed_and_reported() {
    let run = make_project(r#"printf("%s\n", n ? "yes" : "no"); printf("kept");"#)
        .with_capability(Capability::ComputedStringsInPrintf)
        .run_steps("@k", "--printf");
    assert_eq!((read_messages(&run), run.output.stdout.as_str()), (vec!["kept".to_owned()], "no\n"));
    assert_contains_all(&run.output.stderr, &[":3", "printed and not recorded"]);
}
