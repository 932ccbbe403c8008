//! OpenCL host code, using either the plain API, as a program under `kernscope run` does, or the library.

use std::time::Instant;

use kernscope::{Scope, Selection, Traces};
use kernscope_examples::Result;
use kernscope_examples::opencl::first_device;
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::kernel::Kernel;
use opencl3::memory::{Buffer, CL_MEM_COPY_HOST_PTR};
use opencl3::program::Program;

use crate::comparison::{Comparison, generate_permutation};
use crate::table::format_duration;

/// PoCL's `printf` loses lines in launches much larger than this.
const RECORDS_PER_LAUNCH: u32 = 1 << 17;
const PRELUDE: &str = "#define ADD_ONE atomic_inc
#define item (uint)get_global_id(0)
#define WORKLOAD(name) kernel void name(global const uint *from, global uint *to, global uint *errors, uint limit, uint count)
";

fn build_source(probe: &str, body: &str) -> String {
    format!("{PRELUDE}{}#define PROBE PROBE_{probe}\n{body}", include_str!("../kernels/probes.h"))
}

pub fn build_workload_source(probe: &str) -> String {
    build_source(probe, include_str!("../kernels/workloads.h"))
}

struct Fixture {
    context: Context,
    queue: CommandQueue,
    buffers: [Buffer<u32>; 3],
    limit: u32,
    item_count: u32,
}

impl Fixture {
    fn new(input: &[u32], limit: u32) -> Result<Self> {
        let context = first_device()?.0;
        // SAFETY: the driver copies exactly `words.len()` words from `words`.
        let create_buffer = |words: &[u32]| unsafe {
            Buffer::create(&context, CL_MEM_COPY_HOST_PTR, words.len(), words.as_ptr().cast_mut().cast())
        };
        let buffers = [create_buffer(input)?, create_buffer(input)?, create_buffer(&[0; 1024])?];
        Ok(Self {
            queue: CommandQueue::create_default(&context, 0)?,
            context,
            buffers,
            limit,
            item_count: input.len() as u32,
        })
    }

    fn set_arguments(&self, kernel: &Kernel) -> Result {
        // SAFETY: these are the parameters of every workload.
        unsafe {
            (0..).zip(&self.buffers).try_for_each(|(index, buffer)| kernel.set_arg(index, buffer))?;
            Ok(kernel.set_arg(3, &self.limit).and_then(|()| kernel.set_arg(4, &self.item_count))?)
        }
    }

    fn build_kernel(&self, source: &str, name: &str) -> Result<Kernel> {
        let kernel =
            Kernel::create(&Program::create_and_build_from_source(&self.context, source, "")?, name)?;
        self.set_arguments(&kernel).map(|()| kernel)
    }

    fn enqueue_kernel(&self, kernel: &Kernel) -> Result {
        let (item_count, null) = (self.item_count as usize, std::ptr::null());
        // SAFETY: the kernel's arguments are set, and it stays within buffers of `item_count` words.
        Ok(unsafe { self.queue.enqueue_nd_range_kernel(kernel.get(), 1, null, &item_count, null, &[]) }
            .map(drop)?)
    }

    fn run_kernel(&self, kernel: &Kernel) -> Result {
        self.enqueue_kernel(kernel).and_then(|()| Ok(self.queue.finish()?))
    }
}

/// Returns a scope that traces if `BENCH_TRACES` is set, and the expected error and trace record counts per launch.
pub fn create_scope_and_expected_counts(comparison: &Comparison) -> Result<(Scope, (u64, usize))> {
    let is_traced = std::env::var_os("BENCH_TRACES").is_some();
    let scope =
        Scope::builder().select(if is_traced { Selection::all() } else { Selection::default() }).build()?;
    Ok((
        scope,
        (
            u64::from(comparison.item_count - comparison.limit),
            usize::from(is_traced) * comparison.item_count as usize,
        ),
    ))
}

fn print_decoding_rate(traces: &Traces) {
    let start_time = Instant::now();
    let values = traces.iter().flat_map(|record| record.values());
    std::hint::black_box(values.filter_map(|value| value.scalar()?.integer()).sum::<i128>());
    let nanoseconds_per_record = start_time.elapsed().as_nanos() as f64 / traces.len() as f64;
    eprintln!(
        "| Decoding those records' values on one core | | {} | | {:.0} million a second | |",
        format_duration(nanoseconds_per_record),
        1e3 / nanoseconds_per_record
    );
}

pub fn run_comparison(comparison: &Comparison, through_library: bool) -> Result {
    let fixture = Fixture::new(&generate_permutation(comparison.item_count), comparison.limit)?;
    let baseline_kernel =
        fixture.build_kernel(&build_workload_source(&comparison.probes[1]), &comparison.workload)?;
    if !through_library {
        let kernels = [
            fixture.build_kernel(&build_workload_source(&comparison.probes[0]), &comparison.workload)?,
            baseline_kernel,
        ];
        return comparison.time_rounds(|side| fixture.run_kernel(&kernels[side]), || Ok(()));
    }
    let (scope, expected_counts) = create_scope_and_expected_counts(comparison)?;
    let program = kernscope::opencl::Program::build(
        &scope,
        &fixture.context,
        "workloads.h",
        &build_workload_source(&comparison.probes[0]),
        "",
    )?;
    let (queue, instrumented_kernel) =
        (kernscope::opencl::Queue::new(&scope, &fixture.queue)?, program.kernel(&comparison.workload)?);
    fixture.set_arguments(&instrumented_kernel)?;
    let mut last_traces = Traces::default();
    let launch = |side| {
        if side == 1 {
            return fixture.run_kernel(&baseline_kernel);
        }
        last_traces = Traces::default();
        // SAFETY: as in `enqueue_kernel`.
        let outcome =
            unsafe { queue.launch(&instrumented_kernel, &[comparison.item_count as usize]) }?.wait()?;
        assert_eq!((outcome.errors.count(), outcome.traces.len()), expected_counts);
        last_traces = outcome.traces;
        Ok(())
    };
    comparison.time_rounds(launch, || Ok(()))?;
    if last_traces.len() >= 1 << 20 {
        print_decoding_rate(&last_traces);
    }
    Ok(())
}

/// Prints the least time of `launch_count` launches of a workload with no probe. Only kernels write its output buffer.
pub fn time_kernel(workload: &str, item_count: u32, launch_count: usize) -> Result {
    let mut fixture = Fixture::new(&generate_permutation(item_count), u32::MAX)?;
    // SAFETY: there is no host pointer.
    fixture.buffers[1] =
        unsafe { Buffer::create(&fixture.context, 0, item_count as usize, std::ptr::null_mut()) }?;
    let source = build_workload_source("none") + include_str!("../kernels/checks.cl");
    fixture.run_kernel(&fixture.build_kernel(&source, "streaming")?)?;

    let kernel = fixture.build_kernel(&source, workload)?;
    let time_launch = |_| {
        let start_time = Instant::now();
        fixture.run_kernel(&kernel).map(|()| start_time.elapsed().as_nanos())
    };
    let times = (0..launch_count).map(time_launch).collect::<Result<Vec<_>>>()?;
    eprintln!("sample {}", times.iter().min().ok_or("launch_count is 0")?);
    Ok(())
}

/// Runs a whole program for the benchmarks that time one externally. `count` is the number of work items, commands or
/// sites.
pub fn run_program(scenario: &str, count: u32) -> Result {
    let (scenario, probe) =
        scenario.split_once(':').ok_or("expected an argument of the form SCENARIO:PROBE")?;
    let input = if scenario == "records" {
        Vec::from_iter((0..count.min(RECORDS_PER_LAUNCH)).rev())
    } else {
        vec![0]
    };
    let fixture = Fixture::new(&input, u32::MAX)?;
    let (start_time, sites) = (
        Instant::now(),
        "PROBE(from[item + __LINE__ % 1], limit + __LINE__, count);\n".repeat(count.min(1000) as usize),
    );
    let kernel = match scenario {
        "sites" => {
            fixture.build_kernel(&build_source(probe, &format!("WORKLOAD(sites) {{\n{sites}}}")), "sites")
        }
        "records" => fixture.build_kernel(&build_workload_source(probe), "streaming"),
        "build" => fixture.build_kernel(&build_workload_source(probe), "gather"),
        _ => fixture.build_kernel(&build_workload_source(probe), "tiny"),
    }?;
    fixture.run_kernel(&kernel)?;
    let start_time = if scenario == "commands" { Instant::now() } else { start_time };
    for launch in 1..if scenario == "sites" { 0 } else { count / fixture.item_count } {
        if scenario == "records" || launch % 1000 == 0 {
            fixture.run_kernel(&kernel)
        } else {
            fixture.enqueue_kernel(&kernel)
        }?;
    }
    fixture.queue.finish()?;
    eprintln!("sample {}", start_time.elapsed().as_nanos());
    Ok(())
}
