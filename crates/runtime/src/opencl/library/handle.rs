//! The handle types through which an application passes its OpenCL objects.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use crate::Error;
use crate::opencl::driver::{Api, Kind, Object};

/// An OpenCL object of the kind `K`: one of `opencl3`'s, or a [`Raw`] handle.
///
/// # Safety
/// `raw` must return null, or an object of that kind that stays alive while `self` is borrowed.
pub unsafe trait Handle<K: Kind> {
    /// The raw OpenCL handle. No reference is added.
    fn raw(&self) -> *mut c_void;
}

/// A handle from any other binding.
pub struct Raw<K>(*mut c_void, PhantomData<K>);

impl<K: Kind> Raw<K> {
    /// Wraps `handle` without retaining it.
    ///
    /// # Safety
    /// `handle` must be null, or an object of the kind `K` that outlives the result.
    pub unsafe fn new(handle: *mut c_void) -> Self {
        Self(handle, PhantomData)
    }
}

// SAFETY: the caller of `Raw::new` guarantees that the handle is valid.
unsafe impl<K: Kind> Handle<K> for Raw<K> {
    fn raw(&self) -> *mut c_void {
        self.0
    }
}

// SAFETY: it owns a reference.
unsafe impl<K: Kind> Handle<K> for Object<K> {
    fn raw(&self) -> *mut c_void {
        Object::raw(self)
    }
}

#[cfg(feature = "opencl3")]
mod from_opencl3 {
    use opencl3::memory::ClMem;

    use super::{Handle, c_void};
    use crate::opencl::driver::kind;

    macro_rules! handles {
        ($($kind:ident $(<$item:ident>)?: $type:ty;)*) => {$(
            // SAFETY: each of these types owns a reference to an object of its kind.
            unsafe impl $(<$item>)? Handle<kind::$kind> for $type {
                fn raw(&self) -> *mut c_void {
                    self.get()
                }
            }
        )*};
    }

    handles! {
        Context: opencl3::context::Context;
        Queue: opencl3::command_queue::CommandQueue;
        Kernel: opencl3::kernel::Kernel;
        Event: opencl3::event::Event;
        Buffer<T>: opencl3::memory::Buffer<T>;
    }
}

/// Calls `callback` with the object of `handle`, without retaining it.
pub(super) fn with_object<K: Kind, T, E: Into<Error>>(
    handle: &impl Handle<K>,
    callback: impl FnOnce(&Object<K>) -> Result<T, E>,
) -> Result<T, Error> {
    // SAFETY: the handle is null or alive while it is borrowed, which outlasts `callback`.
    let object: ManuallyDrop<Object<K>> =
        unsafe { Object::borrow_raw(Api::get_system_loader()?, handle.raw()) };
    callback(&object).map_err(Into::into)
}
