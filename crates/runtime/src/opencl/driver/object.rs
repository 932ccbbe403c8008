//! Reference-counted handles, and their info queries.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::null_mut;

use bytemuck::Pod;
use kernscope_core::event::{Status, Times};
use opencl_sys::*;
use parking_lot::Mutex;

use super::calls::call;
use super::{Api, LayerHandshake, Result};

/// The three functions that every kind of object has.
pub trait Kind {
    /// # Safety
    /// `raw` must be a live object of this kind.
    unsafe fn retain(api: &Api, raw: *mut c_void) -> Result<()>;
    /// # Safety
    /// `raw` must be a live object of this kind, and the caller must own a reference.
    unsafe fn release(api: &Api, raw: *mut c_void) -> Result<()>;
    /// # Safety
    /// `raw` must be a live object of this kind, and `value` must be null or valid for `capacity` bytes.
    unsafe fn get_info(
        api: &Api,
        raw: *mut c_void,
        name: u32,
        capacity: usize,
        value: *mut c_void,
        size: *mut usize,
    ) -> Result<()>;
}

macro_rules! kinds {
    ($($name:ident: $retain:ident $release:ident $info:ident;)*) => {
        /// Marker types for the kinds of OpenCL object.
        pub mod kind {
            $(#[doc = concat!("The `", stringify!($name), "` kind of OpenCL object.")] pub struct $name;)*
        }
        $(
            pub type $name = Object<kind::$name>;

            impl Kind for kind::$name {
                unsafe fn retain(api: &Api, raw: *mut c_void) -> Result<()> {
                    // SAFETY: the caller guarantees that `raw` is valid.
                    unsafe { call!(api, $retain(raw)) }
                }
                unsafe fn release(api: &Api, raw: *mut c_void) -> Result<()> {
                    // SAFETY: the caller guarantees that `raw` is valid, and owns the reference.
                    unsafe { call!(api, $release(raw)) }
                }
                #[inline]
                unsafe fn get_info(api: &Api, raw: *mut c_void, name: u32, capacity: usize, value: *mut c_void, size: *mut usize) -> Result<()> {
                    // SAFETY: the caller guarantees that `raw` is valid, and that `value` is null or valid for
                    // `capacity` bytes.
                    unsafe { call!(api, $info(raw, name, capacity, value, size)) }
                }
            }
        )*
    };
}

kinds! {
    Device: clRetainDevice clReleaseDevice clGetDeviceInfo;
    Context: clRetainContext clReleaseContext clGetContextInfo;
    Queue: clRetainCommandQueue clReleaseCommandQueue clGetCommandQueueInfo;
    Buffer: clRetainMemObject clReleaseMemObject clGetMemObjectInfo;
    Program: clRetainProgram clReleaseProgram clGetProgramInfo;
    Kernel: clRetainKernel clReleaseKernel clGetKernelInfo;
    Event: clRetainEvent clReleaseEvent clGetEventInfo;
}

/// One reference to a live object.
pub struct Object<K: Kind> {
    pub(super) api: &'static Api,
    pub(super) raw: *mut c_void,
    /// The address of the context in which this counts as an internal object of Kernscope, or 0.
    pub(super) tracking_context: usize,
    kind: PhantomData<K>,
}

// SAFETY: OpenCL's calls are thread-safe except for setting a kernel's arguments, which is `unsafe` here.
unsafe impl<K: Kind> Send for Object<K> {}
// SAFETY: as above.
unsafe impl<K: Kind> Sync for Object<K> {}

/// Reads a variable-length value. `query` takes a capacity in bytes, an output pointer and a pointer for the size.
pub(super) fn query_variable_length<T: Pod>(
    query: impl Fn(usize, *mut c_void, *mut usize) -> Result<()>,
) -> Result<Vec<T>> {
    let mut size = 0;
    query(0, null_mut(), &mut size)?;
    let mut values = vec![T::zeroed(); size.div_ceil(size_of::<T>())];
    if size > 0 {
        query(size, values.as_mut_ptr().cast(), null_mut())?;
    }
    Ok(values)
}

pub(super) fn decode_c_string(bytes: Vec<u8>) -> String {
    String::from_utf8_lossy(&bytes).trim_end_matches('\0').to_owned()
}

impl<K: Kind> Object<K> {
    /// # Safety
    /// `raw` must be a live object of this kind, and the caller transfers one reference to the result.
    #[inline]
    pub unsafe fn from_raw(api: &'static Api, raw: *mut c_void) -> Self {
        Self { api, raw, tracking_context: 0, kind: PhantomData }
    }

    /// # Safety
    /// `raw` must be null, or an object of this kind that stays alive while the result is used.
    #[inline]
    pub unsafe fn borrow_raw(api: &'static Api, raw: *mut c_void) -> ManuallyDrop<Self> {
        // SAFETY: the result never releases a reference, so it need not own one.
        ManuallyDrop::new(unsafe { Self::from_raw(api, raw) })
    }

    #[inline]
    pub fn raw(&self) -> *mut c_void {
        self.raw
    }

    /// Returns a new reference, whose calls go through `api`.
    #[inline]
    pub fn retain_with_api(&self, api: &'static Api) -> Result<Self> {
        // SAFETY: the object is alive, and the result owns the added reference.
        unsafe { K::retain(api, self.raw).map(|()| Self::from_raw(api, self.raw)) }
    }

    #[inline]
    pub fn retain(&self) -> Result<Self> {
        self.retain_with_api(self.api)
    }

    /// Transfers the reference to the caller.
    pub fn into_raw(self) -> *mut c_void {
        update_internal_count(&self, -1);
        ManuallyDrop::new(self).raw
    }

    #[inline]
    pub fn get_info<T: Pod>(&self, name: u32) -> Result<T> {
        let mut value = T::zeroed();
        // SAFETY: the object is alive, the capacity is the size of `value`, and any bit pattern is a valid `T`.
        unsafe { K::get_info(self.api, self.raw, name, size_of::<T>(), (&raw mut value).cast(), null_mut()) }
            .map(|()| value)
    }

    /// Not for `CL_PROGRAM_BINARIES`, for which the driver also reads the output buffer.
    pub fn get_info_list<T: Pod>(&self, name: u32) -> Result<Vec<T>> {
        // SAFETY: the object is alive, and `query_variable_length` passes a zeroed buffer of `capacity` bytes.
        query_variable_length(|capacity, value, size| unsafe {
            K::get_info(self.api, self.raw, name, capacity, value, size)
        })
    }

    pub fn get_info_string(&self, name: u32) -> Result<String> {
        self.get_info_list(name).map(decode_c_string)
    }

    /// Returns the object that the query `name` gives, which must be of kind `R` and be kept alive by `self`.
    fn get_related_object<R: Kind>(&self, name: u32) -> Result<Object<R>> {
        // SAFETY: this module passes only a `name` whose result is a handle of kind `R`.
        unsafe { Object::borrow_raw(self.api, self.get_info::<usize>(name)? as *mut c_void) }.retain()
    }

    /// Returns the devices that the query `name` lists.
    fn get_device_list(&self, name: u32) -> Result<Vec<Device>> {
        // SAFETY: this module passes only a `name` whose result is a list of devices, which the object keeps alive.
        self.get_info_list::<usize>(name)?
            .into_iter()
            .map(|raw| unsafe { Device::borrow_raw(self.api, raw as *mut c_void) }.retain())
            .collect()
    }
}

impl<K: Kind> Drop for Object<K> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this owns one reference to a live object.
        unsafe { K::release(self.api, self.raw) }.ok();
        update_internal_count(self, -1);
    }
}

impl Device {
    pub fn get_name(&self) -> String {
        self.get_info_string(CL_DEVICE_NAME).unwrap_or_default()
    }

    pub fn get_platform_string(&self, name: u32) -> Result<String> {
        let platform = self.get_info::<usize>(CL_DEVICE_PLATFORM)? as cl_platform_id;
        // SAFETY: the platform is the device's, and `query_variable_length` passes a buffer of `capacity` bytes.
        query_variable_length(|capacity, value, size| unsafe {
            call!(self.api, clGetPlatformInfo(platform, name, capacity, value, size))
        })
        .map(decode_c_string)
    }

    pub fn find_layer(&self) -> Option<&'static LayerHandshake> {
        self.api.find_layer(self.get_info::<usize>(CL_DEVICE_PLATFORM).ok()? as cl_platform_id)
    }
}

impl Context {
    pub fn get_devices(&self) -> Result<Vec<Device>> {
        self.get_device_list(CL_CONTEXT_DEVICES)
    }
}

impl Queue {
    pub fn get_context(&self) -> Result<Context> {
        self.get_related_object(CL_QUEUE_CONTEXT)
    }

    pub fn get_device(&self) -> Result<Device> {
        self.get_related_object(CL_QUEUE_DEVICE)
    }

    pub fn is_in_order(&self) -> Result<bool> {
        Ok(self.get_info::<u64>(CL_QUEUE_PROPERTIES)? & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0)
    }
}

impl Program {
    pub fn get_context(&self) -> Result<Context> {
        self.get_related_object(CL_PROGRAM_CONTEXT)
    }

    pub fn get_devices(&self) -> Result<Vec<Device>> {
        self.get_device_list(CL_PROGRAM_DEVICES)
    }
}

impl Kernel {
    pub fn get_program(&self) -> Result<Program> {
        self.get_related_object(CL_KERNEL_PROGRAM)
    }

    pub fn get_work_group_info<T: Pod>(&self, device: &Device, name: u32) -> Result<T> {
        let mut value = T::zeroed();
        let value_pointer = (&raw mut value).cast();
        // SAFETY: both objects are alive, the capacity is the size of `value`, and any bit pattern is a valid `T`.
        unsafe {
            call!(
                self.api,
                clGetKernelWorkGroupInfo(
                    self.raw,
                    device.raw,
                    name,
                    size_of::<T>(),
                    value_pointer,
                    null_mut()
                )
            )
        }
        .map(|()| value)
    }

    /// Returns the name or type name of argument `index`. A driver need only keep these under `-cl-kernel-arg-info`.
    pub fn get_argument_string(&self, index: u32, name: u32) -> Result<String> {
        // SAFETY: the kernel is alive, and `query_variable_length` passes a buffer of `capacity` bytes.
        query_variable_length(|capacity, value, size| unsafe {
            call!(self.api, clGetKernelArgInfo(self.raw, index, name, capacity, value, size))
        })
        .map(decode_c_string)
    }
}

impl Event {
    pub fn get_queue(&self) -> Result<Queue> {
        self.get_related_object(CL_EVENT_COMMAND_QUEUE)
    }

    #[inline]
    pub fn get_status(&self) -> Result<Status> {
        self.get_info(CL_EVENT_COMMAND_EXECUTION_STATUS).map(Status)
    }

    #[inline]
    pub fn get_times(&self) -> Result<Times> {
        let get_time = |name| {
            let mut time = 0u64;
            // SAFETY: the event is alive, and the capacity is the size of `time`.
            unsafe {
                call!(
                    self.api,
                    clGetEventProfilingInfo(self.raw, name, 8, (&raw mut time).cast(), null_mut())
                )
            }
            .map(|()| time)
        };
        Ok(Times {
            queued: get_time(CL_PROFILING_COMMAND_QUEUED)?,
            submitted: get_time(CL_PROFILING_COMMAND_SUBMIT)?,
            started: get_time(CL_PROFILING_COMMAND_START)?,
            ended: get_time(CL_PROFILING_COMMAND_END)?,
        })
    }
}

/// For each context, the number of references to it that Kernscope holds, and of objects that Kernscope created in it.
static INTERNAL_COUNTS: Mutex<BTreeMap<usize, [u32; 2]>> = Mutex::new(BTreeMap::new());

/// Returns the number of Kernscope's references to `context`, and the number of its objects in `context`.
pub fn get_internal_counts(get_context: cl_context) -> (u32, u32) {
    INTERNAL_COUNTS.lock().get(&get_context.addr()).copied().unwrap_or_default().into()
}

#[inline]
pub(super) fn update_internal_count<K: Kind>(object: &Object<K>, delta: i32) {
    if object.tracking_context != 0 {
        let mut counts_by_context = INTERNAL_COUNTS.lock();
        let counts = counts_by_context.entry(object.tracking_context).or_default();
        let count = &mut counts[usize::from(object.raw.addr() != object.tracking_context)];
        *count = count.saturating_add_signed(delta);
        if *counts == [0; 2] {
            counts_by_context.remove(&object.tracking_context);
        }
    }
}

/// Calls a function that returns a new object and takes a status pointer last. It must be used in an `unsafe` block.
macro_rules! create {
    ($api:expr, $name:ident($($argument:expr),* $(,)?)) => {{
        let mut status = opencl_sys::CL_INVALID_OPERATION;
        let raw = $api.0.$name.map_or(std::ptr::null_mut(), |function| function($($argument,)* &mut status));
        let object = (!raw.is_null()).then(|| $crate::opencl::driver::Object::from_raw($api, raw));
        $crate::opencl::driver::calls::check_status(stringify!($name), status).and_then(|()| {
            object.ok_or($crate::opencl::driver::ApiError { call: stringify!($name), status: kernscope_core::event::Status::INVALID_VALUE })
        })
    }};
}

pub(super) use create;
