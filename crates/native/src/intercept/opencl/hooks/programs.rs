//! Hooks that create, build and query programs.

use std::ffi::{c_char, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use kernscope_capture::{NoticeKind, ObjectKind};
use kernscope_opencl_c::decode_text;
use kernscope_runtime::opencl::driver::{Context, Device, Program, kind};
use opencl_sys::*;

use super::super::arguments::{QueryOutput, borrow_c_string, borrow_object, borrow_slice, write_output};
use super::super::layer::Layer;
use super::super::program::{BuildOutcome, BuildState, Origin, TrackedProgram};
use super::super::{binaries, explain};
use crate::intercept::common::Handle;

type NotifyCallback = Option<unsafe extern "C" fn(Handle, Handle)>;

/// The application's arguments to `clBuildProgram` or `clCompileProgram`.
struct BuildRequest {
    call_name: &'static str,
    program: Handle,
    device_count: u32,
    devices: *const Handle,
    notify: NotifyCallback,
    user_data: Handle,
}

/// Returns the devices in `requested_devices`, or `all_devices` if the list is empty. Returns `None` for an invalid
/// list, so that the driver rejects it.
///
/// # Safety
/// `requested_devices` and `count` must be the application's unmodified arguments.
unsafe fn resolve_devices(
    all_devices: Vec<Device>,
    count: u32,
    requested_devices: *const Handle,
) -> Option<Arc<[Device]>> {
    // SAFETY: the caller guarantees that the list is valid.
    match unsafe { borrow_slice(requested_devices, count) } {
        [] => (count == 0 && requested_devices.is_null()).then(|| all_devices.into()),
        requested_devices => {
            // SAFETY: the driver checks that a handle is a device before it retains it.
            requested_devices
                .iter()
                .map(|&device| unsafe { borrow_object::<kind::Device>(device) }.retain().ok())
                .collect()
        }
    }
}

/// Returns `text`, the concatenated strings of `program`, unless the driver has ended each string at its own NUL.
fn resolve_nul_bytes(program: &Program, text: Vec<u8>) -> Vec<u8> {
    let Some(nul_offset) = text.iter().position(|&byte| byte == 0) else { return text };
    match program.get_info_list::<u8>(CL_PROGRAM_SOURCE) {
        Ok(stored) if stored.get(nul_offset).is_some_and(|&byte| byte != 0) => stored,
        _ => text,
    }
}

impl Layer {
    pub(super) fn register_spirv_program(&self, handle: Handle, context: Handle) -> Handle {
        self.warn_binary_program(handle, "SPIR-V");
        self.register_program(handle, context, Origin::Opaque);
        handle
    }

    fn register_program(
        &self,
        handle: Handle,
        context: Handle,
        origin: Origin,
    ) -> Option<Arc<TrackedProgram>> {
        let tracked = (!handle.is_null()).then(|| TrackedProgram::new(origin))?;
        self.register_object(
            handle,
            self.allocate_id(ObjectKind::Program),
            0,
            &[context],
            Some(tracked.clone()),
        );
        Some(tracked)
    }

    /// Builds through `build_substitute`, or forwards the call to the driver if that returns `None`.
    ///
    /// # Safety
    /// `request` must contain the application's unmodified arguments, and `forward` must forward the call.
    unsafe fn build_or_compile(
        &self,
        request: BuildRequest,
        build_substitute: impl FnOnce(&TrackedProgram, &Context, Arc<[Device]>) -> Option<BuildOutcome>,
        forward: impl FnOnce() -> i32,
    ) -> i32 {
        // SAFETY: the handle is queried only if the layer tracks it as a program.
        let program: &Program = &*unsafe { borrow_object(request.program) };
        let resolved =
            self.get_object_state::<TrackedProgram>(request.call_name, request.program).and_then(|tracked| {
                // SAFETY: the caller guarantees that the device list is the application's.
                let devices = unsafe {
                    resolve_devices(program.get_devices().ok()?, request.device_count, request.devices)
                }?;
                Some((tracked, program.get_context().ok()?, devices))
            });
        // User data without a callback is invalid, so the call is forwarded for the driver to reject.
        let Some((tracked, context, devices)) =
            resolved.filter(|_| request.notify.is_some() || request.user_data.is_null())
        else {
            return self.check_status(request.call_name, forward(), |_| None);
        };
        if Arc::strong_count(&tracked.kernel_token) > 1 {
            return self.check_status(request.call_name, CL_INVALID_OPERATION, |_| {
                Some("the program still has kernels".to_owned())
            });
        }
        // The inputs of a linked program are stored only in its build state, so that state is kept.
        if !matches!(tracked.origin, Origin::Other) {
            tracked.set_build(BuildState::default());
        }
        let Some((status, log)) = build_substitute(&tracked, &context, devices.clone()) else {
            return self.check_status(request.call_name, forward(), |_| {
                explain::format_build_log(Some(program.get_build_log(&devices)))
            });
        };
        if let Some(notify) = request
            .notify
            .filter(|_| matches!(status, CL_SUCCESS | CL_BUILD_PROGRAM_FAILURE | CL_COMPILE_PROGRAM_FAILURE))
        {
            // SAFETY: this is the callback and user data that the application passed.
            unsafe { notify(request.program, request.user_data) };
        }
        self.check_status(request.call_name, status, |_| explain::format_build_log(log))
    }

    fn warn_binary_program(&self, handle: Handle, input_description: &str) {
        if !handle.is_null() {
            let message = format!(
                "a program was created from {input_description}, so any checks in its source cannot report; clear its cache, or build it from source"
            );
            self.record_notice(NoticeKind::BinaryProgram, message);
        }
    }
}

hooks! { |layer, name, next, forward|
    fn clCreateProgramWithSource(context: Handle, count: u32, strings: *mut *const c_char, lengths: *const usize, status: *mut i32) -> Handle {
        layer.check_object(name, context);
        let handle = layer.create_object(name, status, |status| next(context, count, strings, lengths, status), |_| None);
        if !handle.is_null() {
            let read_string = |(index, &pointer): (usize, &*const c_char)| match borrow_slice(lengths, count).get(index) {
                Some(&length) if length > 0 => std::slice::from_raw_parts(pointer.cast::<u8>(), length),
                _ => borrow_c_string(pointer),
            };
            let source = borrow_slice(strings, count).iter().enumerate().flat_map(read_string).copied().collect();
            layer.register_program(handle, context, Origin::Source(resolve_nul_bytes(&borrow_object(handle), source)));
        }
        handle
    }

    fn clCreateProgramWithBinary(context: Handle, count: u32, devices: *const Handle, lengths: *const usize, pointers: *mut *const u8,
        statuses: *mut i32, status: *mut i32) -> Handle {
        layer.check_object(name, context);
        let handle = layer.create_object(name, status, |status| next(context, count, devices, lengths, pointers, statuses, status), |_| None);
        let first_binary = borrow_slice(pointers, count).first().zip(borrow_slice(lengths, count).first()).filter(|_| !handle.is_null());
        let build_inputs = first_binary.and_then(|(&pointer, &length)| binaries::load_build_inputs(&layer.link.config.cache_directory, std::slice::from_raw_parts(pointer, length)));
        // Automatic checks need the source, which is stored only for a binary that had sites or checks.
        let build_inputs = build_inputs.filter(|inputs| !inputs.sources.is_empty() || layer.scope.read_settings().settings.checks.is_empty());
        // A binary that is known to have no sites may still call `printf`.
        if build_inputs.as_ref().is_none_or(|build_inputs| build_inputs.sources.is_empty() && layer.link.config.settings.printf) {
            layer.warn_binary_program(handle, "a binary");
        }
        let origin = build_inputs.map_or(Origin::Opaque, |inputs| Origin::Binary((!inputs.sources.is_empty()).then_some(inputs)));
        layer.register_program(handle, context, origin);
        handle
    }

    fn clCreateProgramWithIL(context: Handle, code: *const c_void, length: usize, status: *mut i32) -> Handle {
        layer.register_spirv_program(layer.create_object(name, status, |status| next(context, code, length, status), |_| None), context)
    }

    fn clCreateProgramWithBuiltInKernels(context: Handle, count: u32, devices: *const Handle, names: *const c_char, status: *mut i32) -> Handle {
        let handle = layer.create_object(name, status, |status| next(context, count, devices, names, status), |_| None);
        layer.register_program(handle, context, Origin::Other);
        handle
    }

    fn clBuildProgram(program: Handle, device_count: u32, devices: *const Handle, options: *const c_char, notify: NotifyCallback, user_data: Handle) -> i32 {
        let build_substitute = |tracked: &TrackedProgram, context: &Context, requested_devices: Arc<[Device]>| {
            if let Origin::Source(_) = tracked.origin {
                return layer.build_source(tracked, context, requested_devices, borrow_c_string(options));
            }
            let build_inputs = tracked.get_build_inputs().filter(|_| tracked.has_sites())?;
            let status = next(program, device_count, devices, options, None, null_mut());
            if status != CL_SUCCESS {
                return Some((status, Some(borrow_object::<kind::Program>(program).get_build_log(&requested_devices))));
            }
            tracked.set_build(layer.build_instrumented_substitute(build_inputs, context, requested_devices));
            Some((status, None))
        };
        layer.build_or_compile(BuildRequest { call_name: name, program, device_count, devices, notify, user_data }, build_substitute, forward)
    }

    fn clCompileProgram(program: Handle, device_count: u32, devices: *const Handle, options: *const c_char, header_count: u32,
        headers: *const Handle, header_names: *mut *const c_char, notify: NotifyCallback, user_data: Handle) -> i32 {
        let build_substitute = |tracked: &TrackedProgram, context: &Context, devices: Arc<[Device]>| {
            let (mut source, mut header_programs) = (tracked.get_source(borrow_c_string(options))?, Vec::new());
            for (&header, &header_name) in borrow_slice(headers, header_count).iter().zip(borrow_slice(header_names, header_count)) {
                let Origin::Source(header_text) = &layer.get_object_state::<TrackedProgram>(name, header)?.origin else { return None };
                let header_name = borrow_c_string(header_name).to_vec();
                source.add_header(&decode_text(&header_name), header_text);
                header_programs.push((header_name, borrow_object::<kind::Program>(header).retain().ok()?));
            }
            layer.compile_source(tracked, context, devices, borrow_c_string(options), source, &header_programs)
        };
        layer.build_or_compile(BuildRequest { call_name: name, program, device_count, devices, notify, user_data }, build_substitute, forward)
    }

    fn clLinkProgram(context: Handle, device_count: u32, devices: *const Handle, options: *const c_char, count: u32,
        units: *const Handle, notify: NotifyCallback, user_data: Handle, status: *mut i32) -> Handle {
        let tracked: Vec<_> = borrow_slice(units, count).iter().map(|&unit| layer.get_object_state::<TrackedProgram>(name, unit)).collect();
        let has_sites = tracked.iter().flatten().any(|unit| unit.has_sites());
        // The application's object for a unit with sites was never compiled, so its uninstrumented substitute is linked
        // instead.
        let substitutes: Vec<_> = tracked.iter().map(|unit| unit.as_ref()?.get_build().uninstrumented.clone()).collect();
        let uninstrumented_units: Vec<_> = borrow_slice(units, count).iter().zip(&substitutes).map(|(&unit, uninstrumented)| uninstrumented.as_ref().map_or(unit, |uninstrumented| uninstrumented.raw())).collect();
        let units = if has_sites { uninstrumented_units.as_ptr() } else { units };
        // The application's callback is deferred until the instrumented substitute is built.
        let deferred_notify = notify.filter(|_| has_sites);
        let (driver_notify, driver_user_data) = if deferred_notify.is_some() { (None, null_mut()) } else { (notify, user_data) };

        let mut call_status = CL_SUCCESS;
        let handle = next(context, device_count, devices, options, count, units, driver_notify, driver_user_data, &mut call_status);
        write_output(status, call_status);
        let linked: &Program = &borrow_object(handle);
        let requested_devices = (!handle.is_null()).then(|| resolve_devices(linked.get_devices().ok()?, device_count, devices)).flatten();
        layer.check_status(name, call_status, |_| explain::format_build_log(Some(linked.get_build_log(requested_devices.as_ref()?))));
        if let Some(program) = layer.register_program(handle, context, Origin::Other) {
            program.set_build(layer.create_linked_build(&tracked, &borrow_object(context), requested_devices.filter(|_| call_status == CL_SUCCESS), borrow_c_string(options)));
            deferred_notify.inspect(|notify| notify(handle, user_data));
        }
        handle
    }

    fn clGetProgramInfo(program: Handle, param_name: u32, capacity: usize, value: Handle, size: *mut usize) -> i32 {
        let Some(tracked) = layer.get_object_state::<TrackedProgram>(name, program) else { return layer.check_status(name, forward(), |_| None) };
        let build = tracked.get_build();
        let status = match param_name {
            CL_PROGRAM_BINARY_SIZES | CL_PROGRAM_BINARIES => {
                let uninstrumented = layer.get_uninstrumented_program(&tracked, &borrow_object(program));
                let source = uninstrumented.as_ref().map_or(program, |uninstrumented| uninstrumented.raw());
                let status = next(source, param_name, capacity, value, size);
                if status == CL_SUCCESS && param_name == CL_PROGRAM_BINARIES {
                    layer.store_inputs_for_binaries(&borrow_object(source), value.cast(), &tracked);
                }
                status
            }
            CL_PROGRAM_CONTEXT => QueryOutput::new(capacity, value, size).mark_handle_borrowed(layer, forward()),
            // Each kernel of a substitute retains the application's program. The substitute's reference count shows how
            // many of those kernels the driver would count.
            CL_PROGRAM_REFERENCE_COUNT => {
                let kernel_count = Arc::strong_count(&tracked.kernel_token) as u32 - 1;
                let substitute_reference_count = build.get_substitute().and_then(|substitute| borrow_object::<kind::Program>(substitute).get_info::<u32>(param_name).ok());
                let counted_kernel_count = substitute_reference_count.map_or(kernel_count, |count| count.saturating_sub(1));
                QueryOutput::new(capacity, value, size).update_value(forward(), |count: u32| (count + counted_kernel_count).saturating_sub(kernel_count).max(1))
            }
            CL_PROGRAM_SOURCE | CL_PROGRAM_IL | CL_PROGRAM_NUM_DEVICES | CL_PROGRAM_DEVICES => forward(),
            _ => next(build.get_query_target().unwrap_or(program), param_name, capacity, value, size),
        };
        layer.check_query(name, status, capacity, |size| next(build.get_query_target().unwrap_or(program), param_name, 0, null_mut(), size))
    }

    fn clGetProgramBuildInfo(program: Handle, device: Handle, param_name: u32, capacity: usize, value: Handle, size: *mut usize) -> i32 {
        let build = layer.get_object_state::<TrackedProgram>(name, program).map(|tracked| tracked.get_build()).unwrap_or_default();
        let query_target = build.get_query_target().unwrap_or(program);
        let status = match &build.options {
            Some(options) if param_name == CL_PROGRAM_BUILD_OPTIONS => match next(query_target, device, param_name, 0, null_mut(), &mut 0) {
                CL_SUCCESS => QueryOutput::new(capacity, value, size).write_values(&[options, &[0][..]].concat()),
                error_status => error_status,
            },
            _ => next(query_target, device, param_name, capacity, value, size),
        };
        layer.check_query(name, status, capacity, |size| next(query_target, device, param_name, 0, null_mut(), size))
    }
}
