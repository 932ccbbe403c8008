// Kernels with macros that Python launches through ctypes. No function waits.
#include <kernscope.h>

__global__ void bin_rows(int capacity) {
    int row = threadIdx.x;
    if (row >= capacity) KS_RAISE(RowOverflow, row, capacity);
    KS_TRACE(bin, row, capacity);
}

__global__ void trap() { __trap(); }

extern "C" void run_kernel(int capacity) { bin_rows<<<1, 100>>>(capacity); }
extern "C" void run_trap() { trap<<<1, 1>>>(); }
