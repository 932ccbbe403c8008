//! The library on OpenCL. The `covers_*` tests exercise each member of the APIs that `docs/coming-from.md` maps.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use kernscope::opencl::{Kernel, Launch, Program, Queue, Range, Raw, event};
use kernscope::{
    CatalogEntry, CommandType, Error, Scope, Selection, Severity, Status, Throttle, ToValue, Transport,
};
use kernscope_examples::Result;
use kernscope_examples::opencl::first_device;
use opencl3::command_queue::{CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CommandQueue};
use opencl3::context::Context;
use opencl3::event::{Event, create_user_event, set_user_event_status};
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE};

const SOURCE: &str = "kernel void bin(uint capacity) {
    uint row = get_global_id(0);
    if (KS_HAS_ERROR() && row == 0) KS_RAISE(AfterError);
    if (row >= capacity) KS_RAISE(RowOverflow, row, capacity);
    KS_ASSERT(capacity != 1234);
    KS_TRACE(bin, row, capacity);
    if (KS_SHOW(score.bad, row)) KS_TRACE(score.bad, row, row * 0.5f);
}";

struct Fixture {
    context: Context,
    command_queue: CommandQueue,
    queue: Queue,
    kernel: Kernel,
}

impl Fixture {
    fn new(scope: Scope) -> Result<Self> {
        let (context, command_queue) = first_device()?;
        let kernel = Program::build(&scope, &context, "bin.cl", SOURCE, "")?.kernel("bin")?;
        Ok(Self { queue: Queue::new(&scope, &command_queue)?, context, command_queue, kernel })
    }

    fn launch_after(&self, capacity: u32, after: &[*mut std::ffi::c_void]) -> Result<Launch> {
        // SAFETY: the kernel takes one scalar argument, and accesses no memory.
        unsafe {
            self.kernel.set_arg(0, &capacity)?;
            Ok(self.queue.launch(&self.kernel, Range { global: &[1000], after, ..Range::default() })?)
        }
    }

    fn launch_kernel(&self, capacity: u32) -> Result<Launch> {
        self.launch_after(capacity, &[])
    }

    fn create_user_event(&self) -> Event {
        Event::new(create_user_event(self.context.get()).unwrap())
    }
}

#[test]
fn covers_the_gpu_errors_api() -> Result {
    let mut fixture = Fixture::new(Scope::builder().keep(10).build()?)?;
    // SAFETY: the host pointer is null.
    let memory =
        unsafe { Buffer::<u8>::create(&fixture.context, CL_MEM_READ_WRITE, 64 << 10, std::ptr::null_mut()) }?;
    fixture.queue = Queue::with_channel(fixture.queue.scope(), &fixture.command_queue, &memory)?;
    fixture.launch_kernel(900)?;
    fixture.launch_kernel(1000)?;
    fixture.command_queue.finish()?;
    let errors = fixture.queue.peek()?.errors;
    assert_eq!(
        (errors.any(), errors.count(), errors.records().count(), fixture.queue.scope().capacity()),
        (true, 101, 11, 10)
    );
    assert!(
        errors
            .to_string()
            .starts_with("error[RowOverflow]: raised 100 times in 1 launch of `bin`\n --> bin.cl:4")
    );
    assert_eq!(fixture.queue.peek()?.errors.count(), 101);
    fixture.queue.clear()?;
    assert!(!fixture.launch_kernel(1000)?.wait()?.errors.any());
    fixture.queue.raise("BadSector", &[("sector", 17u8.to_value())])?;
    let errors = fixture.launch_kernel(1000)?.wait()?.errors;
    assert_eq!(["BadSector", "AfterError"].map(|name| errors.count_of(name)), [1, 1]);
    Ok(())
}

#[test]
fn covers_the_debug_state_api() -> Result {
    for transport in [Transport::Auto, Transport::Copy] {
        let fixture = Fixture::new(Scope::builder().transport(transport).build()?)?;
        let scope = fixture.queue.scope();
        let outcome = fixture.launch_kernel(1234)?.wait()?;
        assert_eq!((outcome.traces.len(), outcome.errors.count()), (0, 1000));
        scope.select(Selection::stages("score*")?.items("42")?);
        scope.set_asserts(false);
        assert_eq!(
            [scope.shows("score.bad", 42), scope.shows("score.bad", 41), scope.shows("bin", 42)],
            [true, false, false]
        );
        let traces = fixture.launch_kernel(1234)?.wait()?.check()?.traces;
        let records = traces
            .iter()
            .map(|record| (record.stage(), record.item(), record.get("row * 0.5f").unwrap().to_string()));
        assert_eq!(Vec::from_iter(records), [("score.bad", 42, "21.0".to_owned())]);
        scope.select(Selection::all());
        assert_eq!(
            Vec::from_iter(
                fixture.launch_kernel(1000)?.wait()?.traces.story(7).iter().map(|record| record.stage())
            ),
            ["bin", "score.bad"]
        );
    }
    Ok(())
}

#[test]
fn each_of_many_stages_can_be_selected_individually() -> Result {
    let mut fixture = Fixture::new(Scope::new()?)?;
    let sites = String::from_iter((0..40).map(|stage| format!("KS_TRACE(stage{stage}, get_global_id(0));")));
    let source = format!("kernel void many(uint unused) {{ {sites} }}");
    fixture.kernel =
        Program::build(fixture.queue.scope(), &fixture.context, "many.cl", &source, "")?.kernel("many")?;
    for (stage, items, expected_count) in
        (0..40).flat_map(|stage| [(stage, "0-0xffffffffffffffff", 1000), (stage, "0,7-8", 3)])
    {
        let stage = format!("stage{stage}");
        fixture.queue.scope().select(Selection::stages(&stage)?.items(items)?);
        let traces = fixture.launch_kernel(0)?.wait()?.traces;
        assert!(
            traces.len() == expected_count && traces.iter().all(|record| record.stage() == stage),
            "{stage} {items}"
        );
    }
    Ok(())
}

#[test]
fn covers_the_event_infos_api() -> Result {
    let fixture = Fixture::new(Scope::new()?)?;
    let (user_event, launch) = (fixture.create_user_event(), fixture.launch_kernel(1000)?);
    launch.wait()?.check()?;
    let info = event::info(launch.event())?;
    assert_eq!(
        (info.queue, info.context),
        (Some(fixture.command_queue.get().addr()), fixture.context.get().addr())
    );
    assert_eq!(format!("{} {}", info.command_type, info.status), "CL_COMMAND_NDRANGE_KERNEL CL_COMPLETE");
    assert!(info.times.is_some_and(|times| times.queued <= times.started && times.started < times.ended));
    assert_eq!(
        (event::queue(&user_event)?, event::command_type(&user_event)?, event::references(&user_event)?),
        (None, CommandType::USER, 1)
    );
    set_user_event_status(user_event.get(), -999).unwrap();
    assert_eq!((event::status(&user_event)?, event::info(&user_event)?.times), (Status(-999), None));
    // SAFETY: null is allowed.
    let null = unsafe { Raw::new(std::ptr::null_mut()) };
    assert!(matches!(event::status(&null), Err(Error::Driver { code: -58, .. })));
    Ok(())
}

#[test]
fn records_decode_into_the_users_types() -> Result {
    #[derive(Debug, PartialEq, serde::Deserialize)]
    enum Fault {
        RowOverflow { row: u64, capacity: u16 },
    }
    #[derive(Debug, serde::Deserialize)]
    enum Narrow {
        RowOverflow {
            #[serde(rename = "row")]
            _row: u8,
        },
    }
    let error = Fixture::new(Scope::new()?)?.launch_kernel(999)?.wait()?.check().unwrap_err();
    let record = error.errors().records().next().unwrap();
    assert_eq!(record.decode::<Fault>()?, Fault::RowOverflow { row: 999, capacity: 999 });
    assert!(record.decode::<Narrow>().unwrap_err().to_string().contains("`row`"));
    assert_eq!((record.launch(), record.work_item()), (Some(1), [999, 0, 0]));
    assert!(record.sample.origin.host_site.file.as_ref().is_some_and(|file| file.ends_with("opencl.rs")));
    Ok(())
}

#[test]
fn each_held_launch_gets_its_own_errors_in_any_order() -> Result {
    let mut fixture = Fixture::new(Scope::new()?)?;
    for properties in [0, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE] {
        fixture.queue =
            Queue::new(fixture.queue.scope(), &CommandQueue::create_default(&fixture.context, properties)?)?;
        let launches = [990, 1000, 970].map(|capacity| fixture.launch_kernel(capacity).unwrap());
        assert_eq!(
            [2, 1, 0].map(|index| launches[index].wait().unwrap().errors.count_of("RowOverflow")),
            [30, 0, 10]
        );
        (0..3000).try_for_each(|_| fixture.launch_kernel(999).map(drop))?;
        assert_eq!(fixture.queue.wait()?.errors.count_of("RowOverflow"), 3000);
    }
    Ok(())
}

#[test]
fn polling_never_blocks() -> Result {
    let fixture = Fixture::new(Scope::new()?)?;
    let user_event = fixture.create_user_event();
    let launch = fixture.launch_after(995, &[user_event.get()])?;
    assert!(launch.poll()?.is_none() && !fixture.queue.poll()?.errors.any());
    set_user_event_status(user_event.get(), 0).unwrap();
    assert_eq!(pollster::block_on(launch.outcome())?.errors.count(), 5);
    Ok(())
}

#[test]
fn invalid_calls_return_errors_and_the_queue_stays_usable() -> Result {
    let fixture = Fixture::new(Scope::new()?)?;
    let build_result = Program::build(
        fixture.queue.scope(),
        &fixture.context,
        "bad.cl",
        "\n\nkernel void k() { KS_CHECK(unknown); }",
        "",
    );
    let log = build_result.err().ok_or("the source must not build")?.to_string();
    assert!(log.contains(":3:"), "{log}");
    // SAFETY: the driver rejects a kernel whose argument was never set.
    let launch_result = unsafe { fixture.queue.launch(&fixture.kernel, &[8]) };
    let error_message = launch_result.err().ok_or("the launch must be rejected")?.to_string();
    assert!(error_message.contains("CL_INVALID_KERNEL_ARGS"), "{error_message}");
    assert_eq!(fixture.launch_kernel(999)?.wait()?.errors.count(), 1);
    Ok(())
}

#[test]
fn throttle_emits_first_reports_then_totals_with_catalog_help() -> Result {
    let entry =
        CatalogEntry { severity: Severity::Warning, help: Some("Add rows.".into()), ..Default::default() };
    let (fixture, mut throttle) = (
        Fixture::new(Scope::builder().error("RowOverflow", entry).build()?)?,
        Throttle::new(2, Duration::MAX),
    );
    let mut messages = Vec::new();
    for _ in 0..10 {
        messages.extend(throttle.pass(&fixture.launch_kernel(997)?.wait()?.check()?.errors));
    }
    assert!(messages.len() == 2 && messages[1].contains("help: Add rows."), "{messages:?}");
    assert_eq!(throttle.finish(), ["warning[RowOverflow] at bin.cl:4: 24 more, 30 in all"]);
    Ok(())
}

#[test]
fn errors_and_traces_become_tracing_events() -> Result {
    struct Log(Arc<Mutex<Vec<u8>>>);
    impl std::io::Write for Log {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    crate::run_in_subprocess(|| {
        let (log, scope) = (
            Arc::new(Mutex::new(Vec::new())),
            Scope::builder().select(Selection::stages("bin").unwrap().items("5").unwrap()),
        );
        let shared_log = log.clone();
        tracing_subscriber::fmt()
            .with_max_level(tracing::Level::DEBUG)
            .with_writer(move || Log(shared_log.clone()))
            .init();
        assert!(
            Fixture::new(scope.build().unwrap())
                .unwrap()
                .launch_kernel(999)
                .unwrap()
                .wait()
                .unwrap()
                .errors
                .any()
        );
        let log = kernscope_tests::decode_utf8(&log.lock().unwrap());
        assert!(log.contains(r#"ERROR kernscope::error: error="RowOverflow" count=1 kernel="bin""#), "{log}");
        assert!(log.contains(r#"stage="bin" item=5"#) && log.contains("capacity=999"), "{log}");
    });
    Ok(())
}

#[test]
fn a_program_can_write_its_own_capture() -> Result {
    let directory = tempfile::tempdir()?;
    let outcome =
        Fixture::new(Scope::builder().capture(directory.path()).select(Selection::stages("bin")?).build()?)?
            .launch_kernel(990)?
            .wait()?;
    let report = kernscope_tests::read_capture_report(directory.path());
    assert_eq!(
        (outcome.traces.len(), report["traces"]["kept"].as_u64(), report["errors"][0]["count"].as_u64()),
        (1000, Some(1000), Some(10))
    );
    assert_eq!(
        (report["processes"][0]["finished"].as_bool(), report["notices"].as_array()),
        (Some(true), Some(&vec![]))
    );
    Ok(())
}

#[test]
fn shared_types_are_send_and_sync() -> Result {
    fn assert_send_sync<T: Send + Sync>() {}
    assert_send_sync::<(
        Scope,
        Queue,
        Kernel,
        Program,
        Launch,
        kernscope::DeviceError,
        kernscope::wgpu::Reporter,
        kernscope::cuda::Gpu,
    )>();
    let fixture = Fixture::new(Scope::new()?)?;
    fixture.launch_kernel(999)?.wait()?.check().unwrap_err();
    let (queue, kernel) = (&fixture.queue, &fixture.kernel);
    // SAFETY: the argument is set, and no thread changes it.
    let launch = || unsafe { queue.launch(kernel, &[1000]) }.unwrap();
    let collect_error_counts =
        || Vec::from_iter((0..200).map(|_| launch().wait().unwrap().errors.count_of("RowOverflow")));
    let counts = std::thread::scope(|threads| {
        [(); 4].map(|()| threads.spawn(collect_error_counts)).map(|thread| thread.join().unwrap())
    });
    assert_eq!(counts.concat(), [1; 800]);
    Ok(())
}

/// The layer makes a CPU device report itself as a GPU, so this test needs a CPU device.
#[test]
fn simulated_gpu_gets_the_shared_transport_only_if_its_kernels_write_through() {
    use kernscope_tests::{Compiler, decode_utf8, find_executable, run_successfully};
    let flags = ["-shared", "-fPIC", "-Wno-pedantic", "-Wno-unused-parameter"];
    let layer =
        Compiler::C.build_program("disguising_layer.so", &["tests/programs/disguising_layer.c"], &flags);
    // One buffer over host memory is the probe's, and a second is the channel.
    for (caches_buffers, expected_buffer_count) in [(false, 2), (true, 1)] {
        let mut example = std::process::Command::new(find_executable("first_error"));
        let output = run_successfully(
            example.env("OPENCL_LAYERS", &layer).envs(caches_buffers.then_some(("CACHES_BUFFERS", "1"))),
        );
        assert!(decode_utf8(&output.stdout).contains("failed 40 times"));
        assert_eq!(decode_utf8(&output.stderr).matches("host buffer").count(), expected_buffer_count);
    }
}

#[test]
fn automatic_checks_use_the_argument_sizes() -> Result {
    let scope = Scope::builder().checks("bounds,div".parse()?).build()?;
    let (context, command_queue) = first_device()?;
    let source = "kernel void k(global int *data) { int id = get_global_id(0); data[id] = 1 / id; }";
    let kernel = Program::build(&scope, &context, "k.cl", source, "")?.kernel("k")?;
    let queue = Queue::new(&scope, &command_queue)?;
    // SAFETY: the host pointer is null, and the check skips the writes past the buffer.
    let _data = unsafe {
        let data = Buffer::<i32>::create(&context, CL_MEM_READ_WRITE, 10, std::ptr::null_mut())?;
        kernel.set_arg(0, &opencl3::memory::ClMem::get(&data))?;
        kernel.set_argument_size(0, 40)?;
        queue.launch(&kernel, &[13])?;
        data
    };
    command_queue.finish()?;
    let errors = queue.peek()?.errors;
    assert_eq!(errors.count(), 4);
    assert!(errors.to_string().contains("wrote outside `data` 3 times"), "{errors}");
    Ok(())
}
