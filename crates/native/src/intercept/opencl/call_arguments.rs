//! The arguments of the call in progress, for a failure that has no explanation of its own.

use std::cell::Cell;
use std::ptr::NonNull;

use kernscope_capture::{ObjectId, ObjectKind};
use kernscope_runtime::opencl::driver::kind;
use opencl_sys::*;

use super::arguments::borrow_object;
use crate::intercept::common::{Handle, Tracker};

#[derive(Clone, Copy)]
pub enum Value {
    Integer(i128),
    Pointer(usize),
}

pub trait ToValue: Copy {
    fn to_value(self) -> Value;
}

macro_rules! impl_for_integers {
    ($($type:ty),*) => {$(
        impl ToValue for $type {
            fn to_value(self) -> Value {
                Value::Integer(self as i128)
            }
        }
    )*};
}

impl_for_integers!(i32, u32, u64, usize);

impl<T> ToValue for *const T {
    fn to_value(self) -> Value {
        Value::Pointer(self.addr())
    }
}

impl<T> ToValue for *mut T {
    fn to_value(self) -> Value {
        Value::Pointer(self.addr())
    }
}

/// A callback.
impl<T: Copy> ToValue for Option<T> {
    fn to_value(self) -> Value {
        Value::Pointer(self.is_some().into())
    }
}

type ListArguments<'a> = dyn Fn() -> Vec<(&'static str, Value)> + 'a;

thread_local!(static CURRENT_CALL: Cell<Option<NonNull<ListArguments<'static>>>> = const { Cell::new(None) });

/// Runs `hook`, during which `list_arguments` gives the name and the value of each argument of its call.
#[inline(always)]
pub fn with_arguments<T>(list_arguments: &ListArguments, hook: impl FnOnce() -> T) -> T {
    struct Restore<'a, V: Copy>(&'a Cell<V>, V);

    impl<V: Copy> Drop for Restore<'_, V> {
        fn drop(&mut self) {
            self.0.set(self.1);
        }
    }

    // SAFETY: only the lifetime changes, and the pointer is removed before this function returns or unwinds.
    let pointer =
        unsafe { std::mem::transmute::<&ListArguments, NonNull<ListArguments<'static>>>(list_arguments) };
    CURRENT_CALL.with(|current| {
        let _restore = Restore(current, current.replace(Some(pointer)));
        hook()
    })
}

/// Returns "buffer 3 of context 1", or `None` if `handle` is no tracked object.
pub fn describe_object(tracker: &Tracker, handle: Handle) -> Option<String> {
    let info = tracker.objects.lock().find_object(handle)?;
    let ObjectId { kind, number } = info.id;
    if info.reference_count == 0 {
        return Some(format!("{kind} {number}, which was released"));
    }

    // SAFETY: the application holds a reference to `handle`, and it is of this kind.
    let context = unsafe {
        match kind {
            ObjectKind::Event => {
                borrow_object::<kind::Event>(handle).get_info::<usize>(CL_EVENT_CONTEXT).ok()
            }
            ObjectKind::Queue => borrow_object::<kind::Queue>(handle).get_info(CL_QUEUE_CONTEXT).ok(),
            ObjectKind::Kernel => borrow_object::<kind::Kernel>(handle).get_info(CL_KERNEL_CONTEXT).ok(),
            ObjectKind::Program => borrow_object::<kind::Program>(handle).get_info(CL_PROGRAM_CONTEXT).ok(),
            ObjectKind::Buffer | ObjectKind::Image | ObjectKind::Pipe => {
                borrow_object::<kind::Buffer>(handle).get_info(CL_MEM_CONTEXT).ok()
            }
            _ => None,
        }
    };
    let context = context.and_then(|context| tracker.objects.lock().find_object(context as Handle));
    Some(format!(
        "{kind} {number}{}",
        context.map(|context| format!(" of context {}", context.id.number)).unwrap_or_default()
    ))
}

pub fn describe_pointer(tracker: &Tracker, pointer: Handle) -> String {
    describe_object(tracker, pointer)
        .unwrap_or_else(|| if pointer.is_null() { "null" } else { "not null" }.to_owned())
}

/// Formats the inputs of the current call, as in "queue: queue 1 of context 1; size: 0".
pub fn describe_current_arguments(tracker: &Tracker) -> Option<String> {
    // SAFETY: `with_arguments` keeps the closure alive while the pointer is set.
    let arguments = unsafe { CURRENT_CALL.get()?.as_ref() }();
    let describe_argument = |(name, value): (&str, Value)| match value {
        Value::Pointer(_) if name == "status" => None,
        Value::Pointer(address) => Some(format!("{name}: {}", describe_pointer(tracker, address as Handle))),
        Value::Integer(bits) if ["flags", "param_name", "device_type"].contains(&name) => {
            Some(format!("{name}: {bits:#x}"))
        }
        Value::Integer(number) => Some(format!("{name}: {number}")),
    };
    Some(Vec::from_iter(arguments.into_iter().filter_map(describe_argument)).join("; "))
}
