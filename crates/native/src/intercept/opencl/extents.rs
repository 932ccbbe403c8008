//! Finds the allocation behind a kernel's pointer argument, for the automatic checks.

use kernscope_capture::{NoticeKind, ObjectKind};
use kernscope_runtime::opencl::driver::kind;
use kernscope_runtime::opencl::extents::Extent;
use opencl_sys::CL_MEM_SIZE;

use super::arguments::borrow_object;
use super::kernel::TrackedKernel;
use super::kernel_arguments::ArgumentValue;
use super::layer::Layer;
use crate::intercept::common::Handle;

impl Layer {
    fn find_buffer_extent(&self, handle: Handle) -> Option<Extent> {
        self.objects
            .lock()
            .find_object(handle)
            .filter(|info| info.id.kind == ObjectKind::Buffer && !info.is_released)?;
        // SAFETY: the layer tracks `handle` as a live buffer.
        let buffer = unsafe { borrow_object::<kind::Buffer>(handle) };
        Some(Extent { offset: 0, byte_count: buffer.get_info::<usize>(CL_MEM_SIZE).ok()? as u64 })
    }

    fn find_extent(&self, value: ArgumentValue, is_local: bool) -> Option<Extent> {
        match value {
            ArgumentValue::Null { size } if is_local => Some(Extent { offset: 0, byte_count: size as u64 }),
            ArgumentValue::Null { .. } | ArgumentValue::Data { bits: 0, .. } | ArgumentValue::Pointer(0) => {
                Some(Extent { offset: 0, byte_count: 0 })
            }
            ArgumentValue::Data { bits, .. } => self.find_buffer_extent(bits as Handle),
            ArgumentValue::Pointer(address) => {
                let allocation = self.objects.lock().find_svm_allocation(address)?;
                Some(Extent { offset: allocation.offset, byte_count: allocation.bytes })
            }
        }
    }

    /// Sets the extent of argument `index`, which the driver has just accepted `value` for.
    ///
    /// # Safety
    /// `handle` must be the kernel of `tracked`, during the application's call that sets the argument.
    pub(super) unsafe fn update_extent(
        &self,
        tracked: &TrackedKernel,
        handle: Handle,
        index: u32,
        value: ArgumentValue,
    ) {
        let Some(extents) = &tracked.extents else { return };
        let Some(parameter) = extents.find_parameter(index) else { return };
        let extent = self.find_extent(value, parameter.is_local);
        // SAFETY: OpenCL allows no other thread to use a kernel while the application sets its argument.
        if let Err(error) = unsafe { extents.set_extent(&borrow_object(handle), index, extent) } {
            let message =
                format!("kernel `{}` could not be given the size of argument {index}: {error}", tracked.name);
            self.record_notice(NoticeKind::Uninstrumented, message);
        }
    }
}
