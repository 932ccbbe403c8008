//! A watched block: what it selects, when it waits, and which of its errors are handled.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, OnceLock, Weak};

use kernscope_capture::link::{Counter, Link, Message, Overrides, WatchRequest};
use kernscope_capture::{Capture, CaptureEntry, ErrorKey, HandledErrors, ObjectKind};
use kernscope_core::{Checks, Selection, Stages};
use parking_lot::Mutex;
use pyo3::exceptions::{PyOSError, PyRuntimeError};
use pyo3::prelude::*;
use rustc_hash::FxHashMap;

use crate::capture::CaptureReader;
use crate::interception::{Interception, get_link};
use crate::table::parse_argument;

/// What the blocks that overlap a block, and that block itself, have marked as handled.
type MarkedCounts = Mutex<FxHashMap<ErrorKey, u64>>;

struct Block {
    id: u64,
    selection: Selection,
    marked_counts: Arc<MarkedCounts>,
    /// Of the blocks that were open at some time with this one, and so may have the same errors.
    overlapping: Mutex<Vec<Weak<MarkedCounts>>>,
}

#[derive(Default)]
struct ProcessState {
    open_blocks: Vec<Arc<Block>>,
    checks: Checks,
    applied: Option<Overrides>,
}

/// It is locked only while the thread is attached to the interpreter, so no other thread holds it in a `fork`.
static STATE: LazyLock<Mutex<ProcessState>> = LazyLock::new(Mutex::default);

impl ProcessState {
    /// Makes the interception use the checks and the open blocks' selections, and returns whether they have changed.
    fn apply_overrides(&mut self, interception: &Interception) -> PyResult<bool> {
        let selections = self.open_blocks.iter().map(|block| block.selection.clone());
        let expected = Overrides {
            selection: selections.fold(Selection::default(), Selection::union),
            checks: self.checks,
        };
        if self.applied.as_ref() == Some(&expected) {
            return Ok(false);
        }
        interception.set_overrides(self.applied.insert(expected)).map(|()| true)
    }
}

/// Adds automatic checks to the programs that are built from now on.
#[pyfunction]
pub fn add_checks(list: &str) -> PyResult<()> {
    let state = &mut *STATE.lock();
    state.checks = state.checks.union(parse_argument("check", list)?);
    state.apply_overrides(Interception::get_or_load(get_link()?)?).map(drop)
}

fn has_descendants(link: &Link) -> bool {
    link.counters().get_count(Counter::Descendant) > 0
}

#[pyclass(frozen, module = "kernscope._native")]
pub struct Watch {
    block: Arc<Block>,
    link: &'static Link,
    interception: &'static Interception,
    last_earlier_command: u64,
    last_earlier_launch: u64,
    /// The ring's position after the block's own first message.
    start_position: u64,
    /// It holds `None` if nothing happened in the block.
    excerpt: OnceLock<Option<Py<CaptureReader>>>,
}

impl Watch {
    fn fetch_excerpt(&self) -> std::io::Result<CaptureReader> {
        Ok(CaptureReader::from_excerpt(Capture::from_file(self.link.finish_watch(self.block.id)?)))
    }

    fn is_empty(&self) -> bool {
        self.link.get_written_position() == self.start_position
            && self.link.counters().get_count(Counter::Launch) == self.last_earlier_launch
            && !has_descendants(self.link)
    }

    fn send_request(link: &Link, block: &Block) -> u64 {
        let request = WatchRequest {
            id: block.id,
            selection: block.selection.clone(),
            last_earlier_launch: link.counters().get_count(Counter::Launch),
            earlier_launch_counts: link.counters().get_launch_counts(),
        };
        link.send(&Message::WatchStarted(Box::new(request)))
    }
}

#[pymethods]
impl Watch {
    #[new]
    fn begin_block(py: Python, trace: Option<&str>, item: Option<&str>) -> PyResult<Self> {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        let stages = trace.map(|globs| parse_argument("trace", globs)).transpose()?;
        let selection = Selection {
            stages: stages.or_else(|| item.map(|_| Stages::all())).unwrap_or_default(),
            items: item.map(|items| parse_argument("item", items)).transpose()?.unwrap_or_default(),
        };
        let link = get_link()?;
        let interception = Interception::get_or_load(link)?;

        let id = LAST_ID.fetch_add(1, Relaxed);
        let block =
            Arc::new(Block { id, selection, marked_counts: Arc::default(), overlapping: Mutex::default() });
        let mut state = STATE.lock();
        let was_tracing = state
            .open_blocks
            .iter()
            .map(|block| &block.selection)
            .chain([&link.config.settings.selection])
            .any(|selection| !selection.stages.is_empty());
        for other in &state.open_blocks {
            let overlapping = &mut *other.overlapping.lock();
            overlapping.retain(|counts| counts.strong_count() > 0);
            overlapping.push(Arc::downgrade(&block.marked_counts));
            block.overlapping.lock().push(Arc::downgrade(&other.marked_counts));
        }
        state.open_blocks.push(block.clone());
        state.apply_overrides(interception)?;
        drop(state);

        // The errors of earlier OpenCL launches are told apart by their numbers, and their trace records are not.
        py.detach(|| {
            was_tracing.then(|| (interception.collect_launches)(0, 0));
            (interception.refresh_cuda_channels)();
        });

        // Descendants have rings of their own, whose messages must fall on the right side of the request.
        let flush_descendants = || has_descendants(link).then(|| py.detach(|| link.flush_messages()));
        flush_descendants();
        let last_earlier_command = link.counters().get_count(Counter::Object(ObjectKind::Event));
        let last_earlier_launch = link.counters().get_count(Counter::Launch);
        let start_position = Self::send_request(link, &block);
        flush_descendants();
        Ok(Self {
            block,
            link,
            interception,
            last_earlier_command,
            last_earlier_launch,
            start_position,
            excerpt: OnceLock::new(),
        })
    }

    /// In a child that was forked inside the block, it does nothing, as the block is the parent's.
    fn end_block(&self, py: Python, should_wait: bool) -> PyResult<()> {
        if !get_link().is_ok_and(|link| std::ptr::eq(link, self.link)) {
            return Ok(());
        }
        if should_wait {
            py.detach(|| {
                (self.interception.collect_launches)(self.last_earlier_launch, self.last_earlier_command)
            });
        }
        self.interception.report_bypassed_driver(self.link);

        let excerpt = if self.is_empty() {
            self.link.send(&Message::WatchCancelled { id: self.block.id });
            Ok(None)
        } else {
            py.detach(|| self.fetch_excerpt()).map(Some)
        };
        STATE.lock().open_blocks.retain(|block| block.id != self.block.id);
        let has_changed = STATE.lock().apply_overrides(self.interception)?;
        has_changed.then(|| py.detach(|| (self.interception.refresh_cuda_channels)()));

        let excerpt = excerpt.map_err(|error| {
            PyOSError::new_err(format!("cannot get the block's results from the supervisor: {error}"))
        })?;
        self.excerpt.set(excerpt.map(|reader| Py::new(py, reader)).transpose()?).ok();
        Ok(())
    }

    /// `None` if nothing happened in the block.
    fn get_excerpt(&self) -> PyResult<Option<&Py<CaptureReader>>> {
        let message = "a block has results only once it has ended, and only in the process that began it";
        self.excerpt.get().map(Option::as_ref).ok_or_else(|| PyRuntimeError::new_err(message))
    }

    /// Returns an excerpt with no entry, whose tables have the usual columns.
    #[staticmethod]
    fn create_empty_excerpt() -> PyResult<CaptureReader> {
        let file = tempfile::tempfile()?;
        kernscope_capture::Writer::from_file(file.try_clone()?, Default::default(), u64::MAX)?.finish();
        Ok(CaptureReader::from_excerpt(Capture::from_file(file.into())))
    }

    /// Records the errors called `name` as handled.
    fn mark_handled(&self, py: Python, name: &str) -> PyResult<()> {
        let Some(excerpt) = self.get_excerpt()? else { return Ok(()) };
        let report = excerpt.get().get_report(py)?;
        let mut totals = FxHashMap::<ErrorKey, (u64, u64)>::default();
        for error in report.errors.iter().chain(&report.handled).filter(|error| error.described.name == name)
        {
            let total = totals.entry(error.into()).or_default();
            *total = (total.0 + error.count, total.1 + error.handled_count);
        }

        for (key, (total_count, handled_count)) in totals {
            let marked_count = self.block.marked_counts.lock().get(&key).copied().unwrap_or(0);
            let count = total_count.saturating_sub(handled_count.max(marked_count));
            self.block.marked_counts.lock().insert(key.clone(), total_count);
            for other in self.block.overlapping.lock().iter().filter_map(Weak::upgrade) {
                *other.lock().entry(key.clone()).or_default() += count;
            }
            let handled = HandledErrors { key, count, first_launch: self.last_earlier_launch + 1 };
            get_link()?.send(&Message::Entry(CaptureEntry::Handled(handled)));
        }
        Ok(())
    }
}
