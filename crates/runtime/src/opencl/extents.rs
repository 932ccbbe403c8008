//! Gives a kernel with automatic checks the extent and the shadow of the memory behind each pointer argument.

use std::sync::Arc;

use kernscope_capture::NoticeKind;
use kernscope_core::Checks;
use kernscope_opencl_c::{EXTENT_IS_BUFFER, EXTENT_IS_UNTRACKED, HIDDEN_PARAMETER_COUNT, PointerParameter};
use opencl_sys::{CL_DEVICE_LOCAL_MEM_SIZE, CL_KERNEL_LOCAL_MEM_SIZE, CL_KERNEL_NUM_ARGS};
use parking_lot::Mutex;

use crate::Scope;
use crate::opencl::driver::{self, Buffer, Kernel, Queue};

/// The object that a pointer argument points into.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub offset: u64,
    pub byte_count: u64,
}

/// What `uninit` knows of the memory behind an argument, for one launch.
pub enum Shadow {
    /// Writes are not tracked, so each read is counted as unchecked.
    Untracked,
    /// Every byte has been written.
    Initialized,
    /// `offset` is that of a sub-buffer in its parent, whose shadow is `buffer`.
    Global { buffer: Arc<Buffer>, offset: u64 },
    /// The kernel keeps a shadow in local memory.
    Local,
}

/// The hidden arguments that follow a kernel's user arguments, and precede those of its channel.
pub struct ArgumentExtents {
    parameters: Vec<PointerParameter>,
    checks: Checks,
    user_argument_count: u32,
    /// One for each of `parameters`. `None` if it is not known.
    extents: Mutex<Vec<Option<Extent>>>,
}

/// Returns the number of hidden arguments for `pointer_count` pointers.
fn count_arguments(pointer_count: usize, checks: Checks) -> u32 {
    pointer_count as u32 * if checks.uninit { 2 } else { 1 }
}

impl ArgumentExtents {
    /// Sets each extent of `kernel` to that of `original`, or to unknown.
    ///
    /// # Safety
    /// `kernel` must be instrumented and have `parameters`, and no other thread may use it during the call.
    pub unsafe fn new(
        kernel: &Kernel,
        parameters: Vec<PointerParameter>,
        checks: Checks,
        original: Option<&Self>,
    ) -> driver::Result<Self> {
        let hidden_count = HIDDEN_PARAMETER_COUNT + count_arguments(parameters.len(), checks);
        let user_argument_count = kernel.get_info::<u32>(CL_KERNEL_NUM_ARGS)?.saturating_sub(hidden_count);
        let extents =
            Self { extents: vec![None; parameters.len()].into(), parameters, checks, user_argument_count };
        for (position, parameter) in extents.parameters.iter().enumerate() {
            let extent = original.and_then(|original| *original.extents.lock().get(position)?);
            // SAFETY: the caller guarantees the same conditions.
            unsafe { extents.set_extent(kernel, parameter.index, extent) }?;
        }
        Ok(extents)
    }

    pub fn get_user_argument_count(&self) -> u32 {
        self.user_argument_count
    }

    /// The index of the first hidden argument of the channel.
    pub fn get_channel_index(&self) -> u32 {
        self.user_argument_count + count_arguments(self.parameters.len(), self.checks)
    }

    pub fn find_parameter(&self, index: u32) -> Option<&PointerParameter> {
        self.parameters.iter().find(|parameter| parameter.index == index)
    }

    /// Sets the extent of argument `index`. Does nothing if that argument has none.
    ///
    /// # Safety
    /// `kernel` must be the one given to [`Self::new`], and no other thread may use it during the call.
    pub unsafe fn set_extent(
        &self,
        kernel: &Kernel,
        index: u32,
        extent: Option<Extent>,
    ) -> driver::Result<()> {
        let Some(position) = self.parameters.iter().position(|parameter| parameter.index == index) else {
            return Ok(());
        };
        self.extents.lock()[position] = extent;
        // SAFETY: the caller guarantees the same conditions.
        unsafe { self.set_arguments(kernel, position, &Shadow::Untracked) }
    }

    /// Sets the hidden arguments of the pointer parameter at `position`.
    ///
    /// # Safety
    /// As for [`Self::set_extent`].
    unsafe fn set_arguments(&self, kernel: &Kernel, position: usize, shadow: &Shadow) -> driver::Result<()> {
        let index = self.user_argument_count + count_arguments(position, self.checks);
        let Extent { offset, byte_count } =
            self.extents.lock()[position].unwrap_or(Extent { offset: 0, byte_count: u64::MAX });
        let (tagged_offset, handle) = match shadow {
            Shadow::Untracked if self.checks.uninit => (offset | EXTENT_IS_UNTRACKED, 0),
            Shadow::Global { buffer, offset: 0 } => (offset, buffer.raw().addr()),
            Shadow::Global { buffer, offset } => (offset | EXTENT_IS_BUFFER, buffer.raw().addr()),
            _ => (offset, 0),
        };
        let local_word_count = 1 + if matches!(shadow, Shadow::Local) { byte_count.div_ceil(32) } else { 0 };

        // SAFETY: the parameters are a `ulong2` and a pointer, `handle` is null or alive, and the caller guarantees
        // exclusive use of the kernel.
        unsafe {
            kernel.set_argument(index, &[tagged_offset, byte_count])?;
            match (self.checks.uninit, self.parameters[position].is_local) {
                (false, _) => Ok(()),
                (true, false) => kernel.set_argument(index + 1, &[handle]),
                (true, true) => kernel.set_local_argument(index + 1, 4 * local_word_count as usize),
            }
        }
    }

    /// Gives each argument its shadow, for a launch on `queue` that is enqueued before the result is dropped.
    /// `find_shadow` takes the index of an argument that is not in local memory.
    ///
    /// # Safety
    /// `kernel` must be the one given to [`Self::new`], and no other thread may use it while the result lives.
    pub unsafe fn bind_shadows<'a>(
        &'a self,
        kernel: &'a Kernel,
        queue: &Queue,
        find_shadow: impl Fn(u32) -> Shadow,
    ) -> driver::Result<ShadowBinding<'a>> {
        let mut binding = ShadowBinding { extents: self, kernel, shadows: Vec::new() };
        if !self.checks.uninit {
            return Ok(binding);
        }
        for (position, parameter) in self.parameters.iter().enumerate() {
            let has_extent = self.extents.lock()[position].is_some();
            binding.shadows.push(match (has_extent, parameter.is_local) {
                (false, _) => Shadow::Untracked,
                (true, true) => Shadow::Local,
                (true, false) => find_shadow(parameter.index),
            });
            // SAFETY: the caller guarantees the same conditions.
            unsafe { self.set_arguments(kernel, position, &binding.shadows[position]) }?;
        }

        if self.parameters.iter().any(|parameter| parameter.is_local) {
            let device = queue.get_device()?;
            let required_bytes: u64 = kernel.get_work_group_info(&device, CL_KERNEL_LOCAL_MEM_SIZE)?;
            if required_bytes > device.get_info(CL_DEVICE_LOCAL_MEM_SIZE)? {
                binding.remove_shadows(|shadow| matches!(shadow, Shadow::Local));
            }
        }
        Ok(binding)
    }

    /// Records a notice for each argument whose bounds a launch with the current extents does not check.
    pub fn report_unchecked_arguments(&self, scope: &Scope, kernel_name: &str) {
        if !self.checks.bounds {
            return;
        }
        for (parameter, _) in
            self.parameters.iter().zip(&*self.extents.lock()).filter(|pair| pair.1.is_none())
        {
            let message = format!(
                "`bounds` does not check argument `{}` of kernel `{kernel_name}`: the size of its allocation is not known",
                parameter.name
            );
            scope.recorder().record_warning(NoticeKind::Uninstrumented, message);
        }
    }
}

/// The shadows of one launch. Dropping it removes them from the kernel, which may outlive them or be cloned.
pub struct ShadowBinding<'a> {
    extents: &'a ArgumentExtents,
    kernel: &'a Kernel,
    shadows: Vec<Shadow>,
}

impl ShadowBinding<'_> {
    fn remove_shadows(&self, is_removed: impl Fn(&Shadow) -> bool) {
        for (position, _) in self.shadows.iter().enumerate().filter(|(_, shadow)| is_removed(shadow)) {
            // SAFETY: the caller of `bind_shadows` guarantees exclusive use of the kernel. The driver has accepted the
            // same values in `ArgumentExtents::new`.
            unsafe { self.extents.set_arguments(self.kernel, position, &Shadow::Untracked) }.ok();
        }
    }
}

impl Drop for ShadowBinding<'_> {
    fn drop(&mut self) {
        self.remove_shadows(|shadow| !matches!(shadow, Shadow::Untracked));
    }
}
