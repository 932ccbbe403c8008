// Runs a grid on the calling thread.
#pragma once

#include "include/simulator.h"

namespace simulator {

// The status is 0 if there was none.
struct Fault {
    int status;
    dim3 block_index, thread_index;
};

// Yields the fault that ended the grid. It stops early once `is_cancelled`.
Fault run_grid(const Grid &grid, const std::function<bool()> &is_cancelled);

} // namespace simulator
