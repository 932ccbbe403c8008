#include "macros.h"

inline HOST_DEVICE void raise_if_odd(int id) {
    if (id % 2) KS_RAISE(Far, id);
}

#if defined(GPU) && !defined(__CUDACC_RDC__)
__global__ void other() { raise_if_odd(blockIdx.x * blockDim.x + threadIdx.x); }
void launch_other_unit() { other<<<THREADS / 256, 256>>>(); }
#else
HOST_DEVICE void in_other_unit(int id) { raise_if_odd(id); }
void launch_other_unit() {}
#endif
