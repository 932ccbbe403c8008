//! Contexts, queues and buffers, and the commands that Kernscope enqueues.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use bytemuck::Pod;
use kernscope_capture::link::Memory;
use opencl_sys::*;

use super::calls::call;
use super::object::{create, update_internal_count};
use super::{Buffer, Context, Device, Event, Kernel, Kind, Object, Queue, Result};

impl Device {
    pub fn create_context(&self) -> Result<Context> {
        // SAFETY: the list is one live device, and the other arguments may be null.
        unsafe { create!(self.api, clCreateContext(null(), 1, &self.raw, None, null_mut())) }
    }
}

impl Context {
    pub(super) fn track_object<K: Kind>(&self, mut object: Object<K>) -> Object<K> {
        object.tracking_context = self.raw.addr();
        update_internal_count(&object, 1);
        object
    }

    /// Counts this reference to the context as internal to Kernscope.
    pub fn into_internal(self) -> Self {
        // SAFETY: `self` keeps the context alive.
        unsafe { Self::borrow_raw(self.api, self.raw) }.track_object(self)
    }

    pub fn create_queue(&self, device: &Device, properties: u64) -> Result<Queue> {
        // SAFETY: both objects are alive.
        unsafe { create!(self.api, clCreateCommandQueue(self.raw, device.raw, properties)) }
            .map(|queue| self.track_object(queue))
    }

    pub fn create_buffer(&self, bytes: usize) -> Result<Buffer> {
        // SAFETY: the context is alive, and the host pointer is null.
        unsafe { create!(self.api, clCreateBuffer(self.raw, CL_MEM_READ_WRITE, bytes, null_mut())) }
            .map(|buffer| self.track_object(buffer))
    }

    /// Creates a buffer with a copy of `bytes`.
    pub fn create_buffer_from(&self, bytes: &[u8]) -> Result<Buffer> {
        let (flags, host_pointer) =
            (CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, bytes.as_ptr().cast_mut().cast());
        // SAFETY: the context is alive, and the driver only reads `bytes`, during the call.
        unsafe { create!(self.api, clCreateBuffer(self.raw, flags, bytes.len(), host_pointer)) }
            .map(|buffer| self.track_object(buffer))
    }

    /// Creates a buffer backed by `memory`, which stays alive until the driver destroys the buffer.
    pub fn create_host_backed_buffer(&self, memory: &Arc<Memory>) -> Result<Buffer> {
        unsafe extern "C" fn release_memory(_: cl_mem, memory: *mut c_void) {
            // SAFETY: `memory` came from `Arc::into_raw`, and the driver calls this once.
            drop(unsafe { Arc::from_raw(memory.cast::<Memory>()) });
        }
        let (flags, retained_memory) = (CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR, memory.clone());
        // SAFETY: `memory` has this many bytes, and stays alive until the driver calls the destructor callback.
        unsafe {
            let buffer: Buffer = create!(
                self.api,
                clCreateBuffer(self.raw, flags, memory.byte_count(), memory.as_ptr().cast())
            )?;
            call!(
                self.api,
                clSetMemObjectDestructorCallback(
                    buffer.raw,
                    Some(release_memory),
                    Arc::into_raw(retained_memory).cast_mut().cast()
                )
            )?;
            Ok(self.track_object(buffer))
        }
    }
}

impl Queue {
    pub fn flush(&self) -> Result<()> {
        // SAFETY: the queue is alive.
        unsafe { call!(self.api, clFlush(self.raw)) }
    }

    pub fn finish(&self) -> Result<()> {
        // SAFETY: the queue is alive.
        unsafe { call!(self.api, clFinish(self.raw)) }
    }

    /// Reads each of `ranges`, in words, from `buffer` into the same range of `words`, and waits for completion.
    pub fn read_buffer(
        &self,
        buffer: &Buffer,
        words: &mut [u32],
        ranges: impl IntoIterator<Item = std::ops::Range<usize>>,
    ) -> Result<()> {
        let ranges: Vec<_> =
            ranges.into_iter().filter(|range| !range.is_empty() && range.end <= words.len()).collect();
        let start = words.as_mut_ptr();
        let enqueued = ranges.iter().enumerate().try_for_each(|(index, range)| {
            let (blocking, host_pointer) =
                (u32::from(index + 1 == ranges.len()), start.wrapping_add(range.start).cast());
            // SAFETY: the range is inside `words`, which stay borrowed until the queue has finished below.
            unsafe {
                call!(
                    self.api,
                    clEnqueueReadBuffer(
                        self.raw,
                        buffer.raw,
                        blocking,
                        4 * range.start,
                        4 * range.len(),
                        host_pointer,
                        0,
                        null(),
                        null_mut()
                    )
                )
            }
        });
        if enqueued.is_ok() && ranges.len() <= 1 { enqueued } else { self.finish().and(enqueued) }
    }

    /// Writes `words` at `word_offset` of `buffer`. The write is guaranteed complete only after [`Self::finish`].
    pub fn write_buffer(&self, buffer: &Buffer, word_offset: usize, words: &[u32]) -> Result<()> {
        let (bytes, host_pointer) = (size_of_val(words), words.as_ptr().cast());
        // SAFETY: the call blocks until the driver no longer needs `words`.
        unsafe {
            call!(
                self.api,
                clEnqueueWriteBuffer(
                    self.raw,
                    buffer.raw,
                    CL_TRUE,
                    4 * word_offset,
                    bytes,
                    host_pointer,
                    0,
                    null(),
                    null_mut()
                )
            )
        }
    }

    /// Enqueues a marker and flushes the queue.
    pub fn enqueue_marker(&self) -> Result<Event> {
        let mut event = null_mut();
        // SAFETY: the queue is alive, and on success this function owns the event.
        let marker = unsafe {
            call!(self.api, clEnqueueMarkerWithWaitList(self.raw, 0, null(), &mut event))
                .map(|()| Event::from_raw(self.api, event))
        }?;
        self.flush().map(|()| marker)
    }

    /// Enqueues a command that sets each byte in `range` of `buffer` to `value`.
    pub fn enqueue_fill(&self, buffer: &Buffer, range: std::ops::Range<usize>, value: u8) -> Result<Event> {
        let (pattern, mut event) = ((&raw const value).cast(), null_mut());
        // SAFETY: the objects are alive, the driver copies the pattern and checks the range, and on success this
        // function owns the event.
        unsafe {
            call!(
                self.api,
                clEnqueueFillBuffer(
                    self.raw,
                    buffer.raw,
                    pattern,
                    1,
                    range.start,
                    range.len(),
                    0,
                    null(),
                    &mut event
                )
            )
            .map(|()| Event::from_raw(self.api, event))
        }
    }

    pub fn copy_word(&self, from: (&Buffer, u32), to: (&Buffer, u32)) -> Result<()> {
        let [source, target] = [from.1, to.1].map(|word| 4 * word as usize);
        // SAFETY: the objects are alive, and the driver checks the offsets.
        unsafe {
            call!(
                self.api,
                clEnqueueCopyBuffer(self.raw, from.0.raw, to.0.raw, source, target, 4, 0, null(), null_mut())
            )
        }
    }

    /// # Safety
    /// The kernel's arguments must be set and valid, and it must have no undefined behavior over this range. `local`
    /// and `offset` must be empty or as long as `global`, and the events in `wait_list` must be alive.
    pub unsafe fn enqueue_kernel(
        &self,
        kernel: &Kernel,
        [offset, global, local]: [&[usize]; 3],
        wait_list: &[cl_event],
    ) -> Result<Event> {
        fn as_pointer_or_null<T>(list: &[T]) -> *const T {
            if list.is_empty() { null() } else { list.as_ptr() }
        }
        let (mut event, dimension_count, wait_count) =
            (null_mut(), global.len() as u32, wait_list.len() as u32);
        let [offset, global, local] = [offset, global, local].map(as_pointer_or_null);
        // SAFETY: the caller guarantees that the kernel and the lists are valid, and on success this function owns the
        // event.
        unsafe {
            call!(
                self.api,
                clEnqueueNDRangeKernel(
                    self.raw,
                    kernel.raw,
                    dimension_count,
                    offset,
                    global,
                    local,
                    wait_count,
                    as_pointer_or_null(wait_list),
                    &mut event
                )
            )
            .map(|()| Event::from_raw(self.api, event))
        }
    }
}

impl Kernel {
    /// # Safety
    /// No other thread may use the kernel during the call. If the argument is a handle, `value` must be null or a live
    /// handle.
    #[inline]
    pub unsafe fn set_argument<T: Pod>(&self, index: u32, value: &[T]) -> Result<()> {
        // SAFETY: the size is that of `value`, and the caller guarantees the other conditions.
        unsafe { call!(self.api, clSetKernelArg(self.raw, index, size_of_val(value), value.as_ptr().cast())) }
    }

    /// Sets a `local` argument to `byte_count` bytes.
    ///
    /// # Safety
    /// No other thread may use the kernel during the call.
    pub unsafe fn set_local_argument(&self, index: u32, byte_count: usize) -> Result<()> {
        // SAFETY: the value may be null, and the caller guarantees exclusive use of the kernel.
        unsafe { call!(self.api, clSetKernelArg(self.raw, index, byte_count, null())) }
    }
}

impl Event {
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the list is one live event.
        unsafe { call!(self.api, clWaitForEvents(1, &self.raw)) }
    }
}
