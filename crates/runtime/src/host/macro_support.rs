//! The functions that the Rust macros expand to.

use std::ffi::{CStr, c_int};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use arrayvec::ArrayVec;
pub use kernscope_core::SiteKind;
use kernscope_core::layout::*;

use crate::HostValue;
pub use crate::ToValue;
use crate::host::process::ProcessState;
use crate::host::report_record;
use crate::host::root::{ROOT, Root};

unsafe extern "C" {
    safe fn ks_threads_has_earlier_error(root: &'static Root) -> c_int;
}

/// Implements `KS_HAS_ERROR`, or `KS_HAS_ERROR_NOW` if `include_current_phase` is set. Outside a phase there is no
/// earlier launch, so both return the current failure flag.
pub fn has_error(include_current_phase: bool) -> bool {
    if include_current_phase || ROOT.phase.load(Relaxed) == 0 {
        ROOT.failed.load(SeqCst) != 0
    } else {
        ks_threads_has_earlier_error(&ROOT) != 0
    }
}

/// Whether `item` is within the bounds of the selected items. This is the fast path of a trace.
#[inline]
pub fn may_be_selected(item: u64) -> bool {
    (ROOT.first.load(Relaxed)..=ROOT.last.load(Relaxed)).contains(&item)
}

/// Whether `ks_assert!` evaluates its condition. Opens the channel on first use.
#[inline]
pub fn are_asserts_enabled() -> bool {
    ProcessState::get_or_open().is_ok() && ROOT.asserts.load(Relaxed) != 0
}

/// Converts `with_nul`, which must have a NUL byte only at its end, to a C string at compile time.
pub const fn to_c_str(with_nul: &'static str) -> &'static CStr {
    match CStr::from_bytes_with_nul(with_nul.as_bytes()) {
        Ok(text) => text,
        Err(_) => panic!("a macro's source text must not contain a NUL byte"),
    }
}

/// Encodes `values` and reports them for the site that `text` describes. `key` is the item or the error code. Returns
/// the result of [`report_record`].
#[inline]
pub fn report_values<const VALUE_COUNT: usize>(
    kind: SiteKind,
    text: &'static CStr,
    key: u64,
    values: [HostValue; VALUE_COUNT],
) -> bool {
    const { assert!(VALUE_COUNT <= MAX_VALUES as usize, "an instrumentation macro takes at most 12 values") };
    let mut payload = ArrayVec::<u32, { HEAD_LENGTH_MASK as usize }>::from_iter(std::iter::repeat_n(
        0,
        1 + count_extra_type_words(VALUE_COUNT),
    ));
    for (index, value) in values.iter().map(HostValue::as_value).enumerate() {
        let (word, shift) = get_type_position(index);
        payload[(word + 1).saturating_sub(RECORD_HEADER_WORDS as usize)] |= value.kind().code() << shift;
        payload.extend(value.words().iter().copied());
    }
    let length = RECORD_HEADER_WORDS - 1 + payload.len() as u32;
    let shape = kind as u32 | (VALUE_COUNT as u32) << SHAPE_VALUES_SHIFT | length << HEAD_LENGTH_SHIFT;
    // SAFETY: both strings are static C strings, and `shape` encodes the length of `payload`.
    unsafe { report_record(text.as_ptr(), c"".as_ptr(), shape, key, payload.as_ptr()) }
}
