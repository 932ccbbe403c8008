//! What the layer remembers of each kernel object, so that findings can name it and its arguments.

use std::sync::Arc;

use kernscope_capture::CaptureEntry;
use kernscope_opencl_c::Source;
use kernscope_runtime::opencl::driver::Program;
use opencl_sys::CL_PROGRAM_BUILD_OPTIONS;

use super::arguments::{borrow_object, query_bytes};
use super::dispatch::get_next_dispatch;
use super::kernel::TrackedKernel;
use super::layer::Layer;
use super::program::{Origin, TrackedProgram};
use super::signatures::{KernelSignature, ProgramSignatures};
use crate::intercept::common::Handle;

fn query_build_options(program: &Program) -> Option<Vec<u8>> {
    let query = get_next_dispatch().0.clGetProgramBuildInfo?;
    let query_device = |device: Handle| {
        // SAFETY: both objects are alive, and `query_bytes` passes a buffer of `capacity` bytes.
        query_bytes(|capacity, value, size| unsafe {
            query(program.raw(), device, CL_PROGRAM_BUILD_OPTIONS, capacity, value, size)
        })
    };
    // A device that the program was not built for has no options.
    let devices = program.get_devices().ok()?;
    let mut options = devices.iter().filter_map(|device| query_device(device.raw())).max_by_key(Vec::len)?;
    options.retain(|&byte| byte != 0);
    Some(options)
}

fn list_set_arguments(kernel: &TrackedKernel) -> Vec<u32> {
    (0..).zip(&kernel.arguments.lock().values).filter_map(|(index, value)| value.and(Some(index))).collect()
}

impl Layer {
    /// # Safety
    /// `handle` must be a live program.
    pub(super) unsafe fn get_program_signatures(&self, handle: Handle) -> Option<Arc<ProgramSignatures>> {
        let info = self.objects.lock().find_object(handle);
        let program = info?.downcast_state::<TrackedProgram>()?;
        let build = program.get_build();
        let read_source = || {
            let Origin::Source(text) = &program.origin else { return None };
            // SAFETY: guaranteed by the caller.
            let options =
                build.options.clone().or_else(|| query_build_options(&*unsafe { borrow_object(handle) }))?;
            Some(vec![Source::new("", text, options)])
        };
        Some(self.signatures.get_or_insert(build.clone(), || {
            let sources = program.get_build_inputs().map(|inputs| inputs.sources).or_else(read_source);
            (sources.unwrap_or_default(), self.scope.read_settings().settings.clone())
        }))
    }

    /// Registers a kernel that the layer has just begun to track.
    pub(super) fn register_kernel(&self, handle: Handle, program: Option<Arc<ProgramSignatures>>) {
        let Some(info) = self.objects.lock().find_object(handle) else { return };
        let object = info.id;
        let Some(kernel) = info.downcast_state::<TrackedKernel>() else { return };
        self.record_entry(CaptureEntry::ObjectName { object, name: kernel.name_id });
        let signature = KernelSignature {
            name: kernel.name.clone(),
            argument_count: kernel.get_argument_count(),
            program,
        };
        self.misuse.add_kernel(handle, Arc::new(signature));
    }

    /// For the program's last release of `kernel`.
    pub(super) fn unregister_kernel(&self, handle: Handle, kernel: &TrackedKernel) {
        if !self.misuse.release_kernel(handle) {
            let indices = list_set_arguments(kernel);
            self.unlaunched_arguments.lock().entry(kernel.name_id).or_default().extend(indices);
        }
    }

    /// Whether any of `indices` was set on another object of `kernel`'s name that is live, or was never launched.
    pub(super) fn is_any_set_on_other_kernel(&self, kernel: &TrackedKernel, indices: &[u32]) -> bool {
        let mut others = self.objects.lock().list_states::<TrackedKernel>();
        others.retain(|other| other.name_id == kernel.name_id);
        let mut set_indices =
            self.unlaunched_arguments.lock().get(&kernel.name_id).cloned().unwrap_or_default();
        set_indices.extend(others.iter().flat_map(|other| list_set_arguments(other)));
        indices.iter().any(|index| set_indices.contains(index))
    }
}
