// Every instrumentation macro and value type, in one source for CUDA, HIP and host threads.
#include "macros.h"

#include <cstdio>

#if defined(__HIP__)
#include <hip/hip_fp16.h>
#elif defined(__CUDACC__)
#include <cuda_fp16.h>
#else
struct float3 {
    float x, y, z;
};
struct int2 {
    int x, y;
};
#endif

enum class Strand : unsigned char { Forward, Reverse };
constexpr int LIMIT = 1000;
#define IN_RANGE(value) KS_CHECK(value < LIMIT, value)

template <class Number, int factor> HOST_DEVICE Number scaled(Number number) {
    if (number == 3) KS_RAISE(InTemplate, number, factor);
    return number * factor;
}

HOST_DEVICE void typed(unsigned long long id) {
    const float3 ray = {0.5f, -1, 2};
    const int2 tile = {-3, 4};
    const int *nothing = nullptr;
    KS_RAISE(Scalars, id == 0, (signed char)-8, (unsigned char)200, (short)-300, (unsigned short)60000, -70000,
             4000000000u, -5000000000ll, ~id, 0.1f, 0.1, Strand::Reverse);
    KS_RAISE(Others, ray, tile, nothing, scaled<int, 2>(4));
    KS_RAISE(Bare);
#if defined(GPU)
    KS_TRACE(half, id, __float2half(0.1f));
#endif
}

HOST_DEVICE void work(int id) {
    int evaluated = 0;
    auto in_lambda = [id] { KS_ASSERT(id != 7, id); };
    in_lambda();
    if (id == 0) typed(id);
    if (KS_CHECK(++evaluated + 4) != 5 || evaluated != 1) KS_RAISE(CheckChangedItsCondition);
    IN_RANGE(id);
    KS_RAISE_CODE(id % 300 - 5, id);
    KS_RAISE_MAX(Large, (5ull << 32) - (id + 1) * 7919u % 65537, id);
    KS_RAISE_MAX(Negative, -++evaluated);
    if (evaluated != 2) KS_RAISE(ValueWasEvaluatedTwice);
    KS_TRACE(score, (1ull << 40) + id, scaled<int, 2>(id), scaled<double, 3>(id));
    if (KS_SHOW(score.bad, id)) KS_TRACE(score.bad, id);
    in_other_unit(id);
}

#if defined(GPU)
__global__ void all() { work(blockIdx.x * blockDim.x + threadIdx.x); }
#endif

int main() {
#if defined(GPU)
    KS_LAUNCH(all, THREADS / 128, 128, 0, 0);
    launch_other_unit();
    std::printf("%d\n", (int)SYNCHRONIZE());
#else
#pragma omp parallel for num_threads(4)
    for (int id = 0; id < THREADS; id++) work(id);
    std::puts("0");
#endif
}
