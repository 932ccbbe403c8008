mod cubins;
mod dump_builder;

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use cubins::{RelocatedCubin, find_line, get_repository_path, get_source_path};
use dump_builder::{FUTURE, Fault, GRID_ID, R400, R580, build_dump};
use kernscope_capture::get_core_dump_path;

use super::{
    CoreDump, SourceLine, check_core_dump_directory, is_toolkit_header, list_core_dump_variables,
    read_core_dump, select_line,
};

const GATHER: &str = "_Z6gatherPKiPi";
const ACCUMULATE: &str = "_Z10accumulatePi";
const VALIDATE: &str = "_Z8validatePi";

// Opcodes, as nvdisasm decodes them.
const LOAD: &[u16] = &[0x381, 0x981];
const STORE: &[u16] = &[0x386, 0x986];
const REDUCTION: &[u16] = &[0x98e];
const ABSOLUTE_CALL: &[u16] = &[0x343];
const TRAP: &[u16] = &[0x95c];

const MISALIGNED_ADDRESS: u32 = 6;
const ASSERT: u32 = 12;
const ILLEGAL_ADDRESS: u32 = 14;

static CUBIN: LazyLock<RelocatedCubin> =
    LazyLock::new(|| RelocatedCubin::compile(&["-arch=sm_90", "-lineinfo"]));

fn parse_dump(data: &[u8]) -> anyhow::Result<CoreDump> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, data).unwrap();
    read_core_dump(file.path())
}

fn read_fault(fault: &Fault, cubin: &RelocatedCubin) -> CoreDump {
    parse_dump(&build_dump(fault, R580, &[&cubin.0], 0)).unwrap()
}

/// The thread has run on to the store, as it does on a GPU.
fn make_load_fault(cubin: &RelocatedCubin) -> Fault {
    Fault {
        warp_error_pc: Some(cubin.find_instruction(GATHER, LOAD)),
        active_lanes: 0b1111,
        lane_exceptions: [0, 0, ILLEGAL_ADDRESS, 0],
        lane_pc: cubin.find_instruction(GATHER, STORE),
        kernel_address: cubin.get_address(GATHER),
        ..Fault::default()
    }
}

/// Returns the result for a fault of lane 2, on the line that ends in `comment`.
fn make_expected_dump(status: i32, kernel: &str, comment: &str) -> CoreDump {
    CoreDump {
        status: Some(status),
        grid_id: Some(GRID_ID),
        kernel: Some(kernel.into()),
        file: Some(get_source_path("kernels.cu").display().to_string()),
        line: find_line(comment),
        work_item: Some([5 * 32 + 2, 6 * 4 + 2, 7 * 2 + 1]),
        candidate_thread_count: 1,
    }
}

#[test]
fn inlined_load_gives_the_kernels_line_with_every_entry_size() {
    for sizes in [R400, R580, FUTURE] {
        let dump = build_dump(&make_load_fault(&CUBIN), sizes, &[&CUBIN.0], 0);
        assert_eq!(parse_dump(&dump).unwrap(), make_expected_dump(700, GATHER, "inlined load"));
    }
}

#[test]
fn other_architectures_give_the_same_line() {
    for architecture in ["-arch=sm_75", "-arch=sm_120"] {
        let cubin = RelocatedCubin::compile(&[architecture, "-lineinfo"]);
        let expected = make_expected_dump(700, GATHER, "inlined load");
        assert_eq!(read_fault(&make_load_fault(&cubin), &cubin), expected, "{architecture}");
    }
}

#[test]
fn cubin_without_line_table_gives_the_kernel_and_thread() {
    let cubin = RelocatedCubin::compile(&["-arch=sm_90"]);
    let expected = CoreDump { file: None, line: None, ..make_expected_dump(700, GATHER, "inlined load") };
    assert_eq!(read_fault(&make_load_fault(&cubin), &cubin), expected);
}

#[test]
fn exited_warp_gives_the_kernel_and_line_but_no_thread() {
    for (kernel, opcodes, comment) in [(GATHER, STORE, "store"), (ACCUMULATE, REDUCTION, "callee")] {
        let sm_error_pc = Some(CUBIN.find_instruction(kernel, opcodes));
        let fault =
            Fault { sm_exception: ILLEGAL_ADDRESS, sm_error_pc, active_lanes: 0b1111, ..Fault::default() };
        let expected = CoreDump {
            grid_id: None,
            work_item: None,
            candidate_thread_count: 0,
            ..make_expected_dump(700, kernel, comment)
        };
        assert_eq!(read_fault(&fault, &CUBIN), expected);
    }
}

#[test]
fn warp_exception_counts_its_active_lanes_as_candidates() {
    let fault = Fault {
        sm_exception: MISALIGNED_ADDRESS,
        active_lanes: 0b1100,
        lane_exceptions: [0; 4],
        ..make_load_fault(&CUBIN)
    };
    let expected = CoreDump { candidate_thread_count: 2, ..make_expected_dump(716, GATHER, "inlined load") };
    assert_eq!(read_fault(&fault, &CUBIN), expected);
}

#[test]
fn exception_without_error_pc_gives_no_line() {
    let fault = Fault { warp_error_pc: None, ..make_load_fault(&CUBIN) };
    let expected = CoreDump { file: None, line: None, ..make_expected_dump(700, GATHER, "inlined load") };
    assert_eq!(read_fault(&fault, &CUBIN), expected);
}

#[test]
fn assert_gives_the_line_that_called_the_drivers_handler() {
    let handler_address = 0x7e00_0000_0000;
    let fault = Fault {
        is_at_breakpoint: true,
        active_lanes: 0b0100,
        lane_exceptions: [0, 0, ASSERT, 0],
        lane_pc: handler_address,
        return_addresses: vec![handler_address + 0x100, CUBIN.find_instruction(VALIDATE, ABSOLUTE_CALL) + 16],
        kernel_address: CUBIN.get_address(VALIDATE),
        ..Fault::default()
    };
    assert_eq!(read_fault(&fault, &CUBIN), make_expected_dump(710, VALIDATE, "assert"));
}

#[test]
fn trap_gives_its_line_with_the_pc_at_it_or_after_it() {
    for offset in [0, 16] {
        let fault = Fault {
            is_at_breakpoint: true,
            active_lanes: 0b0100,
            lane_pc: CUBIN.find_instruction(VALIDATE, TRAP) + offset,
            kernel_address: CUBIN.get_address(VALIDATE),
            ..Fault::default()
        };
        assert_eq!(read_fault(&fault, &CUBIN), make_expected_dump(719, VALIDATE, "trap"), "{offset}");
    }
}

#[test]
fn dump_without_exception_is_empty() {
    assert_eq!(read_fault(&Fault { active_lanes: 0b1111, ..Fault::default() }, &CUBIN), CoreDump::default());
}

#[test]
fn section_count_can_exceed_16_bits() {
    let dump = build_dump(&make_load_fault(&CUBIN), R580, &[&CUBIN.0], 70_000);
    assert_eq!(parse_dump(&dump).unwrap(), make_expected_dump(700, GATHER, "inlined load"));
}

#[test]
fn invalid_cubin_is_an_error_unless_another_has_the_kernel() {
    let fault = make_load_fault(&CUBIN);
    let error = parse_dump(&build_dump(&fault, R580, &[b"invalid"], 0)).unwrap_err();
    assert!(format!("{error:#}").contains("a cubin is invalid"), "{error:#}");

    let dump = build_dump(&fault, R580, &[b"invalid", &CUBIN.0], 0);
    assert_eq!(parse_dump(&dump).unwrap(), make_expected_dump(700, GATHER, "inlined load"));
}

#[test]
fn truncated_and_foreign_files_are_errors() {
    let dump = build_dump(&make_load_fault(&CUBIN), R580, &[], 0);
    for length in 0..dump.len() {
        let error = parse_dump(&dump[..length]).unwrap_err();
        assert!(format!("{error:#}").contains(&format!("truncated: it has {length} bytes")), "{error:#}");
    }
    for data in [&CUBIN.0[..], &[0xff; 1000]] {
        let error = parse_dump(data).unwrap_err();
        assert!(format!("{error:#}").ends_with("not a CUDA core dump"), "{error:#}");
    }
}

#[test]
fn corrupted_dumps_do_not_panic() {
    let dump = build_dump(&make_load_fault(&CUBIN), R580, &[&CUBIN.0], 0);
    let mut random = fastrand::Rng::with_seed(1);
    let trial_count = 3000;
    let mut error_count = 0;
    for _ in 0..trial_count {
        let mut corrupted = dump.clone();
        for _ in 0..8 {
            let length = random.usize(1..=8);
            let offset = random.usize(..dump.len() - length);
            let byte = [0, 0xff, random.u8(..)][random.usize(..3)];
            corrupted[offset..][..length].fill(byte);
        }
        error_count += usize::from(parse_dump(&corrupted).is_err());
    }
    assert!(0 < error_count && error_count < trial_count, "{error_count}");
}

#[test]
fn toolkit_headers_are_recognized_in_each_installation() {
    for file in [
        "/usr/local/cuda-13.0/bin/../targets/x86_64-linux/include/sm_32_intrinsics.hpp",
        "/usr/local/cuda/include/thrust/for_each.h",
        "/opt/toolkit/bin/..//include/cuda_fp16.hpp",
        "/venv/lib/site-packages/nvidia/cu13/include/cuda_fp16.hpp",
        "/venv/lib/site-packages/triton/language/standard.py",
        "/usr/include/device_atomic_functions.hpp",
    ] {
        assert!(is_toolkit_header(file), "{file}");
    }
    for file in ["/home/user/cuda/include/blur.cuh", "/src/include/blur.cuh", "blur.cu", ""] {
        assert!(!is_toolkit_header(file), "{file}");
    }
}

#[test]
fn user_line_is_preferred_to_a_toolkit_header() {
    let make_line = |file: &str, line| SourceLine { file: file.into(), line };
    let header = "/usr/local/cuda/include/thrust/for_each.h";
    let functor_frame = vec![make_line(header, 1), make_line("functor.cu", 2), make_line(header, 3)];
    let header_frame = vec![make_line(header, 4), make_line(header, 5)];

    assert_eq!(select_line(&[header_frame.clone(), functor_frame]), Some(&make_line("functor.cu", 2)));
    assert_eq!(select_line(&[Vec::new(), header_frame]), Some(&make_line(header, 5)));
}

#[test]
fn simulated_driver_writes_each_status_where_the_variables_specify() {
    let directory = tempfile::tempdir().unwrap();
    let program = directory.path().join("simulated_fault");
    let simulator = get_repository_path("tests/simulator");
    let mut compiler = Command::new("c++");
    compiler.args(["-std=c++17", "-Wall", "-Wextra", "-Werror", "-I"]).arg(&simulator);
    compiler.args([simulator.join("core_dump.cpp"), get_source_path("simulated_fault.cpp")]);
    assert!(compiler.arg("-o").arg(&program).status().unwrap().success());

    let run_program = |status: i32, is_enabled: bool| {
        let mut command = Command::new(&program);
        command.arg(status.to_string());
        command.envs(list_core_dump_variables(directory.path()));
        if !is_enabled {
            command.env_remove("CUDA_ENABLE_COREDUMP_ON_EXCEPTION");
        }
        let mut child = command.spawn().unwrap();
        assert!(child.wait().unwrap().success());
        get_core_dump_path(directory.path(), child.id())
    };
    assert!(!run_program(700, false).exists());
    for status in [700, 710, 714, 715, 716, 717, 718, 719, 999] {
        let expected = CoreDump {
            status: Some(status).filter(|&status| status != 999),
            grid_id: Some(1 << 40),
            work_item: Some([5 * 8 + 3, 6 * 4 + 2, 7 * 2 + 1]),
            candidate_thread_count: 1,
            ..CoreDump::default()
        };
        assert_eq!(read_core_dump(&run_program(status, true)).unwrap(), expected);
    }
}

#[test]
fn relative_directory_is_made_absolute() {
    let expected = std::env::current_dir().unwrap().join("|dumps/core-%p.nvcudmp");
    assert!(list_core_dump_variables(Path::new("|dumps")).contains(&("CUDA_COREDUMP_FILE", expected.into())));
}

#[test]
fn directory_that_the_driver_would_misread_is_rejected() {
    check_core_dump_directory(Path::new("/captures/run 1")).unwrap();
    for (directory, expected) in [("/100%pass".to_owned(), "contains `%`"), ("/a".repeat(505), "1023 bytes")]
    {
        let error = check_core_dump_directory(Path::new(&directory)).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}
