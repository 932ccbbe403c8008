// Contexts, and streams that each run their commands on a thread.
#include "context.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "core_dump.h"
#include "warp.h"

namespace simulator {
namespace {

// A grid of this many threads leaves no room for another.
constexpr uint64_t RESIDENT_THREADS = 1 << 18;
constexpr unsigned REGISTERS_PER_BLOCK = 65536;

// Stream threads still use them while the process exits.
std::mutex &driver_mutex = *new std::mutex;
std::condition_variable &progress = *new std::condition_variable;
std::atomic<uint64_t> statistics[int(Statistic::Count)];

__attribute__((destructor)) void print_statistics() {
    if (!std::getenv("SIMULATOR_STATISTICS")) return;
    const char *separator = "{";
    int index = 0;
    for (auto name : {"atomics", "fences", "vector_stores", "max_elapsed_ms", "stream_writes", "context_waits"})
        std::printf("%s\"%s\": %lu", std::exchange(separator, ", "), name, statistics[index++].load());
    std::puts("}");
}

void run_stream(CUstream stream) {
    for (Lock lock = lock_driver();;) {
        progress.wait(lock, [&] { return !stream->commands.empty() && are_complete(stream->commands.front().first); });
        const Command command = std::move(stream->commands.front().second);
        stream->commands.pop_front();
        lock.unlock();
        if (!stream->instance->error) command();
        lock.lock();
        stream->completed_count++;
        progress.notify_all();
    }
}

uint64_t get_volume(dim3 size) { return uint64_t(size.x) * size.y * size.z; }

void execute_grid(Instance &instance, const Grid &grid) {
    std::unique_lock exclusive(instance.multiprocessors, std::defer_lock);
    std::shared_lock shared(instance.multiprocessors, std::defer_lock);
    get_volume(grid.size) * get_volume(grid.block_size) >= RESIDENT_THREADS ? exclusive.lock() : shared.lock();

    Lock lock = lock_driver();
    for (const auto &[offset, memory] : instance.symbols)
        *(void **)((char *)__builtin_thread_pointer() + offset) = *memory;
    lock.unlock();
    const Fault fault = run_grid(grid, [&] { return instance.error != 0; });
    if (!fault.status) return;

    // NVIDIA's driver loses the status of a fault that it dumps.
    write_core_dump(fault.status, grid.id, grid.block_size, fault.block_index, fault.thread_index);
    instance.is_error_hidden = std::getenv("CUDA_ENABLE_COREDUMP_ON_EXCEPTION") != nullptr;
    instance.error = instance.is_error_hidden ? CUDA_ERROR_LAUNCH_FAILED : fault.status;
}

} // namespace

CUctx_st primary_contexts[DEVICE_COUNT] = {{0, nullptr}, {1, nullptr}};
thread_local CUcontext current_context;
thread_local CUstreamCaptureMode capture_mode;

Lock lock_driver() { return Lock(driver_mutex); }

void fail_on_stale_handle() {
    std::fputs("simulator: a handle of another context, or of one that was reset, was used\n", stderr);
    std::abort();
}

void count_statistic(Statistic statistic) { statistics[int(statistic)]++; }

void record_elapsed_time(float milliseconds) {
    auto &maximum = statistics[int(Statistic::MaxElapsedMilliseconds)];
    maximum = std::max(maximum.load(), uint64_t(std::abs(milliseconds)));
}

CUresult with_instance(const std::function<CUresult(Lock &, Instance &)> &call) {
    Lock lock = lock_driver();
    if (!current_context) return CUDA_ERROR_INVALID_CONTEXT;
    if (!current_context->instance) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    const int error = current_context->instance->error;
    return error ? CUresult(error) : call(lock, *current_context->instance);
}

CUresult with_instance_outside_capture(const std::function<CUresult(Lock &, Instance &)> &call) {
    return with_instance([&](Lock &lock, Instance &instance) {
        for (CUstream stream : instance.streams) {
            if (!stream->capture || capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
            stream->capture->is_invalidated = true;
            return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
        }
        return call(lock, instance);
    });
}

void activate_context(CUctx_st &context) {
    static uint64_t last_id;
    if (context.instance) return;
    context.instance = new Instance;
    context.instance->id = ++last_id;
    create_stream(*context.instance, true);
}

void reset_context(Lock &lock, CUctx_st &context) {
    Instance *instance = std::exchange(context.instance, nullptr);
    if (!instance) return;
    instance->error = CUDA_ERROR_CONTEXT_IS_DESTROYED;
    wait_for(lock, *instance, list_all_commands(*instance));
    for (const auto &[address, allocation] : instance->allocations)
        mprotect((void *)address, allocation.first, PROT_NONE);
}

CUstream create_stream(Instance &instance, bool is_blocking) {
    instance.streams.push_back(new CUstream_st{&instance, is_blocking});
    std::thread(run_stream, instance.streams.back()).detach();
    return instance.streams.back();
}

CUstream resolve_stream(Instance &instance, CUstream stream) {
    if (!stream || stream == CU_STREAM_LEGACY) return instance.streams[0];
    if (stream == CU_STREAM_PER_THREAD) {
        CUstream &own = instance.per_thread_streams[std::this_thread::get_id()];
        return own = own ? own : create_stream(instance, true);
    }
    if (stream->instance != &instance) fail_on_stale_handle();
    return stream;
}

Dependency enqueue_command(Instance &instance, CUstream stream, Command command, Dependencies dependencies) {
    stream = resolve_stream(instance, stream);
    if (stream->capture) {
        stream->capture->nodes.push_back({command});
        return {stream, 0};
    }

    // The legacy default stream and the blocking streams wait for each other.
    for (CUstream other : instance.streams) {
        const bool has_default = stream == instance.streams[0] || other == instance.streams[0];
        if (has_default && stream->is_blocking && other->is_blocking)
            dependencies.push_back({other, other->enqueued_count});
    }
    stream->commands.emplace_back(std::move(dependencies), std::move(command));
    progress.notify_all();
    return {stream, ++stream->enqueued_count};
}

Command make_grid_command(Instance &instance, CUstream stream, Grid grid) {
    stream = resolve_stream(instance, stream);
    grid.id = grid.is_hip ? stream->dispatch_count++ : instance.next_grid_id++;
    grid.dispatch_packet = stream->dispatch_packets[grid.id % std::size(stream->dispatch_packets)];
    return [&instance, grid] { execute_grid(instance, grid); };
}

Dependencies list_all_commands(const Instance &instance) {
    Dependencies dependencies;
    for (CUstream stream : instance.streams) dependencies.push_back({stream, stream->enqueued_count});
    return dependencies;
}

bool are_complete(const Dependencies &dependencies) {
    const auto is_complete = [](Dependency dependency) {
        return dependency.stream->completed_count >= dependency.count;
    };
    return std::all_of(dependencies.begin(), dependencies.end(), is_complete);
}

CUresult wait_for(Lock &lock, Instance &instance, const Dependencies &dependencies) {
    progress.wait(lock, [&] { return are_complete(dependencies); });
    return instance.is_error_hidden.exchange(false) ? CUDA_SUCCESS : CUresult(instance.error.load());
}

unsigned get_register_count() {
    static const char *const register_count = std::getenv("SIMULATOR_REGISTERS");
    return register_count ? std::atoi(register_count) : 32;
}

CUresult enqueue_grid(Instance &instance, CUstream stream, const Grid &grid) {
    const uint64_t thread_count = get_volume(grid.block_size);
    if (thread_count == 0 || thread_count > 1024 || get_volume(grid.size) == 0) return CUDA_ERROR_INVALID_VALUE;
    if (grid.size.y > 65535 || grid.size.z > 65535) return CUDA_ERROR_INVALID_VALUE;
    if (thread_count * get_register_count() > REGISTERS_PER_BLOCK) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    enqueue_command(instance, stream, make_grid_command(instance, stream, grid));
    return CUDA_SUCCESS;
}

int launch_grid(Grid grid, void *stream) {
    return with_instance([&](Lock &, Instance &instance) { return enqueue_grid(instance, CUstream(stream), grid); });
}

const Function *intern_function(const void *address, Function function) {
    static auto &functions = *new std::map<std::pair<const void *, const Module *>, Function>;
    Lock lock = lock_driver();
    const auto [entry, is_new] = functions.try_emplace({address, function.module}, std::move(function));
    Dl_info symbol;
    if (is_new && dladdr(address, &symbol) && symbol.dli_sname) entry->second.name = symbol.dli_sname;
    return &entry->second;
}

void *get_symbol_memory(const void *variable) {
    void **memory = nullptr;
    with_instance([&](Lock &, Instance &instance) {
        void **&known = instance.symbols[(const char *)variable - (const char *)__builtin_thread_pointer()];
        memory = known = known ? known : new void *();
        return CUDA_SUCCESS;
    });
    return memory;
}

} // namespace simulator
