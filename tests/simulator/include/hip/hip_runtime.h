// HIP's intrinsics, for a wavefront of 64 lanes, and the calls of the simulated runtime that programs make.
#pragma once

#include "../device_language.h"

#define __HIP__ 1
#define __HIP_DEVICE_COMPILE__ 1
#define HIP_SYMBOL(variable) (&(variable))

constexpr int warpSize = 64;
#define __builtin_amdgcn_dispatch_ptr() (simulator::get_thread().grid->dispatch_packet)
#define __lane_id() (simulator::get_thread().lane)
#define __ballot(predicate) simulator::run_collective(simulator::Operation::Ballot, 0, predicate)
#define __popcll __builtin_popcountll
#define __ffsll __builtin_ffsll

template <class Word> Word __shfl(Word value, int lane) {
    return (Word)simulator::run_collective(simulator::Operation::Shuffle, 0, value, lane);
}

namespace simulator {
void launch_from_runtime(Grid grid, void *stream);

template <class... Parameter, class... Argument>
void operator*(void (*kernel)(Parameter...), BoundLaunch<Argument...> launch) {
    Grid grid{launch.size, launch.block_size};
    grid.kernel = [kernel, arguments = launch.arguments] { std::apply(kernel, arguments); };
    launch_from_runtime(grid, launch.stream);
}
} // namespace simulator

using hipError_t = int;
using hipStream_t = struct CUstream_st *;
enum { hipSuccess, hipMemcpyDeviceToHost = 2 };

extern "C" {
hipError_t hipDeviceReset();
hipError_t hipDeviceSynchronize();
hipError_t hipGetDeviceCount(int *count);
hipError_t hipGetLastError();
hipError_t hipGetSymbolAddress(void **address, const void *variable);
hipError_t hipMalloc(void *address, size_t bytes);
hipError_t hipMemcpy(void *to, const void *from, size_t bytes, int direction);
hipError_t hipPeekAtLastError();
hipError_t hipSetDevice(int device);
hipError_t hipStreamCreate(hipStream_t *stream);
}
