// The simulated driver's objects. One mutex guards them all, and none is ever freed, so a stale handle is detected.
#pragma once

#include <cuda.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <thread>
#include <vector>

#include "include/simulator.h"

namespace simulator {

using Command = std::function<void()>;
using Lock = std::unique_lock<std::mutex>;

// The first `count` commands of a stream.
struct Dependency {
    CUstream stream;
    uint64_t count;
};
using Dependencies = std::vector<Dependency>;

// What a context has from its creation to its reset.
struct Instance {
    uint64_t id, next_grid_id = 1;
    // Once it is set, every call fails with it.
    std::atomic<int> error{0};
    // Set from a dumped fault until a wait has returned success in its place.
    std::atomic<bool> is_error_hidden{false};
    std::map<std::thread::id, CUstream> per_thread_streams;
    // The first is the legacy default stream.
    std::vector<CUstream> streams;
    // The size and the buffer id of each allocation, by address.
    std::map<CUdeviceptr, std::pair<size_t, uint64_t>> allocations;
    std::map<void *, size_t> registrations;
    // By the variable's offset from the thread pointer.
    std::map<ptrdiff_t, void **> symbols;
    // A grid that fills the device holds it exclusively.
    std::shared_mutex multiprocessors;
};

} // namespace simulator

struct CUctx_st {
    int device;
    simulator::Instance *instance;
};

struct CUgraphNode_st {
    simulator::Command command;
    // It has no kernel unless the node is a launch.
    CUDA_KERNEL_NODE_PARAMS launch = {};
};

struct CUgraph_st {
    std::deque<CUgraphNode_st> nodes;
    bool is_invalidated = false;
};

struct CUstream_st {
    simulator::Instance *instance;
    bool is_blocking;
    uint64_t enqueued_count = 0, completed_count = 0, dispatch_count = 0;
    std::deque<std::pair<simulator::Dependencies, simulator::Command>> commands = {};
    CUgraph capture = nullptr;
    alignas(64) char dispatch_packets[16][64] = {};
};

struct CUevent_st {
    simulator::Instance *instance;
    bool is_timed;
    simulator::Dependencies dependencies = {};
    // The graph that was being captured when it was last recorded.
    CUgraph capture = nullptr;
    std::chrono::steady_clock::time_point time = {};
};

namespace simulator {

constexpr int DEVICE_COUNT = 2;
extern CUctx_st primary_contexts[DEVICE_COUNT];
extern thread_local CUcontext current_context;
extern thread_local CUstreamCaptureMode capture_mode;

Lock lock_driver();
[[noreturn]] void fail_on_stale_handle();
// Runs `call` with the lock and the current context's instance, unless there is none or it has failed.
CUresult with_instance(const std::function<CUresult(Lock &, Instance &)> &call);
// As `with_instance`, for a call that invalidates a graph capture unless the thread's capture mode is relaxed.
CUresult with_instance_outside_capture(const std::function<CUresult(Lock &, Instance &)> &call);

void activate_context(CUctx_st &context);
void reset_context(Lock &lock, CUctx_st &context);
CUstream create_stream(Instance &instance, bool is_blocking);
CUstream resolve_stream(Instance &instance, CUstream stream);
Dependency enqueue_command(Instance &instance, CUstream stream, Command command, Dependencies dependencies = {});
// It takes a grid id, as a memset does too.
Command make_grid_command(Instance &instance, CUstream stream, Grid grid);
Dependencies list_all_commands(const Instance &instance);
bool are_complete(const Dependencies &dependencies);
CUresult wait_for(Lock &lock, Instance &instance, const Dependencies &dependencies);
void record_elapsed_time(float milliseconds);
// Checks the shape, as `launch_grid` does. The lock must be held.
CUresult enqueue_grid(Instance &instance, CUstream stream, const Grid &grid);
unsigned get_register_count();
// For the benchmark: no launch runs, and a stream write is immediate.
inline const bool DISCARDS_LAUNCHES = std::getenv("SIMULATOR_DISCARD");

template <class Result, class Value> CUresult set_result(Result *result, Value value) {
    *result = Result(value);
    return CUDA_SUCCESS;
}

} // namespace simulator
