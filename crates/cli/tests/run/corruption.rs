//! Runs every reader on real captures whose entries are mutated and whose checksums are then recomputed.

use std::ops::Range;

use nix::sys::signal::Signal;

use crate::support::drivers::Driver;
use crate::support::interactive::InteractiveRun;
use crate::support::project::Project;
use crate::support::{KERNSCOPE, run_command};

const SOURCE: &str = r#"
kernel void k(global int *out, int n) {
    KS_RAISE_CODE(get_global_id(0) % 2, n, (float2)(1, 2));
    KS_TRACE(step, get_global_id(0), out, 1.5f);
    printf("%3d\n", n);
}"#;
const READERS: [&str; 7] = [
    "report",
    "report --format json",
    "report --format html",
    "trace",
    "events",
    "events --format perfetto",
    "diff original",
];
const FIRST_BLOCK_OFFSET: usize = 16;
const BLOCK_HEADER_SIZE: usize = 32;

/// Returns the byte range of each block's entries in `file`. The block header immediately precedes the range.
fn find_entry_ranges(file: &[u8]) -> Vec<Range<usize>> {
    let read_word = |offset: usize| u32::from_le_bytes(file[offset..offset + 4].try_into().unwrap()) as usize;
    let get_next_offset = |&offset: &usize| {
        Some(offset + BLOCK_HEADER_SIZE + read_word(offset + 16).next_multiple_of(4) + read_word(offset + 20))
            .filter(|&offset| offset < file.len())
    };
    std::iter::successors(Some(FIRST_BLOCK_OFFSET), get_next_offset)
        .map(|offset| offset + BLOCK_HEADER_SIZE..offset + BLOCK_HEADER_SIZE + read_word(offset + 16))
        .collect()
}

fn recompute_checksums(file: &mut [u8], entry_range: Range<usize>) {
    let header_offset = entry_range.start - BLOCK_HEADER_SIZE;
    for (checksum_offset, checked_range) in
        [(header_offset + 24, entry_range), (header_offset + 28, header_offset..header_offset + 28)]
    {
        let checksum = crc32fast::hash(&file[checked_range]);
        file[checksum_offset..checksum_offset + 4].copy_from_slice(&checksum.to_le_bytes());
    }
}

#[test]
fn no_reader_panics_hangs_or_runs_out_of_memory() {
    let project = Project::new(SOURCE).with_driver(Driver::Pocl);
    let steps = "size=4 rounds=3 print=1 gate @k finish";
    let mut process = InteractiveRun::spawn(
        project.make_run_command(steps, "-o original --item 0-9 --printf --hang-after 0.3 --timeout 200"),
    );
    process.wait_for_stderr("never set");
    process.send_signal(Signal::SIGTERM);
    assert_eq!(process.wait_for_exit().status, 143);
    let original = std::fs::read(project.get_path("original/run.kscope")).unwrap();
    let (blocks, mut random) = (find_entry_ranges(&original), fastrand::Rng::with_seed(1));
    std::fs::create_dir(project.get_path("changed")).unwrap();
    let mut undetected_count = 0;
    for iteration in 0..std::env::var("KERNSCOPE_TEST_DAMAGE")
        .map_or(300, |iteration_count| iteration_count.parse().unwrap())
    {
        let mut file = original.clone();
        for _ in 0..3 {
            let entry_range = random.choice(&blocks).unwrap().clone();
            let (offset, length) = (random.usize(entry_range.clone()), [1, 1, 1, 9][random.usize(..4)]);
            file[offset..entry_range.end.min(offset + length)]
                .fill([0, 1, 2, 0x7f, 0xff, random.u8(..)][random.usize(..6)]);
            recompute_checksums(&mut file, entry_range);
        }
        std::fs::write(project.get_path("changed/run.kscope"), file).unwrap();
        for reader in READERS {
            let mut limited_command = project.make_command("prlimit", "--cpu=20 --data=2000000000");
            let output = run_command(limited_command.arg(KERNSCOPE).args(reader.split(' ')).arg("changed"));
            assert!(output.status <= 2, "iteration {iteration}, {reader}: {}", output.stderr);
            undetected_count += u32::from(
                reader == "report"
                    && output.status == 0
                    && !output.stdout.contains("damaged")
                    && !output.stdout.contains("unsupported"),
            );
        }
    }
    assert!(
        undetected_count > 0,
        "every mutation was detected, so the readers never decoded a mutated entry"
    );
}
