//! Generates captures that are too large or too unusual to produce with a short run.

use std::path::{Path, PathBuf};

use kernscope_capture::{CaptureEntry, Command, CommandWork, Job, ObjectId, Run, Writer};
use kernscope_core::event::{CommandState, CommandType, Times};
use kernscope_core::{
    ErrorCode, ErrorCount, Launch, LaunchErrors, Readback, ScalarType, Selection, Settings, Site, SiteKind,
    Value, ValueType, encode_record,
};

use crate::support::{KERNSCOPE, ProcessOutput, create_temp_directory, make_command, run_command};

const SHARD_COUNT: usize = 64;
const GROUP_SIZE: u64 = 64;

/// Writes one run or rank with one process, one queue and one kernel, `k`. Site 0 is the stage `score`, and each later
/// site raises a distinct error.
pub struct CaptureGenerator {
    writer: Writer,
    stream: u32,
    command_count: u64,
}

fn encode_test_record(out: &mut Vec<u32>, site: u32, key: u64, work_item: u64, words: &[u32; 3]) {
    let value_type = ValueType::new(ScalarType::U32, 1).unwrap();
    let values = [0, 1, 2].map(|index| Value::new(value_type, &words[index..]).unwrap());
    encode_record(out, site, 0, key, [work_item, 0, 0], &values);
}

impl CaptureGenerator {
    pub fn new(directory: &Path, rank: Option<u32>, error_site_count: u32) -> Self {
        let run = Run {
            command: vec!["generated".into()],
            job: rank.map(|rank| Job { id: "1".into(), rank, size: None, launcher_id: None }),
            settings: Settings { selection: Selection::all(), ..Settings::default() },
        };
        let mut writer = Writer::create(directory, run, u64::MAX).unwrap();
        let make_site = |site_index| Site {
            kind: if site_index == 0 { SiteKind::Trace } else { SiteKind::Raise },
            name: if site_index == 0 { "score".into() } else { format!("Bad{site_index}") },
            fields: ["a", "b", "c"].map(String::from).into(),
            file: "k.cl".into(),
            line: site_index + 1,
            ..Site::default()
        };
        let mut generator = Self { stream: writer.open_stream(), writer, command_count: 0 };
        generator.write_entry(CaptureEntry::Process { pid: 71, program: "generated".into() });
        generator.write_entry(CaptureEntry::Sites {
            id: 1,
            table: std::sync::Arc::new(Vec::from_iter((0..=error_site_count).map(make_site)).into()),
        });
        generator.write_entry(CaptureEntry::KernelName { id: 1, name: "k".into() });
        generator.write_entry(CaptureEntry::Queue {
            id: 1,
            context: 1,
            in_order: true,
            device: "device".into(),
        });
        generator
    }

    pub fn write_entry(&mut self, entry: CaptureEntry) {
        self.writer.write_entry(self.stream, &entry);
    }

    fn write_command(&mut self, queue: u64, kind: CommandType, work: CommandWork, held: bool) -> u64 {
        self.command_count += 1;
        let (id, waits_for) = (self.command_count, Vec::new());
        self.write_entry(CaptureEntry::Command(Command {
            id,
            queue,
            command_type: kind.into(),
            work,
            waits_for,
            host_site: 0,
            has_user_reference: held,
            thread: 1,
        }));
        id
    }

    pub fn create_user_event(&mut self) -> u64 {
        self.write_command(0, CommandType::USER, CommandWork::User { context: 1 }, true)
    }

    /// Writes a completed launch and returns its event id. `is_retained` is whether the program holds the event.
    pub fn write_launch(&mut self, is_retained: bool) -> u64 {
        let work =
            CommandWork::Kernel { name: 1, launch: self.command_count + 1, global: [1; 3], local: [0; 3] };
        let id = self.write_command(1, CommandType::NDRANGE_KERNEL, work, is_retained);
        let queued = 1000 * id;
        let times = Times { queued, submitted: queued + 100, started: queued + 200, ended: queued + 900 };
        self.write_entry(CaptureEntry::Ended { id, state: CommandState::Complete, times: Some(times) });
        id
    }

    pub fn release_event(&mut self, event: u64) {
        self.write_entry(CaptureEntry::References { object: ObjectId::event(event), count: 0 });
    }

    pub fn create_launch(&mut self, work_item_count: u64) -> Launch {
        Launch {
            number: self.write_launch(false),
            table: 1,
            kernel: 1,
            size: [work_item_count, 1, 1],
            ..Launch::default()
        }
    }

    /// Writes a launch in which each work item traces the item and values that `make_record` returns for it.
    pub fn write_traced_launch(
        &mut self,
        work_item_count: u64,
        make_record: impl Fn(u64) -> (u64, [u32; 3]),
    ) {
        let launch = self.create_launch(work_item_count);
        self.write_readback(launch, make_record);
    }

    /// Like [`Self::write_traced_launch`], for an existing `launch`.
    pub fn write_readback(&mut self, launch: Launch, make_record: impl Fn(u64) -> (u64, [u32; 3])) {
        let mut shards = vec![Vec::new(); SHARD_COUNT];
        for work_item in 0..launch.size[0] {
            let (item, values) = make_record(work_item);
            encode_test_record(
                &mut shards[(work_item / GROUP_SIZE) as usize % SHARD_COUNT],
                0,
                item,
                work_item,
                &values,
            );
        }
        self.write_shards(launch, shards);
    }

    /// Writes a launch in which each work item traces item 7 once for each element of its sequence. Without
    /// `is_on_device` it is a phase of host threads.
    pub fn write_sequences<S: IntoIterator<Item = [u32; 3]>>(
        &mut self,
        is_on_device: bool,
        sequences: impl IntoIterator<Item = S>,
    ) {
        self.command_count += u64::from(!is_on_device);
        let phase = Launch { number: self.command_count, table: 1, ..Launch::default() };
        let launch = if is_on_device { self.create_launch(1) } else { phase };
        let mut words = Vec::new();
        for (work_item, sequence) in (0..).zip(sequences) {
            sequence.into_iter().for_each(|values| encode_test_record(&mut words, 0, 7, work_item, &values));
        }
        self.write_shards(launch, vec![words]);
    }

    fn write_shards(&mut self, launch: Launch, shards: Vec<Vec<u32>>) {
        let (launches, shards) = (vec![launch], shards.into_iter().map(Into::into).collect());
        for entry in
            self.writer.write_readback(self.stream, Readback { launches, shards, ..Readback::default() })
        {
            self.write_entry(entry);
        }
    }

    /// Writes a launch in which every work item raises at `site`.
    pub fn write_failing_launch(&mut self, site: u32, work_item_count: u64) {
        let mut records = Vec::new();
        for work_item in 0..work_item_count.min(Settings::default().keep.into()) {
            encode_test_record(&mut records, site, 0, work_item, &[work_item as u32, site, u32::MAX]);
        }
        let error_counts = vec![ErrorCount { site, code: ErrorCode::None, count: work_item_count, records }];
        let errors = LaunchErrors { launch: self.create_launch(work_item_count), error_counts };
        self.write_entry(CaptureEntry::Errors { errors, launch_count: 1 });
    }

    pub fn finish(mut self) {
        self.write_entry(CaptureEntry::ProcessEnded { finished: true });
        self.writer.finish();
        assert!(self.writer.error().is_none(), "{:?}", self.writer.error());
    }
}

/// A capture in a temporary directory, which is deleted on drop.
pub struct TempCapture(tempfile::TempDir);

impl TempCapture {
    pub fn new() -> Self {
        Self(create_temp_directory())
    }

    pub fn from_run(error_site_count: u32, populate: impl FnOnce(&mut CaptureGenerator)) -> Self {
        Self::new().with_run(None, error_site_count, populate)
    }

    pub fn with_run(
        self,
        rank: Option<u32>,
        error_site_count: u32,
        populate: impl FnOnce(&mut CaptureGenerator),
    ) -> Self {
        let mut run = CaptureGenerator::new(self.0.path(), rank, error_site_count);
        populate(&mut run);
        run.finish();
        self
    }

    pub fn get_path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    pub fn get_directory_name(&self) -> &str {
        self.get_path().rsplit('/').next().unwrap()
    }

    /// Returns the paths of the capture files, sorted by rank.
    pub fn list_files(&self) -> Vec<PathBuf> {
        let mut files = Vec::from_iter(self.0.path().read_dir().unwrap().map(|entry| entry.unwrap().path()));
        files.sort();
        files
    }

    /// Runs `line` in bash, with `kernscope` replaced by the executable under test and `CAPTURE` by this directory.
    pub fn run_shell(&self, line: &str) -> ProcessOutput {
        let line = line.replace("kernscope", r#""$KERNSCOPE""#).replace("CAPTURE", r#""$DIRECTORY""#);
        let mut bash = make_command("bash", &["-o", "pipefail", "-c", &line]);
        run_command(bash.env("KERNSCOPE", KERNSCOPE).env("DIRECTORY", self.get_path()))
    }

    /// Runs `reader`, a subcommand with its options, on this capture.
    pub fn run_reader(&self, reader: &str) -> ProcessOutput {
        self.run_shell(&format!("kernscope {reader} CAPTURE"))
    }

    pub fn read_report(&self) -> serde_json::Value {
        serde_json::from_str(&self.run_reader("report --format json").expect_success()).unwrap()
    }
}
