// Writes a GPU core dump in the format of NVIDIA's driver, with one thread and no cubin.
#pragma once

#include "include/simulator.h"

namespace simulator {

// Does nothing unless CUDA_ENABLE_COREDUMP_ON_EXCEPTION is 1. `status` is 700, 710, or 714 to 719; any other is
// recorded as an unknown exception.
void write_core_dump(int status, uint64_t grid_id, dim3 block_size, dim3 block_index, dim3 thread_index);

} // namespace simulator
