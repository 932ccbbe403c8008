//! The path from an instrumentation macro, in Rust or in `kernscope.h`, to the channel.

use std::ffi::{CStr, c_char, c_int};
use std::io::Write;
use std::ptr::null;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use kernscope_analysis::render::text::{self, ColorMode};
use kernscope_core::layout::*;
use kernscope_core::registry::parse_site_description;
use kernscope_core::{
    ErrorAggregator, ErrorCode, ErrorCount, Launch, LaunchErrors, Origin, SiteKind, SiteTable,
};

use crate::host::process::ProcessState;
use crate::host::root::{ROOT, Root};
use crate::host::threads::{Counter, get_local_state};

/// The limit on distinct errors that are printed immediately, so that the program's output stays readable. The report
/// at exit has all of them.
const MAX_PRINTED_ERRORS: usize = 50;

unsafe extern "C" {
    fn ks_threads_report(
        root: &Root,
        thread: u32,
        text: *const c_char,
        function: *const c_char,
        shape: u32,
        key: u64,
        payload: *const u32,
        counter: &mut *const Counter,
    ) -> c_int;
}

/// Returns the part of `key` that selects a counter, and the value of a `KS_RAISE_MAX`.
#[inline]
fn split_key(shape: u32, key: u64) -> (u64, Option<u64>) {
    if shape % (1 << SHAPE_VALUES_SHIFT) == SiteKind::RaiseMax as u32 { (0, Some(key)) } else { (key, None) }
}

/// Reports one error or trace record. Returns whether the stage is selected, or whether the error is the first of its
/// kind.
///
/// # Safety
/// `text` and `function` must be C strings, and `text` must be immutable and never freed. `payload` must have `length -
/// 3` words, where `length` is encoded in `shape` and is at least 4.
pub unsafe fn report_record(
    text: *const c_char,
    function: *const c_char,
    shape: u32,
    key: u64,
    payload: *const u32,
) -> bool {
    let (code, maximum) = split_key(shape, key);
    let (thread, cached) = (get_local_state().thread.get(), get_local_state().get_cache_entry(text, code));
    let increment_cached = || {
        let counter = cached.counter.get();
        let is_cache_hit = cached.key.get() == (text, shape, code, ROOT.generation.load(SeqCst));
        if is_cache_hit {
            // SAFETY: the counter is in the channel of the cached generation, which stays allocated until this thread
            // leaves the critical section.
            let [low, high] = unsafe { &*counter };
            if low.fetch_add(1, Relaxed) == u32::MAX {
                high.fetch_add(1, Relaxed);
            }
            if let Some(value) = maximum {
                // SAFETY: the maximum is in the counter's group, and is aligned as the counter is.
                let maximum = unsafe {
                    &*counter.byte_add(4 * (MAXIMUM_SHARDS * LINE_WORDS) as usize).cast::<AtomicU64>()
                };
                (maximum.load(Relaxed) < value).then(|| maximum.fetch_max(value, Relaxed));
            }
        }
        is_cache_hit
    };
    let is_counted = cached.key.get().0 == text
        && thread.is_some_and(|thread| thread.run_critical_section(increment_cached));
    // SAFETY: the caller guarantees that the pointers are valid.
    !is_counted && unsafe { report_uncached(text, function, shape, key, payload) }
}

/// # Safety
/// As for [`report_record`].
#[inline(never)]
unsafe fn report_uncached(
    text: *const c_char,
    function: *const c_char,
    shape: u32,
    key: u64,
    payload: *const u32,
) -> bool {
    let Ok(process) = ProcessState::get_or_open() else { return false };
    let (code, _) = split_key(shape, key);
    let thread = process.threads.get_or_register_thread();
    let result = thread.run_critical_section(|| {
        let (generation, mut counter) = (ROOT.generation.load(SeqCst), null());
        // SAFETY: the caller guarantees that the pointers are valid. The root's channel, which contains the counter,
        // stays allocated until this thread leaves the critical section.
        let (result, count) = unsafe {
            let result =
                ks_threads_report(&ROOT, thread.number, text, function, shape, key, payload, &mut counter);
            (result, counter.as_ref().map(|[low, _]| low.load(Relaxed)))
        };
        if count.is_some_and(|count| count > process.sample_limit) {
            let cached = get_local_state().get_cache_entry(text, code);
            cached.counter.set(counter);
            cached.key.set((text, shape, code, generation));
        }
        result != 0
    });
    if result && SiteKind::from_shape(shape).is_some_and(|(_, kind)| !kind.has_stage()) {
        let length = (shape >> HEAD_LENGTH_SHIFT & HEAD_LENGTH_MASK) + 1 - RECORD_HEADER_WORDS;
        // SAFETY: as above.
        let (text, function, payload) = unsafe {
            (
                CStr::from_ptr(text),
                CStr::from_ptr(function),
                std::slice::from_raw_parts(payload, length as usize),
            )
        };
        print_first_occurrence(process, [function, text], shape, code, thread.number, payload);
    }
    result
}

/// Prints the first occurrence of an error immediately, because the program may crash before its exit handler runs.
#[cold]
fn print_first_occurrence(
    process: &ProcessState,
    description: [&CStr; 2],
    shape: u32,
    code: u64,
    thread: u32,
    payload: &[u32],
) {
    let error_key = (description[1].as_ptr().addr(), code);
    if !process
        .printed_errors
        .lock()
        .as_mut()
        .is_some_and(|printed| printed.len() < MAX_PRINTED_ERRORS && printed.insert(error_key))
    {
        return;
    }
    let Some(site) = parse_site_description(shape, &description.map(CStr::to_string_lossy).join("\n")) else {
        return;
    };
    let head = shape & HEAD_LENGTH_MASK << HEAD_LENGTH_SHIFT | HEAD_DONE;
    let records = [&[head, payload[0], code as u32, thread], &payload[1..]].concat();
    let code =
        if site.kind == SiteKind::RaiseCode { ErrorCode::Number(code as i64) } else { ErrorCode::None };
    let errors = LaunchErrors {
        launch: Launch::default(),
        error_counts: vec![ErrorCount { site: 0, code, count: 1, records }],
    };
    let (mut aggregator, table) = (ErrorAggregator::default(), SiteTable::from(vec![site]));
    aggregator.add_errors(
        &errors,
        1,
        Origin::default(),
        &table,
        &process.reports.scope().read_settings().settings.catalog,
    );
    for error in aggregator.findings() {
        let line = format!("kernscope: {}", text::format_error_headline(error, ColorMode::PLAIN));
        std::io::stderr().write_all(format!("{}\n", line.trim_end()).as_bytes()).ok();
    }
}
