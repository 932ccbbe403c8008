// Two frequent trace sites fill a small buffer, and then a rare one is reached. For CUDA, HIP and host threads.
#include "macros.h"

constexpr int WORK_ITEM_COUNT = 1024;
constexpr int STEP_COUNT = 8;

static HOST_DEVICE void iterate(int id) {
    for (int step = 0; step < STEP_COUNT; step++) {
        KS_TRACE(frequent, id, step);
        if (id % 2) KS_TRACE(odd, id, step);
    }
    if (id == WORK_ITEM_COUNT - 1) KS_TRACE(rare, id, 7);
}

#if defined(GPU)
__global__ void iterate_all() { iterate(blockIdx.x * blockDim.x + threadIdx.x); }
#endif

int main() {
    // The third round reuses the first one's channel.
    for (int round = 0; round < 3; round++) {
#if defined(GPU)
        KS_LAUNCH(iterate_all, WORK_ITEM_COUNT / 128, 128, 0, 0);
        kernscope_wait(kernscope_gpu());
#else
#pragma omp parallel for num_threads(4)
        for (int id = 0; id < WORK_ITEM_COUNT; id++) iterate(id);
        kernscope_wait(kernscope_host());
#endif
    }
}
