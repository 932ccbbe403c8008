// The aligner for CUDA, HIP and host threads. Build it with the flags of `kernscope sdk`:
//   nvcc align.cu    hipcc -x hip align.cu    c++ -fopenmp -x c++ align.cu
#if defined(__HIP__)
#include <hip/hip_runtime.h>
#define cudaMalloc hipMalloc
#define cudaMemcpy hipMemcpy
#define cudaMemcpyDeviceToHost hipMemcpyDeviceToHost
#endif
#include <algorithm>
#include <cstdio>

#include "align.h"

static Batch result;

#if defined(__CUDACC__) || defined(__HIP__)
template <void (&stage)(Batch *, int)> __global__ void run_stage(Batch *batch) {
    stage(batch, blockIdx.x * blockDim.x + threadIdx.x);
}
#define RUN(stage, count) KS_LAUNCH(run_stage<stage>, count / 64, 64, 0, 0, batch)
#else
#define RUN(stage, count) _Pragma("omp parallel for") for (int index = 0; index < count; index++) stage(batch, index)
#endif

int main() {
    Batch *batch = &result;
#if defined(__CUDACC__) || defined(__HIP__)
    if (cudaMalloc(&batch, sizeof result) != 0) return std::fputs("there is no GPU\n", stderr), 2;
#endif
    RUN(make_reference, BASES);
    RUN(make_read, READS);
    RUN(locate_read, READS);
    RUN(score_read, READS);
    RUN(finish_read, READS);
#if defined(__CUDACC__) || defined(__HIP__)
    if (cudaMemcpy(&result, batch, sizeof result, cudaMemcpyDeviceToHost) != 0) return 2;
#endif
    long aligned = std::count_if(result.aligned_at, result.aligned_at + READS, [](int at) { return at >= 0; });
    std::printf("aligned %ld of %d reads\n", aligned, READS);
}
