//! Gives a launch the shadows of its arguments.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use kernscope_capture::NoticeKind;
use kernscope_runtime::opencl::driver::{Kernel, Queue};
use kernscope_runtime::opencl::extents::{Shadow, ShadowBinding};

use super::super::kernel::TrackedKernel;
use super::super::kernel_arguments::ArgumentValue;
use super::super::layer::Layer;
use super::{MemoryKind, ShadowUpdates, TrackedMemory};
use crate::intercept::common::Handle;

impl Layer {
    fn find_argument_memory(&self, value: ArgumentValue) -> Option<Arc<TrackedMemory>> {
        match value {
            ArgumentValue::Data { size: 8, bits } => self.find_memory(bits as Handle),
            ArgumentValue::Pointer(address) => Some(self.shadows.find_svm(address as usize)?.0),
            _ => None,
        }
    }

    fn find_shadow(&self, queue: &Queue, kernel: &TrackedKernel, index: u32) -> Shadow {
        let value = kernel.arguments.lock().values.get(index as usize).copied().flatten();
        let Some(memory) = value.and_then(|value| self.find_argument_memory(value)) else {
            return Shadow::Untracked;
        };
        let mut storage = memory.storage.lock();
        if storage.is_initialized() {
            return Shadow::Initialized;
        }
        if memory.unseen_write_count != self.shadows.count_unseen_writes(memory.kind) {
            storage.stop_tracking();
        }

        match storage.get_or_create_shadow(queue, memory.kind != MemoryKind::Buffer) {
            Ok(Some(buffer)) => Shadow::Global { buffer, offset: memory.range.start },
            Ok(None) => Shadow::Untracked,
            Err(error) => {
                storage.stop_tracking();
                let message = format!(
                    "`uninit` does not check argument {index} of kernel `{}`, as its shadow could not be allocated: {error}",
                    kernel.name
                );
                self.record_notice(NoticeKind::Uninstrumented, message);
                Shadow::Untracked
            }
        }
    }

    /// Binds the shadows of a checked kernel. Any other kernel counts as writing all of its arguments, and its launch
    /// must wait for the returned updates.
    ///
    /// # Safety
    /// `raw_kernel` must be `kernel`. If that has hidden arguments, their lock must be held while the binding lives.
    #[inline]
    pub(in super::super) unsafe fn prepare_shadows<'a>(
        &self,
        kernel: Option<&'a TrackedKernel>,
        raw_kernel: &'a Kernel,
        queue: &Queue,
    ) -> (Option<ShadowBinding<'a>>, ShadowUpdates) {
        let Some(kernel) = kernel else { return Default::default() };
        let program = kernel.parent.as_ref().and_then(|parent| parent.instrumented.as_ref());
        let program = program.filter(|program| program.checks.uninit);
        if program.is_none() && !self.has_shadows() {
            return Default::default();
        }

        let bind = kernel.extents.as_ref().filter(|_| program.is_some()).map(|extents| {
            // SAFETY: guaranteed by the caller.
            unsafe { extents.bind_shadows(raw_kernel, queue, |index| self.find_shadow(queue, kernel, index)) }
        });
        let report_error = |error: &_| {
            let message = format!("kernel `{}` could not be given its shadows: {error}", kernel.name);
            self.record_notice(NoticeKind::Uninstrumented, message);
        };
        let binding = bind.and_then(|result| result.inspect_err(report_error).ok());

        // A pointer in memory can reach any SVM allocation.
        if program.is_none_or(|program| program.has_unknown_writes) {
            self.shadows.unseen_svm_write_count.fetch_add(1, SeqCst);
        }
        if binding.is_some() {
            return (binding, Vec::new());
        }
        let arguments = kernel.arguments.lock().clone();
        let memories = arguments.values.iter().filter_map(|&value| self.find_argument_memory(value?));
        (None, memories.filter_map(|memory| self.record_write(queue.raw(), &memory, None)).collect())
    }
}
