//! The entries of a capture. A variant's position is its tag, so add new ones at the end, and change no field.
//!
//! Ids count from 1 in each process, and 0 stands for none.

use std::fmt;
use std::sync::Arc;

use kernscope_core::event::{ApiCommand, ApiStatus, CommandState, Times};
use kernscope_core::{Catalog, HostSite, LaunchErrors, Selection, Settings, SiteId, SiteTable};
use serde::{Deserialize, Serialize};

use crate::{
    ExitStatus, Fault, FaultLocation, HandledErrors, Misuse, Notice, NoticeKind, RecordCounts, Setting,
    SnapshotLaunch, SnapshotWindow, Suppression, TraceSiteCounts,
};

/// The command line and settings of a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub command: Vec<String>,
    pub job: Option<Job>,
    /// They follow as entries of their own.
    #[serde(skip)]
    pub settings: Settings,
}

/// Identifies a run that a launcher started as one rank of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: String,
    pub rank: u32,
    /// The number of ranks, if the launcher gives it. It follows as an entry of its own.
    #[serde(skip)]
    pub size: Option<u32>,
    /// Identifies the launcher's process on this host, where `id` may be that of an earlier job. It is stored only in
    /// the file's name.
    #[serde(skip)]
    pub launcher_id: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ObjectKind {
    Event,
    Buffer,
    Image,
    Pipe,
    Svm,
    Sampler,
    Kernel,
    Program,
    Queue,
    Context,
    Stream,
    /// A CUDA event, which any number of commands may record.
    StreamEvent,
    /// Memory that a framework, a vendor's library or a graph owns. The program cannot free it, so it is never a leak.
    CachedBuffer,
}

impl fmt::Display for ObjectKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::StreamEvent => out.write_str("event"),
            Self::CachedBuffer => out.write_str("cached buffer"),
            _ => out.write_str(&format!("{self:?}").to_lowercase()),
        }
    }
}

/// Each kind is numbered separately.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectId {
    pub kind: ObjectKind,
    pub number: u64,
}

impl ObjectId {
    pub fn event(number: u64) -> Self {
        Self { kind: ObjectKind::Event, number }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum CommandWork {
    None,
    Bytes(u64),
    /// `local` is zeros if the driver chose the work-group size.
    Kernel {
        name: u32,
        launch: u64,
        global: [u64; 3],
        local: [u32; 3],
    },
    /// A user event, which belongs to a context and to no queue.
    User {
        context: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Command {
    /// The number of its event.
    pub id: u64,
    pub queue: u64,
    pub command_type: ApiCommand,
    pub work: CommandWork,
    pub waits_for: Vec<u64>,
    pub host_site: u32,
    /// Whether the program requested the event, and so holds a reference.
    pub has_user_reference: bool,
    /// The host thread that enqueued it.
    pub thread: u32,
}

/// A call that waits, or a loop that polls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    pub call: std::borrow::Cow<'static, str>,
    pub host_site: u32,
    pub target: WaitTarget,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum WaitTarget {
    /// Every command of the queue up to `last`.
    Queue {
        queue: u64,
        last: u64,
    },
    Events(Vec<u64>),
}

/// A blocked thread, or any code that polls a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Waiter {
    Thread(u32),
    Poller {
        queue: u64,
    },
    /// A thread whose call to enqueue a command has not returned.
    Enqueuer {
        queue: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub call: String,
    pub status: ApiStatus,
    pub explanation: String,
    pub host_site: u32,
    pub count: u64,
}

/// A function that the program registered to run when `event` reaches a state.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Callback {
    pub id: u64,
    pub event: u64,
    /// The host site of the function's first instruction.
    pub function: u32,
    pub host_site: u32,
    /// The event that the function receives as its user data, or 0.
    pub argument_event: u64,
}

/// A launch is checked if its kernel has a site, and a channel to report to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LaunchCounts {
    pub checked: u64,
    pub unchecked: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CaptureEntry {
    /// The first entry of a file.
    Run(Box<Run>),
    /// The last entry of a file.
    RunEnded,
    /// The first entry of a process.
    Process {
        pid: u32,
        program: String,
    },
    /// `finished` is false if the process crashed or was terminated.
    ProcessEnded {
        finished: bool,
    },
    Notice(Notice),
    /// The program set the selection through the library.
    Selected(Selection),
    Catalog(Catalog),
    Source {
        name: String,
        text: String,
    },
    Sites {
        id: u32,
        table: Arc<SiteTable>,
    },
    KernelName {
        id: u32,
        name: String,
    },
    HostSite {
        id: u32,
        site: HostSite,
    },
    /// `launch_count` exceeds 1 only after the capture reaches its size limit, when counts are summed.
    Errors {
        errors: LaunchErrors,
        launch_count: u64,
    },
    Counts(RecordCounts),
    Queue {
        id: u64,
        context: u64,
        in_order: bool,
        device: String,
    },
    /// Any object except an event. It starts with one reference, and keeps `retained_objects` alive.
    Created {
        object: ObjectId,
        host_site: u32,
        bytes: u64,
        retained_objects: Vec<ObjectId>,
    },
    References {
        object: ObjectId,
        count: u32,
    },
    Command(Command),
    /// The driver rejected the command, so it was never enqueued.
    Rejected {
        id: u64,
    },
    Status {
        id: u64,
        state: CommandState,
    },
    /// A command's final status.
    Ended {
        id: u64,
        state: CommandState,
        times: Option<Times>,
    },
    /// The queue's commands up to `last` were sent to the device.
    Flushed {
        queue: u64,
        last: u64,
    },
    Failure(Failure),
    /// The wait has made no progress for `seconds`.
    Stalled {
        waiter: Waiter,
        wait: Wait,
        seconds: f64,
    },
    Resumed {
        waiter: Waiter,
    },
    Setting(Setting),
    JobSize(u32),
    /// How the process ended, where that is known.
    ExitStatus(ExitStatus),
    /// The process's totals so far.
    LaunchCounts(LaunchCounts),
    Fault(Box<Fault>),
    /// The queue's kernels run on the process's own threads, so one that faults ends the process.
    CpuQueue {
        id: u64,
    },
    /// The process is about to die of a signal that no kernel raised.
    CrashedInHostCode,
    FaultLocation(Box<FaultLocation>),
    /// The trace records of a `Counts` entry, by site.
    TraceSites(Vec<(SiteId, TraceSiteCounts)>),
    /// Notices that came after the capture's size limit, and were only counted.
    OmittedNotices {
        kind: NoticeKind,
        count: u64,
    },
    /// Objects that were created after the capture's size limit and never released, and were only counted.
    OmittedObjects {
        kind: ObjectKind,
        host_site: u32,
        count: u64,
        bytes: u64,
    },
    SnapshotLaunch(Box<SnapshotLaunch>),
    /// The hash of each chunk of `window`. It may precede its launch's entry.
    SnapshotHashes {
        window: SnapshotWindow,
        hashes: Vec<u64>,
    },
    Misuse(Misuse),
    /// The `module` of a host site whose entry precedes this one.
    HostSiteModule {
        id: u32,
        module: String,
    },
    /// The kernel name of an object.
    ObjectName {
        object: ObjectId,
        name: u32,
    },
    /// A call at `host_site` added `delta` references. Releases are recorded only for an object that was retained.
    ReferenceChange {
        object: ObjectId,
        host_site: u32,
        delta: i64,
    },
    CallbackRegistered(Callback),
    /// The driver called the callback on the host thread whose system id is `thread`.
    CallbackStarted {
        id: u64,
        thread: u32,
    },
    /// The callback returned, or the driver rejected it.
    CallbackEnded {
        id: u64,
    },
    Suppression(Suppression),
    Handled(HandledErrors),
    /// The global offset of a checked launch, unless it is zero.
    LaunchOffset {
        launch: u64,
        offset: [u64; 3],
    },
}
