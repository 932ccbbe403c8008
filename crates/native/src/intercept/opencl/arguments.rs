//! Reads and writes the program's arguments.

use std::ffi::{CStr, c_char, c_void};
use std::mem::ManuallyDrop;

use bytemuck::Pod;
use kernscope_runtime::opencl::driver::{Kind, Object};
use opencl_sys::{CL_INVALID_VALUE, CL_SUCCESS};

use super::dispatch::get_next_dispatch;
use crate::intercept::common::{Handle, Tracker};

/// Writes `value` to an optional output pointer.
///
/// # Safety
/// `destination` must be null or valid for writes.
#[inline]
pub unsafe fn write_output<T: Copy>(destination: *mut T, value: T) {
    // SAFETY: guaranteed by the caller.
    if let Some(destination) = unsafe { destination.as_mut() } {
        *destination = value;
    }
}

/// # Safety
/// `pointer` must be null, or point to `count` values that outlive the result.
#[inline]
pub unsafe fn borrow_slice<'a, T>(pointer: *const T, count: u32) -> &'a [T] {
    // SAFETY: guaranteed by the caller.
    if pointer.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(pointer, count as usize) } }
}

/// # Safety
/// `pointer` must be null, or a C string that outlives the result.
pub unsafe fn borrow_c_string<'a>(pointer: *const c_char) -> &'a [u8] {
    // SAFETY: guaranteed by the caller.
    if pointer.is_null() { &[] } else { unsafe { CStr::from_ptr(pointer) }.to_bytes() }
}

/// # Safety
/// As for [`Object::borrow_raw`].
pub unsafe fn borrow_object<K: Kind>(handle: Handle) -> ManuallyDrop<Object<K>> {
    // SAFETY: guaranteed by the caller.
    unsafe { Object::borrow_raw(get_next_dispatch(), handle) }
}

/// Reads the result of a `clGet*Info` `query`, which takes a capacity, an output pointer and a pointer for the size.
pub fn query_bytes(query: impl Fn(usize, *mut c_void, *mut usize) -> i32) -> Option<Vec<u8>> {
    let mut size = 0;
    (query(0, std::ptr::null_mut(), &mut size) == CL_SUCCESS).then_some(())?;
    let mut bytes = vec![0; size];
    (size == 0 || query(size, bytes.as_mut_ptr().cast(), std::ptr::null_mut()) == CL_SUCCESS).then_some(bytes)
}

/// Returns the size that the query `param_name` gives for `image`.
///
/// # Safety
/// `image` must be a live memory object.
pub unsafe fn query_image_size(image: Handle, param_name: u32) -> Option<usize> {
    let mut size = 0usize;
    let query = get_next_dispatch().0.clGetImageInfo?;
    // SAFETY: the caller guarantees that `image` is live, and the capacity is the size of `size`.
    let status =
        unsafe { query(image, param_name, size_of::<usize>(), (&raw mut size).cast(), std::ptr::null_mut()) };
    (status == CL_SUCCESS).then_some(size)
}

/// The output parameters of a `clGet*Info` query.
pub struct QueryOutput {
    capacity: usize,
    value: *mut c_void,
    size: *mut usize,
}

impl QueryOutput {
    /// # Safety
    /// `value` must be null or point to `capacity` bytes, and `size` must be null or valid for writes.
    pub unsafe fn new(capacity: usize, value: *mut c_void, size: *mut usize) -> Self {
        Self { capacity, value, size }
    }

    /// Writes `values` as the query's result, and returns the status that a driver would.
    pub fn write_values<T: Pod>(self, values: &[T]) -> i32 {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        if !self.value.is_null() && self.capacity < bytes.len() {
            return CL_INVALID_VALUE;
        }
        // SAFETY: the caller of `new` guarantees `capacity` bytes, which was checked to be sufficient.
        unsafe {
            if !self.value.is_null() {
                self.value.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            }
            write_output(self.size, bytes.len());
        }
        CL_SUCCESS
    }

    /// Reads the result that the driver has written.
    #[inline]
    pub fn read_value<T: Pod>(&self, status: i32) -> Option<T> {
        let is_written = status == CL_SUCCESS && !self.value.is_null() && self.capacity >= size_of::<T>();
        // SAFETY: the caller of `new` guarantees `capacity` bytes, which was checked to be sufficient.
        is_written.then(|| unsafe { self.value.cast::<T>().read_unaligned() })
    }

    /// Replaces the driver's result with `update` of it, and returns `status`.
    pub fn update_value<T: Pod>(&self, status: i32, update: impl FnOnce(T) -> T) -> i32 {
        if let Some(driver_value) = self.read_value(status) {
            // SAFETY: `read_value` has checked the capacity.
            unsafe { self.value.cast::<T>().write_unaligned(update(driver_value)) };
        }
        status
    }

    /// Marks the handle in the driver's result as valid for the application to use, and returns `status`.
    pub fn mark_handle_borrowed(&self, tracker: &Tracker, status: i32) -> i32 {
        self.read_value::<usize>(status).inspect(|&handle| tracker.mark_borrowed(handle as Handle));
        status
    }
}
