//! Compares the findings on generated kernels with those of Oclgrind, which interprets every access.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::LENGTH;
use crate::support::drivers::Driver;
use crate::support::project::Project;

const KERNEL_COUNT: usize = 16;

/// The number of invalid accesses, by line and by whether they write.
type AccessCounts = BTreeMap<(u64, bool), u64>;

/// Returns an expression with values of about 0 to 100, which may depend on a loop's counter `k`.
fn generate_offset(rng: &mut Rng, depth: u32) -> String {
    if depth == 0 {
        let leaves =
            ["id", "id", "k", "n", "(int)get_local_id(0)", "(int)get_group_id(0)", "(char)(id * 9)", "5"];
        return rng.choice(leaves).unwrap().to_owned();
    }
    let left = generate_offset(rng, depth - 1);
    match rng.choice(["+", "-", "*", "/", "%", "&", ">>", "<<"]).unwrap() {
        operator @ ("+" | "-") => format!("({left} {operator} {})", generate_offset(rng, depth - 1)),
        operator => format!("({left} {operator} {})", rng.u32(1..4)),
    }
}

/// Returns a line with one access, near an end of its object.
fn generate_statement(rng: &mut Rng) -> String {
    let depth = rng.u32(0..3);
    let offset = generate_offset(rng, depth);
    let index = match rng.u32(..4) {
        0 => format!("{offset} - {}", rng.u32(..3)),
        _ => format!("{} + {offset}", LENGTH - rng.i64(1..40)),
    };
    let access = match rng.u32(..10) {
        0 => format!("sum += load(out + 1, {index} - 1);"),
        1 => format!("sum += vload4(0, out + ({index})).y;"),
        2 => format!("((global pair *)out)[({index}) / 2].second = 0;"),
        3 => format!("sum += table[(uint)({offset}) % 12];"),
        4 => format!("*(out + ({index})) = 0;"),
        5..8 => format!("out[{index}] = 0;"),
        _ => format!("sum += out[{index}];"),
    };
    format!("for (int k = {}; k <= {}; k += {}) {access}\n", rng.u32(..2), rng.u32(1..6), rng.u32(1..3))
}

fn generate_source(rng: &mut Rng) -> String {
    let mut source = "typedef struct { int first, second; } pair;
        constant int table[9] = {1, 2, 3};
        int load(volatile global int *row, int column) { return row[column]; }\n"
        .to_owned();
    for number in 0..KERNEL_COUNT {
        let statements = String::from_iter((0..rng.u32(1..4)).map(|_| generate_statement(rng)));
        source += &format!(
            "kernel void k{number}(global int *out, int n) {{ int id = get_global_id(0), sum = 0;\n{statements}\
             out[100 + id] = sum; }}\n"
        );
    }
    source
}

fn parse_oclgrind_log(log: &str) -> AccessCounts {
    let mut counts = AccessCounts::new();
    for message in log.split("\nInvalid ").skip(1) {
        let (_, location) = message.split_once("At line ").unwrap();
        let line = location.split(' ').next().unwrap().parse().unwrap();
        *counts.entry((line, message.starts_with("write"))).or_default() += 1;
    }
    counts
}

#[test]
fn invalid_accesses_equal_those_of_oclgrind() {
    for seed in 0..2 {
        let source = generate_source(&mut Rng::with_seed(seed));
        let launches = String::from_iter((0..KERNEL_COUNT).map(|number| format!(" @k{number}")));
        let steps = format!("size=32 group=4 offset={seed} n=7 {launches}");

        // An optimizer would merge and remove accesses.
        let oracle =
            Project::new(&source).with_driver(Driver::Oclgrind).with_build_options("-cl-opt-disable");
        let mut command = oracle.make_host_command(&steps);
        command.env_remove("OCLGRIND_DATA_RACES").env("OCLGRIND_MAX_ERRORS", "1000000");
        let expected = parse_oclgrind_log(&crate::support::run_command(&mut command).stderr);
        assert!(expected.len() > 8, "{expected:?}");

        let mut actual = AccessCounts::new();
        let run = Project::new(&source).with_driver(Driver::Pocl).run_checked(&steps, "--check bounds");
        for error in run.read_report_list("errors") {
            let key = (error["line"].as_u64().unwrap(), error["name"] == "OutOfBoundsWrite");
            *actual.entry(key).or_default() += error["count"].as_u64().unwrap();
        }
        assert_eq!(actual, expected, "seed {seed}:\n{source}");
    }
}
