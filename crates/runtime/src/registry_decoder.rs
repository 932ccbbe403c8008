//! Decodes a channel that has a site registry. Both the monitored process and its supervisor use it.

use std::collections::BTreeMap;

use kernscope_capture::{Notice, NoticeKind};
use kernscope_core::layout::{MAX_LAUNCHES, METADATA_OVERFLOW, REGISTRY_SITES};
use kernscope_core::registry::{self, LaunchDescriptor, RegistryReader};
use kernscope_core::{ChannelLayout, Launch, Readback, ReadbackState, Records, Site, SiteKind, SiteTable};

/// Larger source files are not loaded.
const MAX_SOURCE_BYTES: u64 = 16 << 20;

/// Allocates the capture ids of a readback.
pub trait IdAllocator {
    /// Registers a site `table` and its source `files` (a map from name to text), and returns the table's id.
    fn define_table(&mut self, table: &SiteTable, files: BTreeMap<String, String>) -> u32;
    /// Allocates a number for a launch that the program did not mark.
    fn allocate_launch_number(&mut self) -> u64;
    /// Returns the launch with device key `key`, if the program marked it.
    fn find_marked_launch(&mut self, key: u64) -> Option<Launch>;
}

/// Decodes a channel with a site registry, and accumulates its site table across readbacks.
#[derive(Default)]
pub struct RegistryDecoder {
    reader: RegistryReader,
    table_id: u32,
    sources: BTreeMap<String, Option<String>>,
}

/// Returns `site` with its source line, if that line of `source` still contains the instrumentation macro.
fn attach_source_line(site: &Site, source: &str) -> Option<Site> {
    let strip_whitespace = |text: &str| text.split_whitespace().collect::<String>();
    let line = source
        .lines()
        .nth(site.line.checked_sub(1)? as usize)
        .filter(|line| strip_whitespace(line).contains(&strip_whitespace(&site.name)))?;
    let start = line.to_ascii_uppercase().find(SiteKind::from_shape(site.kind as u32)?.0)?;
    let mut depth = 0;
    let is_closing_parenthesis = |c: char| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ')' && depth == 0
    };
    let end = line[start..].find(is_closing_parenthesis).map_or(line.len(), |last| start + last + 1);
    Some(site.clone().with_source_line(line, (start as u32, end as u32)))
}

impl RegistryDecoder {
    /// Returns the sites that have been decoded so far.
    pub fn table(&self) -> &SiteTable {
        self.reader.table()
    }

    /// Decodes `words`, and returns the readback with the notices about missing or unordered records.
    pub fn decode_channel<'a>(
        &mut self,
        layout: &ChannelLayout,
        words: &'a mut [u32],
        state: ReadbackState,
        ids: &mut impl IdAllocator,
    ) -> (Readback<'a>, Vec<Notice>) {
        let mut files = BTreeMap::new();
        let resolve_source = |site: Site| {
            let is_loadable = |path: &String| {
                std::fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() < MAX_SOURCE_BYTES)
            };
            let read_source = |path: &String| {
                Some(String::from_utf8_lossy(&is_loadable(path).then(|| std::fs::read(path))?.ok()?).into())
            };
            let source = self.sources.entry(site.file.clone()).or_insert_with_key(read_source);
            let resolved_site = source.as_deref().and_then(|source| attach_source_line(&site, source));
            if resolved_site.is_some() {
                files.entry(site.file.clone()).or_insert_with(|| source.clone().unwrap_or_default());
            }
            resolved_site.unwrap_or(site)
        };
        if self.reader.list_sites(words, resolve_source) || self.table_id == 0 {
            self.table_id = ids.define_table(self.reader.table(), files);
        }

        let unknown = Launch { table: self.table_id, ..Launch::default() };
        let mut launches = vec![unknown; MAX_LAUNCHES as usize];
        for LaunchDescriptor { slot, key, size, block } in registry::list_launches(|word| words[word]) {
            let marked = ids.find_marked_launch(key);
            let launch = marked.unwrap_or_else(|| Launch { number: ids.allocate_launch_number(), ..unknown });
            launches[slot as usize] = Launch { table: self.table_id, size, block, ..launch };
        }
        let is_marked = |launch: &Launch| launch.kernel != 0;
        let registered = || launches.iter().filter(|launch| launch.number > 0);
        let may_be_unordered = registered().count() > MAX_LAUNCHES as usize / 2
            || registered().any(is_marked) && !registered().all(is_marked);
        launches[0].number = launches.iter().map(|launch| launch.number).max().unwrap_or(0);
        let is_registry_full = words[METADATA_OVERFLOW as usize] != 0;
        let has_host_records = registry::has_host_records(words);
        let readback = self.reader.read_channel(layout, words, state, launches);

        let mut has_traced = [false; MAX_LAUNCHES as usize];
        for record in
            readback.shards.iter().filter(|_| may_be_unordered).flat_map(|shard| Records::new(shard))
        {
            has_traced[record.slot() % MAX_LAUNCHES as usize] = true;
        }
        let traced = || {
            readback.launches.iter().zip(has_traced).filter(|(_, has_traced)| *has_traced).map(|pair| pair.0)
        };
        let has_slotless_records = has_traced[0];
        let is_mixed = traced().any(is_marked) && !traced().all(is_marked);
        let is_host_only = state == ReadbackState::HostOnly;
        let has_records = !readback.errors.is_empty() || !readback.shards.is_empty();
        let notices = [
            (is_registry_full, NoticeKind::Uninstrumented, format!("more than {REGISTRY_SITES} sites were reached, so the site registry overflowed and the rest did not report")),
            (has_slotless_records, NoticeKind::Unordered, format!("over {} launches traced between two waits, so the records of the last are not in order; wait more often", MAX_LAUNCHES - 1)),
            (is_mixed, NoticeKind::Unordered, "unidentified launches were traced among marked launches, and are listed after them".to_owned()),
            (is_host_only && has_records, NoticeKind::Inexact, "the device's counters could not be read, so each count is a lower bound: the last value that the device copied to the host".to_owned()),
            (is_host_only && !has_host_records, NoticeKind::Unfetched, "a kernel reported, but its records could not be copied from the device".to_owned()),
        ];
        (
            readback,
            notices
                .into_iter()
                .filter(|notice| notice.0)
                .map(|(_, kind, text)| kind.with_message(text))
                .collect(),
        )
    }
}
