//! Hooks for extension functions, which applications look up by name and which are not in the dispatch table.

use std::ffi::{c_char, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use kernscope_capture::NoticeKind;
use kernscope_core::event::CommandType;
use kernscope_runtime::opencl::driver::{LAYER_HANDSHAKE, LayerHandshake};
use opencl_sys::cl_event;
use parking_lot::Mutex;

use super::super::arguments::{borrow_c_string, borrow_slice};
use super::super::call::Call;
use super::super::dispatch::get_next_dispatch;
use super::super::kernel::TrackedKernel;
use super::super::kernel_arguments::ArgumentValue;
use super::super::launch::announce_launch;
use super::super::layer::Layer;
use super::super::transfer::Transfer;
use crate::intercept::common::Handle;

static HANDSHAKE: LayerHandshake = LayerHandshake { get_next_api: get_next_dispatch, announce_launch };
/// Maps each command buffer to the queue that it was created for.
static COMMAND_BUFFERS: Mutex<std::collections::BTreeMap<usize, usize>> =
    Mutex::new(std::collections::BTreeMap::new());

/// Each platform has its own implementation of an extension function, so each hook is instantiated this many times.
const MAX_PLATFORMS: usize = 4;

/// Like `hooks!`, but defines `find_hook`, which returns the hook that wraps the driver's `function`, if `name` has
/// one.
macro_rules! extensions {
    (|$layer:ident, $call:ident, $next:ident| $(fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty $body:block)*) => {
        fn find_hook(name: &[u8], function: Handle) -> Option<Handle> {$(
            if name == stringify!($name).as_bytes() {
                type Function = unsafe extern "C" fn($($type),*) -> $result;
                static DRIVERS: [AtomicUsize; MAX_PLATFORMS] = [const { AtomicUsize::new(0) }; MAX_PLATFORMS];
                unsafe extern "C" fn hook<const PLATFORM: usize>($($argument: $type),*) -> $result {
                    // SAFETY: the driver returned the address for this name. For the body, see `hooks!`.
                    unsafe {
                        let ($call, $next) = (stringify!($name), std::mem::transmute::<usize, Function>(DRIVERS[PLATFORM].load(Relaxed)));
                        let Some($layer) = Layer::current() else { return $next($($argument),*) };
                        run_hook!($layer, $call, ($($argument),*), $body)
                    }
                }
                let try_assign_slot = |slot: &AtomicUsize| slot.compare_exchange(0, function.addr(), Relaxed, Relaxed).map_or_else(|current| current == function.addr(), |_| true);
                let hooks: [Function; MAX_PLATFORMS] = [hook::<0>, hook::<1>, hook::<2>, hook::<3>];
                return DRIVERS.iter().position(try_assign_slot).map(|platform| hooks[platform] as Handle);
            }
        )* None }
    };
}

type Events = *const cl_event;

extensions! { |layer, name, next|
    fn clCreateCommandQueueWithPropertiesKHR(context: Handle, device: Handle, properties: *const u64, status: *mut i32) -> Handle {
        layer.create_queue_with_properties(name, device, properties, status, |properties, status| next(context, device, properties, status))
    }

    fn clCreateProgramWithILKHR(context: Handle, code: *const c_void, length: usize, status: *mut i32) -> Handle {
        layer.register_spirv_program(layer.create_object(name, status, |status| next(context, code, length, status), |_| None), context)
    }

    fn clCreateCommandBufferKHR(count: u32, queues: *const Handle, properties: *const u64, status: *mut i32) -> Handle {
        let handle = layer.create_object(name, status, |status| next(count, queues, properties, status), |_| None);
        COMMAND_BUFFERS.lock().extend(borrow_slice(queues, count).first().map(|queue| (handle.addr(), queue.addr())));
        handle
    }

    fn clCommandNDRangeKernelKHR(buffer: Handle, queue: Handle, properties: Handle, kernel: Handle, dimensions: u32, offset: Handle,
        global: Handle, local: Handle, count: u32, sync_point_wait_list: Handle, sync_point: Handle, mutable_handle: Handle) -> i32 {
        let record = || next(buffer, queue, properties, kernel, dimensions, offset, global, local, count, sync_point_wait_list, sync_point, mutable_handle);
        let tracked = layer.get_object_state::<TrackedKernel>(name, kernel);
        if let Some(tracked) = tracked.as_ref().filter(|_| layer.has_snapshots()) {
            layer.mark_arguments_initialized(tracked);
            if layer.is_snapshot_selected(&tracked.name) {
                layer.report_missing_snapshot(&tracked.name, "launches from a command buffer are not recorded");
            }
        }
        let tracked = tracked.filter(|tracked| tracked.instrumentation.is_some());
        let Some(tracked) = tracked else { return layer.check_status(name, record(), |_| None) };
        let message = format!("kernel `{}` runs unchecked from a command buffer, which fixes its arguments in advance", tracked.name);
        layer.record_notice(NoticeKind::Uninstrumented, message);
        layer.check_status(name, tracked.run_unbound(kernel, record), |_| None)
    }

    fn clEnqueueCommandBufferKHR(count: u32, queues: *const Handle, buffer: Handle, wait_count: u32, wait_list: Events, event: *mut cl_event) -> i32 {
        layer.shadows.record_unseen_write();
        let get_default_queue = || COMMAND_BUFFERS.lock().get(&buffer.addr()).map(|&queue| queue as Handle);
        let queue = borrow_slice(queues, count).first().copied().or_else(get_default_queue).unwrap_or_default();
        let call = Call { name, kind: CommandType::COMMAND_BUFFER_KHR, queue, wait_count, wait_list, event };
        let waits = layer.extend_wait_list(queue, wait_count, wait_list);
        let (wait_count, wait_list) = waits.as_raw();
        layer.enqueue_command(call, Transfer::default(), |event| next(count, queues, buffer, wait_count, wait_list, event))
    }

    fn clEnqueueMemcpyINTEL(queue: Handle, blocking: u32, destination: Handle, source: *const c_void, size: usize, wait_count: u32, wait_list: Events,
        event: *mut cl_event) -> i32 {
        let call = Call { name, kind: CommandType::MEMCPY_INTEL, queue, wait_count, wait_list, event };
        let waits = layer.extend_wait_list(queue, wait_count, wait_list).append(layer.record_pointer_write(queue, destination, size));
        let (wait_count, wait_list) = waits.as_raw();
        layer.enqueue_command(call, Transfer::from_size(size).with_blocking(blocking), |event| next(queue, blocking, destination, source, size, wait_count, wait_list, event))
    }

    fn clEnqueueMemFillINTEL(queue: Handle, destination: Handle, pattern: *const c_void, pattern_size: usize, size: usize, wait_count: u32,
        wait_list: Events, event: *mut cl_event) -> i32 {
        let call = Call { name, kind: CommandType::MEMFILL_INTEL, queue, wait_count, wait_list, event };
        let waits = layer.extend_wait_list(queue, wait_count, wait_list).append(layer.record_pointer_write(queue, destination, size));
        let (wait_count, wait_list) = waits.as_raw();
        layer.enqueue_command(call, Transfer::from_size(size), |event| next(queue, destination, pattern, pattern_size, size, wait_count, wait_list, event))
    }

    fn clSetKernelArgMemPointerINTEL(kernel: Handle, index: u32, value: *const c_void) -> i32 {
        layer.set_argument(name, kernel, index, size_of::<Handle>(), || ArgumentValue::Pointer(value.addr() as u64), || next(kernel, index, value))
    }
}

impl Layer {
    fn get_extension_function(&self, name: &[u8], get_address: impl FnOnce() -> Handle) -> Handle {
        if name == LAYER_HANDSHAKE.to_bytes() {
            return (&raw const HANDSHAKE).cast_mut().cast();
        }
        let function = get_address();
        (!function.is_null()).then(|| find_hook(name, function)).flatten().unwrap_or_else(|| {
            let creates_objects =
                [&b"clCreate"[..], b"clEnqueue", b"clImport"].iter().any(|prefix| name.starts_with(prefix));
            self.objects.lock().has_untracked_objects |= creates_objects && !function.is_null();
            if name.starts_with(b"clEnqueue") && !function.is_null() {
                self.misuse.allow_unknown_commands();
            }
            function
        })
    }
}

hooks! { |layer, call, next, forward|
    fn clGetExtensionFunctionAddress(name: *const c_char) -> Handle {
        layer.get_extension_function(borrow_c_string(name), forward)
    }

    fn clGetExtensionFunctionAddressForPlatform(platform: Handle, name: *const c_char) -> Handle {
        layer.get_extension_function(borrow_c_string(name), forward)
    }
}
