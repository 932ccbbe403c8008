//! Hooks for the deprecated calls that launch kernels. Left out, their faults would be blamed on the next launch.

use kernscope_runtime::cuda::Handle;

use super::super::arguments::ParameterSource;
use super::super::call::{Call, SUCCESS};
use super::super::kernel::Shape;
use super::super::launch::KernelLaunch;
use super::super::stand_in::StandIn;

/// `CUDA_LAUNCH_PARAMS`.
#[repr(C)]
struct DeviceLaunch {
    function: Handle,
    shape: Shape,
    shared_bytes: u32,
    stream: Handle,
    pointers: *const *const u8,
}

impl StandIn {
    /// Earlier calls have set the block's size and the parameters. The parameters are not recorded.
    fn launch_grid(
        &'static self,
        call: Call,
        function: Handle,
        [width, height]: [u32; 2],
        stream: Handle,
        enqueue: impl FnOnce() -> i32,
    ) -> i32 {
        let [x, y, z] = self.block_sizes.lock().get(&function).copied().unwrap_or([1; 3]);
        let launch = KernelLaunch {
            function,
            shape: [width, height, 1, x, y, z],
            shared_bytes: 0,
            stream,
            parameters: ParameterSource { pointers: std::ptr::null(), extra: std::ptr::null() },
            is_programmatic: false,
        };
        // SAFETY: the launch has no pointer.
        unsafe { self.launch_kernel(call, launch, enqueue) }
    }

    /// Records each of `launches` around the one call `enqueue`.
    ///
    /// # Safety
    /// `launches` must be the program's arguments, and `enqueue` must forward the call.
    unsafe fn launch_on_devices(
        &'static self,
        call: Call,
        launches: &[DeviceLaunch],
        enqueue: &dyn Fn() -> i32,
    ) -> i32 {
        let [DeviceLaunch { function, shape, shared_bytes, stream, pointers }, ..] = *launches else {
            return enqueue();
        };
        let others = &launches[1..];
        // The driver rejects a repeated stream, whose lock could not be taken twice.
        if others.iter().any(|other| call.resolve_stream(other.stream) == call.resolve_stream(stream)) {
            return enqueue();
        }

        let parameters = ParameterSource { pointers, extra: std::ptr::null() };
        let launch =
            KernelLaunch { function, shape, shared_bytes, stream, parameters, is_programmatic: false };
        // SAFETY: guaranteed by the caller.
        unsafe { self.launch_kernel(call, launch, || self.launch_on_devices(call, others, enqueue)) }
    }
}

hooks! { |stand_in, call, forward|
    fn cuFuncSetBlockShape(function: Handle, x: u32, y: u32, z: u32) {
        let status = forward();
        if status == SUCCESS {
            stand_in.block_sizes.lock().insert(function, [x, y, z]);
        }
        stand_in.check_status(call, status, |_| None)
    }

    fn cuLaunch(function: Handle) { stand_in.launch_grid(call, function, [1, 1], 0, forward) }
    fn cuLaunchGrid(function: Handle, width: u32, height: u32) { stand_in.launch_grid(call, function, [width, height], 0, forward) }
    fn cuLaunchGridAsync(function: Handle, width: u32, height: u32, stream: Handle) {
        stand_in.launch_grid(call, function, [width, height], stream, forward)
    }

    fn cuLaunchCooperativeKernelMultiDevice(launches: *const DeviceLaunch, count: u32, flags: u32) {
        if launches.is_null() {
            return stand_in.check_status(call, forward(), |_| None);
        }
        stand_in.launch_on_devices(call, std::slice::from_raw_parts(launches, count as usize), &forward)
    }
}
