//! Hooks for copies and memsets. Of those with no stream, only a copy to the host is complete when it returns.
//!
//! A copy that may be synchronous gets no marker, which would make the stream look busy when it is known to be idle.

use kernscope_capture::CommandWork;
use kernscope_runtime::cuda::Handle;

use super::super::call::Call;
use super::super::commands::Completion::{self, Marker, Return, WithPrevious};
use super::super::stand_in::StandIn;

/// A struct that ends with a copy's size in each dimension.
#[repr(C)]
struct CopyDescription<const WORDS: usize, const DIMENSIONS: usize> {
    _endpoints: [std::mem::MaybeUninit<usize>; WORDS],
    sizes: [u64; DIMENSIONS],
}

/// `CUDA_MEMCPY2D`.
type Copy2d = CopyDescription<14, 2>;
/// `CUDA_MEMCPY3D` and `CUDA_MEMCPY3D_PEER`.
type Copy3d = CopyDescription<22, 3>;

fn multiply_sizes<const COUNT: usize>(sizes: [u64; COUNT]) -> Option<u64> {
    sizes.into_iter().try_fold(1, u64::checked_mul)
}

/// # Safety
/// `copy` must be null or valid for reads.
unsafe fn count_bytes<const WORDS: usize, const DIMENSIONS: usize>(
    copy: *const CopyDescription<WORDS, DIMENSIONS>,
) -> Option<u64> {
    // SAFETY: guaranteed by the caller.
    multiply_sizes(unsafe { copy.as_ref() }?.sizes)
}

impl StandIn {
    fn enqueue_transfer(
        &'static self,
        call: Call,
        stream: Handle,
        bytes: Option<u64>,
        completion: Completion,
        enqueue: impl FnOnce() -> i32,
    ) -> i32 {
        self.enqueue_command(
            call,
            stream,
            (bytes.map_or(CommandWork::None, CommandWork::Bytes), None),
            completion,
            enqueue,
        )
        .0
    }
}

hooks! { |stand_in, call, forward|
    fn cuMemcpy(to: u64, from: u64, bytes: u64) { stand_in.enqueue_transfer(call, 0, Some(bytes), WithPrevious, forward) }
    fn cuMemcpyHtoD_v2(to: u64, from: u64, bytes: u64) { stand_in.enqueue_transfer(call, 0, Some(bytes), WithPrevious, forward) }
    fn cuMemcpyDtoH_v2(to: u64, from: u64, bytes: u64) { stand_in.enqueue_transfer(call, 0, Some(bytes), Return, forward) }
    fn cuMemcpyDtoD_v2(to: u64, from: u64, bytes: u64) { stand_in.enqueue_transfer(call, 0, Some(bytes), Marker, forward) }
    fn cuMemcpyAsync(to: u64, from: u64, bytes: u64, stream: Handle) { stand_in.enqueue_transfer(call, stream, Some(bytes), Marker, forward) }
    fn cuMemcpyHtoDAsync_v2(to: u64, from: u64, bytes: u64, stream: Handle) { stand_in.enqueue_transfer(call, stream, Some(bytes), Marker, forward) }
    fn cuMemcpyDtoHAsync_v2(to: u64, from: u64, bytes: u64, stream: Handle) { stand_in.enqueue_transfer(call, stream, Some(bytes), Marker, forward) }
    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: u64, stream: Handle) { stand_in.enqueue_transfer(call, stream, Some(bytes), Marker, forward) }
    fn cuMemcpyWithAttributesAsync(to: u64, from: u64, bytes: u64, attributes: usize, stream: Handle) {
        stand_in.enqueue_transfer(call, stream, Some(bytes), Marker, forward)
    }
    fn cuMemcpyPeer(to: u64, to_context: Handle, from: u64, from_context: Handle, bytes: u64) {
        stand_in.enqueue_transfer(call, 0, Some(bytes), Marker, forward)
    }
    fn cuMemcpyPeerAsync(to: u64, to_context: Handle, from: u64, from_context: Handle, bytes: u64, stream: Handle) {
        stand_in.enqueue_transfer(call, stream, Some(bytes), Marker, forward)
    }

    fn cuMemcpyDtoA_v2(to: Handle, offset: u64, from: u64, bytes: u64) { stand_in.enqueue_transfer(call, 0, Some(bytes), Marker, forward) }
    fn cuMemcpyHtoA_v2(to: Handle, offset: u64, from: u64, bytes: u64) { stand_in.enqueue_transfer(call, 0, Some(bytes), WithPrevious, forward) }
    fn cuMemcpyHtoAAsync_v2(to: Handle, offset: u64, from: u64, bytes: u64, stream: Handle) {
        stand_in.enqueue_transfer(call, stream, Some(bytes), Marker, forward)
    }
    fn cuMemcpyAtoD_v2(to: u64, from: Handle, offset: u64, bytes: u64) { stand_in.enqueue_transfer(call, 0, Some(bytes), Marker, forward) }
    fn cuMemcpyAtoH_v2(to: u64, from: Handle, offset: u64, bytes: u64) { stand_in.enqueue_transfer(call, 0, Some(bytes), Return, forward) }
    fn cuMemcpyAtoHAsync_v2(to: u64, from: Handle, offset: u64, bytes: u64, stream: Handle) {
        stand_in.enqueue_transfer(call, stream, Some(bytes), Marker, forward)
    }
    fn cuMemcpyAtoA_v2(to: Handle, to_offset: u64, from: Handle, from_offset: u64, bytes: u64) {
        stand_in.enqueue_transfer(call, 0, Some(bytes), Marker, forward)
    }

    fn cuMemcpy2D_v2(copy: *const Copy2d) { stand_in.enqueue_transfer(call, 0, count_bytes(copy), WithPrevious, forward) }
    fn cuMemcpy2DUnaligned_v2(copy: *const Copy2d) { stand_in.enqueue_transfer(call, 0, count_bytes(copy), WithPrevious, forward) }
    fn cuMemcpy2DAsync_v2(copy: *const Copy2d, stream: Handle) { stand_in.enqueue_transfer(call, stream, count_bytes(copy), Marker, forward) }
    fn cuMemcpy3D_v2(copy: *const Copy3d) { stand_in.enqueue_transfer(call, 0, count_bytes(copy), WithPrevious, forward) }
    fn cuMemcpy3DPeer(copy: *const Copy3d) { stand_in.enqueue_transfer(call, 0, count_bytes(copy), Marker, forward) }
    fn cuMemcpy3DAsync_v2(copy: *const Copy3d, stream: Handle) { stand_in.enqueue_transfer(call, stream, count_bytes(copy), Marker, forward) }
    fn cuMemcpy3DPeerAsync(copy: *const Copy3d, stream: Handle) { stand_in.enqueue_transfer(call, stream, count_bytes(copy), Marker, forward) }
    fn cuMemcpyBatchAsync(to: usize, from: usize, sizes: usize, count: usize, attributes: usize, indices: usize, attribute_count: usize,
        failed_index: usize, stream: Handle) {
        stand_in.enqueue_transfer(call, stream, None, Marker, forward)
    }
    fn cuMemcpyBatchAsync_v2(to: usize, from: usize, sizes: usize, count: usize, attributes: usize, indices: usize, attribute_count: usize, stream: Handle) {
        stand_in.enqueue_transfer(call, stream, None, Marker, forward)
    }
    fn cuMemcpy3DBatchAsync(count: usize, copies: usize, failed_index: usize, flags: u64, stream: Handle) {
        stand_in.enqueue_transfer(call, stream, None, Marker, forward)
    }
    fn cuMemcpy3DBatchAsync_v2(count: usize, copies: usize, flags: u64, stream: Handle) { stand_in.enqueue_transfer(call, stream, None, Marker, forward) }
    fn cuMemcpy3DWithAttributesAsync(copy: usize, flags: u64, stream: Handle) { stand_in.enqueue_transfer(call, stream, None, Marker, forward) }
    fn cuMemBatchDecompressAsync(copies: usize, count: usize, flags: u32, failed_index: usize, stream: Handle) {
        stand_in.enqueue_transfer(call, stream, None, Marker, forward)
    }

    fn cuMemPrefetchAsync(address: u64, bytes: u64, device: i32, stream: Handle) { stand_in.enqueue_transfer(call, stream, Some(bytes), Marker, forward) }
    // A `CUmemLocation` is two integers, which are passed as one word.
    fn cuMemPrefetchAsync_v2(address: u64, bytes: u64, location: u64, flags: u32, stream: Handle) {
        stand_in.enqueue_transfer(call, stream, Some(bytes), Marker, forward)
    }
    fn cuMemPrefetchBatchAsync(addresses: usize, sizes: usize, count: usize, locations: usize, indices: usize, location_count: usize,
        flags: u64, stream: Handle) {
        stand_in.enqueue_transfer(call, stream, None, Marker, forward)
    }
    fn cuMemDiscardAndPrefetchBatchAsync(addresses: usize, sizes: usize, count: usize, locations: usize, indices: usize,
        location_count: usize, flags: u64, stream: Handle) {
        stand_in.enqueue_transfer(call, stream, None, Marker, forward)
    }
    fn cuMemDiscardBatchAsync(addresses: usize, sizes: usize, count: usize, flags: u64, stream: Handle) {
        stand_in.enqueue_transfer(call, stream, None, Marker, forward)
    }

    fn cuMemsetD8_v2(to: u64, value: u8, count: u64) { stand_in.enqueue_transfer(call, 0, Some(count), Marker, forward) }
    fn cuMemsetD2D8_v2(to: u64, pitch: u64, value: u8, width: u64, height: u64) {
        stand_in.enqueue_transfer(call, 0, multiply_sizes([width, height, 1]), Marker, forward)
    }
    fn cuMemsetD8Async(to: u64, value: u8, count: u64, stream: Handle) { stand_in.enqueue_transfer(call, stream, Some(count), Marker, forward) }
    fn cuMemsetD2D8Async(to: u64, pitch: u64, value: u8, width: u64, height: u64, stream: Handle) {
        stand_in.enqueue_transfer(call, stream, multiply_sizes([width, height, 1]), Marker, forward)
    }
    fn cuMemsetD16_v2(to: u64, value: u16, count: u64) { stand_in.enqueue_transfer(call, 0, count.checked_mul(2), Marker, forward) }
    fn cuMemsetD2D16_v2(to: u64, pitch: u64, value: u16, width: u64, height: u64) {
        stand_in.enqueue_transfer(call, 0, multiply_sizes([width, height, 2]), Marker, forward)
    }
    fn cuMemsetD16Async(to: u64, value: u16, count: u64, stream: Handle) { stand_in.enqueue_transfer(call, stream, count.checked_mul(2), Marker, forward) }
    fn cuMemsetD2D16Async(to: u64, pitch: u64, value: u16, width: u64, height: u64, stream: Handle) {
        stand_in.enqueue_transfer(call, stream, multiply_sizes([width, height, 2]), Marker, forward)
    }
    fn cuMemsetD32_v2(to: u64, value: u32, count: u64) { stand_in.enqueue_transfer(call, 0, count.checked_mul(4), Marker, forward) }
    fn cuMemsetD2D32_v2(to: u64, pitch: u64, value: u32, width: u64, height: u64) {
        stand_in.enqueue_transfer(call, 0, multiply_sizes([width, height, 4]), Marker, forward)
    }
    fn cuMemsetD32Async(to: u64, value: u32, count: u64, stream: Handle) { stand_in.enqueue_transfer(call, stream, count.checked_mul(4), Marker, forward) }
    fn cuMemsetD2D32Async(to: u64, pitch: u64, value: u32, width: u64, height: u64, stream: Handle) {
        stand_in.enqueue_transfer(call, stream, multiply_sizes([width, height, 4]), Marker, forward)
    }
}
