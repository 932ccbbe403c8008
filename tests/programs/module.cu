// Device code alone, for NVRTC and for a module that the Rust library loads.
#include <kernscope.h>

extern "C" __global__ void bin(unsigned capacity) {
    unsigned row = blockIdx.x * blockDim.x + threadIdx.x;
    if (!KS_CHECK(row < 1u << 30, make_float2(row, 1))) return;
    if (row >= capacity) KS_RAISE(RowOverflow, row, capacity);
    KS_TRACE(bin, row, capacity);
}

#if defined(SIMULATOR_EXPORT)
SIMULATOR_EXPORT(bin)
#endif
