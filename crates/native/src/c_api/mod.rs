//! The C interface. `include/interface.h` is generated from these modules, including their doc comments.
#![allow(non_camel_case_types, reason = "the names are C's")]
#![allow(clippy::missing_safety_doc, reason = "the header's preamble states the safety requirements")]

mod gpu;
mod host;
mod opencl;
mod protocol;
mod reports;

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use kernscope_core::{HostSite, Selection};
use kernscope_runtime::{Error, EventInfo, Scope};

use self::protocol::check_protocol;

thread_local!(static LAST_ERROR: RefCell<CString> = RefCell::default());

/// A source location in the application, as produced by `KERNSCOPE_HERE`.
#[repr(C)]
pub struct kernscope_place {
    pub function: *const c_char,
    pub file: *const c_char,
    pub line: u32,
}

/// A snapshot of an event's state.
#[repr(C)]
pub struct kernscope_event_info {
    /// The queue or stream. NULL for a user event.
    pub queue: *mut std::ffi::c_void,
    pub context: *mut std::ffi::c_void,
    /// The closest `cl_command_type`, and the API's own name for the type, or NULL.
    pub command_type: u32,
    pub command_type_name: *const c_char,
    /// The closest OpenCL status, negative for a command that failed, and the API's own name for it, or NULL.
    pub status: i32,
    pub status_name: *const c_char,
    /// The driver's reference count, or 0 if the driver has none.
    pub references: u32,
    /// The queued, submitted, started and ended timestamps, in nanoseconds. All are 0 if unavailable.
    pub times: [u64; 4],
}

impl From<EventInfo> for kernscope_event_info {
    fn from(info: EventInfo) -> Self {
        let name = |name: Option<&'static CStr>| name.map_or(std::ptr::null(), CStr::as_ptr);
        let (command_type, status) = info.get_api_codes();
        Self {
            queue: info.queue.unwrap_or(0) as *mut _,
            context: info.context as *mut _,
            command_type: info.command_type.0,
            command_type_name: name(command_type.get_name()),
            status: info.status.0,
            status_name: name(status.get_name()),
            references: info.references.unwrap_or(0),
            times: info
                .times
                .map_or([0; 4], |times| [times.queued, times.submitted, times.started, times.ended]),
        }
    }
}

fn to_c_string(text: impl ToString) -> CString {
    CString::new(text.to_string().replace('\0', " ")).unwrap_or_default()
}

/// Runs `call`. If it fails or panics, stores the message for `kernscope_last_error` and returns `None`.
fn catch_errors<T>(call: impl FnOnce() -> Result<T, Error>) -> Option<T> {
    let panic_to_error =
        |_| Err(Error::Invalid("internal error in Kernscope; the panic message is on stderr".to_owned()));
    let checked_call = || check_protocol().and_then(|()| call());
    let result = catch_unwind(AssertUnwindSafe(checked_call)).unwrap_or_else(panic_to_error);
    result.map_err(|error| LAST_ERROR.try_with(|last_error| last_error.replace(to_c_string(error)))).ok()
}

fn return_status(call: impl FnOnce() -> Result<(), Error>) -> c_int {
    catch_errors(call).map_or(-1, |()| 0)
}

fn return_boxed<T>(call: impl FnOnce() -> Result<T, Error>) -> *mut T {
    catch_errors(call).map_or(std::ptr::null_mut(), |value| Box::into_raw(Box::new(value)))
}

fn require_argument<T>(description: &str, argument: Option<T>) -> Result<T, Error> {
    argument.ok_or_else(|| Error::Invalid(format!("{description} is NULL")))
}

/// # Safety
/// `text` must be null or a C string.
unsafe fn read_c_string(text: *const c_char) -> Option<String> {
    // SAFETY: guaranteed by the caller.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// # Safety
/// `items` must be null, or point to `count` items that outlive the result.
unsafe fn borrow_slice<'a, T>(items: *const T, count: usize) -> &'a [T] {
    // SAFETY: guaranteed by the caller.
    if items.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(items, count) } }
}

/// Returns the scope of the process's host threads, which the whole C interface uses.
fn get_scope() -> Result<&'static Scope, Error> {
    kernscope_runtime::host::get_scope()
}

impl kernscope_place {
    /// # Safety
    /// `function` and `file` must each be null or a C string.
    unsafe fn register_host_site(&self, scope: &Scope) -> u32 {
        // SAFETY: guaranteed by the caller.
        let (function, file) = unsafe { (read_c_string(self.function), read_c_string(self.file)) };
        scope.recorder().intern_host_site(HostSite { function, file, line: Some(self.line), module: None })
    }
}

/// Returns the error message of this thread's last failed call. It is valid until the thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn kernscope_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last_error| last_error.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Selects what later launches trace, like `--trace` and `--item`. NULL `stages` selects no stage, and NULL `items`
/// selects all items.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernscope_select(stages: *const c_char, items: *const c_char) -> c_int {
    // SAFETY: the caller passes null or C strings.
    let (stages, items) = unsafe { (read_c_string(stages), read_c_string(items)) };
    return_status(|| {
        let selection = stages.map_or(Ok(Selection::default()), |stages| Selection::stages(&stages));
        let selection = selection
            .and_then(|selection| items.map_or(Ok(selection.clone()), |items| selection.items(&items)));
        get_scope()?.select(selection.map_err(|error| Error::Invalid(error.to_string()))?);
        Ok(())
    })
}

/// Enables or disables `KS_ASSERT` for later launches.
#[unsafe(no_mangle)]
pub extern "C" fn kernscope_set_asserts(enabled: c_int) -> c_int {
    return_status(|| get_scope().map(|scope| scope.set_asserts(enabled != 0)))
}

/// Sets the automatic checks of the OpenCL programs that are built later, like `--check`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernscope_set_checks(list: *const c_char) -> c_int {
    // SAFETY: the caller passes null or a C string.
    let list = unsafe { read_c_string(list) };
    return_status(|| {
        let checks = require_argument("the list", list)?.parse().map_err(Error::Invalid)?;
        get_scope()?.set_checks(checks);
        Ok(())
    })
}

/// Returns the value of `KS_SHOW(stage, item)` in a kernel launched now.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernscope_shows(stage: *const c_char, item: u64) -> c_int {
    // SAFETY: the caller passes null or a C string.
    let stage = unsafe { read_c_string(stage) };
    catch_errors(|| Ok(get_scope()?.shows(&require_argument("the stage", stage)?, item)))
        .unwrap_or(false)
        .into()
}

/// Returns the maximum number of records per error that a launch stores. Counts are exact regardless of this limit.
#[unsafe(no_mangle)]
pub extern "C" fn kernscope_capacity() -> u32 {
    catch_errors(|| Ok(get_scope()?.capacity())).unwrap_or(0)
}
