//! Writes an excerpt of the capture for each block that a program watches, and hands it to the program.

use std::fs::File;
use std::io;

use kernscope_capture::link::WatchRequest;
use kernscope_capture::{
    CaptureEntry, ExcerptStream, LaunchCounts, ProcessDefinitions, Run, Suppression, Writer,
};
use kernscope_core::{Launch, Readback};
use rustc_hash::FxHashMap;

/// What every excerpt of a run has in common.
pub struct ExcerptSettings {
    pub run: Run,
    pub suppressions: Vec<Suppression>,
    pub limit: u64,
}

#[derive(Default)]
struct Member {
    stream: Option<ExcerptStream>,
    /// Launches up to this number were made before the block.
    last_earlier_launch: u64,
    earlier_launch_counts: LaunchCounts,
    has_ended: bool,
}

struct Watch {
    /// How many of the owner's `uninstrumented_notices` precede the block.
    earlier_notice_count: usize,
    owner_index: usize,
    request: WatchRequest,
    /// It is created for the first entry, so that an empty block needs no file.
    excerpt: Option<io::Result<(Writer, File)>>,
    /// The owner and its descendants, by process index.
    members: FxHashMap<usize, Member>,
}

impl Watch {
    /// `None` if the process is no member, or if the file could not be created.
    fn open_stream(
        &mut self,
        process_index: usize,
        settings: &ExcerptSettings,
        definitions: &ProcessDefinitions,
    ) -> Option<(&mut Writer, &mut ExcerptStream)> {
        let member = self.members.get_mut(&process_index)?;
        let create_excerpt = || {
            let mut run = settings.run.clone();
            run.job = None;
            run.settings.selection = self.request.selection.clone();
            let file = tempfile::tempfile()?;
            let mut writer = Writer::from_file(file.try_clone()?, run, settings.limit)?;
            writer.write_suppressions(&settings.suppressions);
            Ok((writer, file))
        };
        let (writer, _) = self.excerpt.get_or_insert_with(create_excerpt).as_mut().ok()?;
        let stream = member.stream.get_or_insert_with(|| ExcerptStream::open(writer, definitions));
        Some((writer, stream))
    }
}

pub struct WatchList {
    settings: ExcerptSettings,
    /// By process index.
    definitions: Vec<ProcessDefinitions>,
    /// By process index, the indices of the connected processes that it descends from.
    ancestors: FxHashMap<usize, Vec<usize>>,
    watches: Vec<Watch>,
}

impl WatchList {
    pub fn new(settings: ExcerptSettings) -> Self {
        Self { settings, definitions: Vec::new(), ancestors: FxHashMap::default(), watches: Vec::new() }
    }

    pub fn add_process(&mut self, process_index: usize, ancestors: Vec<usize>) {
        self.definitions.resize_with(process_index + 1, Default::default);
        for watch in self.watches.iter_mut().filter(|watch| ancestors.contains(&watch.owner_index)) {
            watch.members.insert(process_index, Member::default());
        }
        self.ancestors.insert(process_index, ancestors);
    }

    pub fn remove_process(&mut self, process_index: usize) {
        self.definitions[process_index] = ProcessDefinitions::default();
        self.ancestors.remove(&process_index);
        self.watches.retain(|watch| watch.owner_index != process_index);
        let members = self.watches.iter_mut().filter_map(|watch| watch.members.get_mut(&process_index));
        members.for_each(|member| member.has_ended = true);
    }

    pub fn start_watch(&mut self, owner_index: usize, request: WatchRequest) {
        let descendants = self.ancestors.iter().filter(|(_, ancestors)| ancestors.contains(&owner_index));
        let mut members = FxHashMap::from_iter(descendants.map(|(&index, _)| (index, Member::default())));
        let owner = Member {
            last_earlier_launch: request.last_earlier_launch,
            earlier_launch_counts: request.earlier_launch_counts,
            ..Member::default()
        };
        members.insert(owner_index, owner);
        let earlier_notice_count = self.definitions[owner_index].uninstrumented_notices.len();
        self.watches.push(Watch { owner_index, request, earlier_notice_count, excerpt: None, members });
    }

    fn remove_watch(&mut self, owner_index: usize, id: u64) -> Option<Watch> {
        self.watches.extract_if(.., |watch| (watch.owner_index, watch.request.id) == (owner_index, id)).next()
    }

    pub fn cancel_watch(&mut self, owner_index: usize, id: u64) {
        self.remove_watch(owner_index, id);
    }

    /// Returns the complete excerpt. `launch_counts` are the owner's totals.
    pub fn finish_watch(
        &mut self,
        owner_index: usize,
        id: u64,
        launch_counts: LaunchCounts,
    ) -> io::Result<File> {
        let mut watch =
            self.remove_watch(owner_index, id).ok_or_else(|| io::Error::other("the block is not known"))?;
        let earlier_counts = watch.members[&owner_index].earlier_launch_counts;
        let earlier_notice_count = watch.earlier_notice_count;
        let counts = CaptureEntry::LaunchCounts(LaunchCounts {
            checked: launch_counts.checked.saturating_sub(earlier_counts.checked),
            unchecked: launch_counts.unchecked.saturating_sub(earlier_counts.unchecked),
        });
        let definitions = &self.definitions[owner_index];
        if let Some((writer, stream)) = watch.open_stream(owner_index, &self.settings, definitions) {
            stream.write_entry(writer, definitions, &counts);
            if launch_counts.unchecked > earlier_counts.unchecked {
                for notice in &definitions.uninstrumented_notices[..earlier_notice_count] {
                    stream.write_entry(writer, definitions, notice);
                }
            }
        }

        let (mut writer, file) = watch.excerpt.expect("`open_stream` has set it")?;
        for stream in watch
            .members
            .values_mut()
            .filter(|member| !member.has_ended)
            .flat_map(|member| &mut member.stream)
        {
            stream.write_entry(&mut writer, definitions, &CaptureEntry::ProcessEnded { finished: true });
        }
        writer.finish();
        writer.error().map_or(Ok(file), |error| Err(io::Error::new(error.kind(), error.to_string())))
    }

    /// Calls `write` for each watch that `is_included` accepts. That receives the last launch before the block.
    fn write_to_excerpts(
        &mut self,
        process_index: usize,
        is_included: impl Fn(u64, bool) -> bool,
        write: impl Fn(&mut ExcerptStream, &mut Writer, &ProcessDefinitions, u64),
    ) {
        let definitions = &self.definitions[process_index];
        for watch in &mut self.watches {
            let Some(&Member { last_earlier_launch, .. }) = watch.members.get(&process_index) else {
                continue;
            };
            if is_included(last_earlier_launch, watch.owner_index == process_index)
                && let Some((writer, stream)) = watch.open_stream(process_index, &self.settings, definitions)
            {
                write(stream, writer, definitions, last_earlier_launch);
            }
        }
    }

    /// Entries that come from a readback must not be passed here.
    #[inline]
    pub fn record_entry(&mut self, process_index: usize, entry: &CaptureEntry) {
        if !self.watches.is_empty() {
            let is_included = |last_earlier_launch, is_owner: bool| match entry {
                CaptureEntry::Handled(handled) => handled.first_launch > last_earlier_launch,
                CaptureEntry::LaunchCounts(_) => !is_owner,
                CaptureEntry::Process { .. }
                | CaptureEntry::Source { .. }
                | CaptureEntry::Selected(_)
                | CaptureEntry::Created { .. }
                | CaptureEntry::SnapshotLaunch(_)
                | CaptureEntry::SnapshotHashes { .. } => false,
                _ => true,
            };
            let write = |stream: &mut ExcerptStream, writer: &mut _, definitions: &_, _| {
                stream.write_entry(writer, definitions, entry)
            };
            self.write_to_excerpts(process_index, is_included, write);
        }
        self.definitions[process_index].apply_entry(entry);
    }

    /// Adds the sites of `launch`, so that the coverage includes those that report nothing.
    #[inline]
    pub fn record_launch(&mut self, process_index: usize, launch: &Launch) {
        self.write_to_excerpts(
            process_index,
            |_, _| true,
            |stream, writer, definitions, _| stream.define_launch(writer, definitions, launch),
        );
    }

    pub fn record_readback(&mut self, process_index: usize, readback: &Readback) {
        self.write_to_excerpts(
            process_index,
            |_, _| true,
            |stream, writer, definitions, last_earlier_launch| {
                // An error that host code raised has no launch.
                let errors = readback
                    .errors
                    .iter()
                    .filter(|errors| !(1..=last_earlier_launch).contains(&errors.launch.number));
                let readback = Readback {
                    launches: readback.launches.clone(),
                    errors: errors.cloned().collect(),
                    shards: readback.shards.iter().map(|shard| (**shard).into()).collect(),
                    dropped_traces_by_site: readback.dropped_traces_by_site.clone(),
                    ..*readback
                };
                stream.write_readback(writer, definitions, readback)
            },
        );
    }
}
