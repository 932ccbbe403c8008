//! The C interface for reading and raising errors, common to all back ends.

use std::ffi::{CString, c_char, c_int};
use std::io::Write;

use kernscope_core::{Scalar, Severity};
use kernscope_runtime::{Error, ErrorRecord, Errors, Reports, ResultQueue, ToValue};
use parking_lot::Mutex;

use super::{
    borrow_slice, catch_errors, kernscope_place, read_c_string, require_argument, return_status, to_c_string,
};

pub(super) enum ChannelBackend {
    Host,
    OpenCl(kernscope_runtime::opencl::library::Queue),
    Gpu(kernscope_runtime::cuda::Gpu),
}

#[derive(Default)]
struct CollectedErrors {
    errors: Errors,
    /// Owns the strings that returned records point to.
    strings: rustc_hash::FxHashSet<CString>,
}

/// The errors of an OpenCL queue, a GPU or the host threads. They are retained until `kernscope_clear`.
pub struct kernscope_channel {
    pub(super) backend: ChannelBackend,
    collected: Mutex<CollectedErrors>,
}

/// One value of a record.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kernscope_value {
    /// The value's expression, as written in the kernel.
    pub name: *const c_char,
    /// The whole value, formatted as in reports.
    pub text: *const c_char,
    /// A scalar, or a vector's first lane, converted to both types. An unsigned value keeps its bits in `integer`.
    pub integer: i64,
    pub real: f64,
}

/// One occurrence of an error. Its strings are valid until `kernscope_clear`.
#[repr(C)]
pub struct kernscope_record {
    /// For a check or an assert, the condition.
    pub name: *const c_char,
    pub file: *const c_char,
    pub line: u32,
    pub is_warning: c_int,
    /// The code passed to `KS_RAISE_CODE`, or the catalog's code, or 0.
    pub code: i64,
    /// The exact number of occurrences of this error, including those with no stored record.
    pub count: u64,
    /// `kernel` is NULL and `launch` is 0 if the launch is unknown.
    pub kernel: *const c_char,
    pub launch: u64,
    pub work_item: [u64; 3],
    pub value_count: u32,
    pub values: [kernscope_value; 12],
}

impl kernscope_channel {
    pub(super) fn new(backend: ChannelBackend) -> Self {
        Self { backend, collected: Mutex::default() }
    }

    fn get_reports(&self) -> Result<&Reports, Error> {
        match &self.backend {
            // Not cached, because a forked child has separate reports.
            ChannelBackend::Host => kernscope_runtime::host::get_error_reports(),
            ChannelBackend::OpenCl(queue) => Ok(queue),
            ChannelBackend::Gpu(gpu) => Ok(gpu),
        }
    }

    /// Collects all available errors, even if the device has failed.
    fn collect_errors(&self) -> Result<(), Error> {
        let readback_result = self.get_reports()?.collect_with(|_| ());
        self.collected
            .lock()
            .errors
            .merge(self.get_reports()?.with_result_queue(ResultQueue::take_all).errors);
        readback_result
    }
}

fn with_collected_errors<T: Default>(
    channel: Option<&kernscope_channel>,
    callback: impl FnOnce(&mut CollectedErrors) -> T,
) -> T {
    catch_errors(|| Ok(callback(&mut require_argument("the channel", channel)?.collected.lock())))
        .unwrap_or_default()
}

/// Waits for all launches so far, and adds their errors to `channel`. If the device has failed, this call fails, but
/// still adds the errors reported before the failure.
#[unsafe(no_mangle)]
pub extern "C" fn kernscope_wait(channel: Option<&kernscope_channel>) -> c_int {
    return_status(|| {
        require_argument("the channel", channel)
            .and_then(|channel| channel.get_reports()?.synchronize(None).and(channel.collect_errors()))
    })
}

/// Like `kernscope_wait`, but only for completed launches. On a GPU it collects nothing while a `KS_LAUNCH` launch is
/// running, and waits for other launches if anything was reported.
#[unsafe(no_mangle)]
pub extern "C" fn kernscope_poll(channel: Option<&kernscope_channel>) -> c_int {
    return_status(|| require_argument("the channel", channel)?.collect_errors())
}

/// Returns whether `channel` has an error that is not a warning, or errors may have been missed. Also true if `channel`
/// is NULL.
#[unsafe(no_mangle)]
pub extern "C" fn kernscope_any(channel: Option<&kernscope_channel>) -> c_int {
    (channel.is_none() || with_collected_errors(channel, |collected| collected.errors.is_failure())).into()
}

/// Returns the exact number of errors and warnings, including those with no stored record.
#[unsafe(no_mangle)]
pub extern "C" fn kernscope_count(channel: Option<&kernscope_channel>) -> u64 {
    with_collected_errors(channel, |collected| collected.errors.count())
}

/// Returns the largest value that `KS_RAISE_MAX` was given for the error `name`, sampled or not, or 0 if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernscope_get_maximum(
    channel: Option<&kernscope_channel>,
    name: *const c_char,
) -> u64 {
    // SAFETY: the caller passes a C string or NULL.
    let name = unsafe { read_c_string(name) }.unwrap_or_default();
    with_collected_errors(channel, |collected| collected.errors.get_maximum(&name).unwrap_or(0))
}

/// Returns the number of stored records.
#[unsafe(no_mangle)]
pub extern "C" fn kernscope_records(channel: Option<&kernscope_channel>) -> usize {
    with_collected_errors(channel, |collected| {
        collected.errors.kinds().iter().map(|kind| kind.samples.len()).sum()
    })
}

fn to_c_record(
    record: ErrorRecord,
    mut intern_string: impl FnMut(&str) -> *const c_char,
) -> kernscope_record {
    let empty_value =
        kernscope_value { name: std::ptr::null(), text: std::ptr::null(), integer: 0, real: 0.0 };
    let mut values = [empty_value; _];
    for (slot, (name, value)) in values.iter_mut().zip(record.values()) {
        let (integer, real) = match value.lanes().next() {
            Some(Scalar::Pointer(address)) => (Some(address.into()), None),
            first_lane => (first_lane.and_then(Scalar::integer), first_lane.and_then(Scalar::float)),
        };
        *slot = kernscope_value {
            name: intern_string(name),
            text: intern_string(&value.to_string()),
            integer: integer.map_or(real.unwrap_or(0.0) as i64, |integer| integer as i64),
            real: real.unwrap_or(integer.unwrap_or(0) as f64),
        };
    }
    kernscope_record {
        name: intern_string(record.name()),
        file: intern_string(&record.kind.site.file),
        line: record.kind.site.line,
        is_warning: (record.severity() == Severity::Warning).into(),
        code: record.kind.described.code.unwrap_or(record.sample.code()),
        count: record.kind.count,
        kernel: record.kind.kernel.as_deref().map_or(std::ptr::null(), intern_string),
        launch: record.launch().unwrap_or(0),
        work_item: record.work_item(),
        value_count: record.values().count() as u32,
        values,
    }
}

/// Writes the record at `index` to `record`. Records are ordered by error kind, then launch, then work item.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernscope_get_record(
    channel: Option<&kernscope_channel>,
    index: usize,
    record: *mut kernscope_record,
) -> c_int {
    return_status(|| {
        let (CollectedErrors { errors, strings }, destination) = (
            &mut *require_argument("the channel", channel)?.collected.lock(),
            require_argument("the record", std::ptr::NonNull::new(record))?,
        );
        let error_record = errors
            .record(index)
            .ok_or_else(|| Error::Invalid(format!("there is no record at index {index}")))?;
        let intern_string = |text: &str| {
            let text = to_c_string(text);
            // Moving a `CString` into or within the set does not move its heap buffer.
            strings
                .get(&text)
                .map(|interned| interned.as_ptr())
                .unwrap_or_else(|| (text.as_ptr(), strings.insert(text)).0)
        };
        // SAFETY: the caller guarantees that `record` is valid for writes.
        unsafe { destination.write(to_c_record(error_record, intern_string)) };
        Ok(())
    })
}

/// Prints the errors on stderr, as `kernscope report` would.
#[unsafe(no_mangle)]
pub extern "C" fn kernscope_print(channel: Option<&kernscope_channel>) {
    with_collected_errors(channel, |collected| drop(writeln!(std::io::stderr(), "{}", collected.errors)));
}

/// Marks the errors called `name` in `channel` as handled: the report lists them, and they do not fail `kernscope run`.
/// Call it before `kernscope_clear`. Returns how many were not marked before.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernscope_mark_handled(
    channel: Option<&kernscope_channel>,
    name: *const c_char,
) -> u64 {
    // SAFETY: the caller passes a C string or NULL.
    let name = unsafe { read_c_string(name) };
    let mark_errors = || {
        let channel = require_argument("the channel", channel)?;
        Ok(channel
            .get_reports()?
            .mark_handled(&channel.collected.lock().errors, &require_argument("the name", name)?))
    };
    catch_errors(mark_errors).unwrap_or_default()
}

/// Discards the errors in `channel`, and resets `KS_HAS_ERROR` to false.
#[unsafe(no_mangle)]
pub extern "C" fn kernscope_clear(channel: Option<&kernscope_channel>) -> c_int {
    with_collected_errors(channel, |collected| *collected = CollectedErrors::default());
    return_status(|| require_argument("the channel", channel)?.get_reports()?.backend.set_failed(false))
}

/// Reports an error from host code, with up to 12 named values. Later launches see it in `KS_HAS_ERROR`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernscope_raise(
    channel: Option<&kernscope_channel>,
    name: *const c_char,
    value_count: usize,
    names: *const *const c_char,
    values: *const i64,
    location: kernscope_place,
) -> c_int {
    // SAFETY: the caller passes C strings, and arrays of `value_count` elements.
    let (name, file, names, values) = unsafe {
        let names =
            borrow_slice(names, value_count).iter().map(|&name| read_c_string(name).unwrap_or_default());
        (
            read_c_string(name),
            read_c_string(location.file),
            Vec::from_iter(names),
            borrow_slice(values, value_count),
        )
    };
    return_status(|| {
        let values: Vec<_> =
            names.iter().map(String::as_str).zip(values.iter().map(ToValue::to_value)).collect();
        require_argument("the channel", channel)?.get_reports()?.raise_at(
            &require_argument("the name", name)?,
            &values,
            &file.unwrap_or_default(),
            location.line,
        )
    })
}
