// What kernels that are compiled as host C++ ask of the simulated driver.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

struct dim3 {
    unsigned x, y, z;
    dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

namespace simulator {

struct Grid {
    dim3 size, block_size;
    // CUDA's %gridid, or HIP's dispatch id, which is unique only within a stream.
    uint64_t id = 0;
    const void *dispatch_packet = nullptr;
    bool is_hip = false;
    std::function<void()> kernel = {};
};

struct Thread {
    const Grid *grid;
    dim3 block_index, index;
    unsigned lane;
};

// `Ballot` is over the lanes that reach one call together. The others wait for every lane of their mask.
enum class Operation { Ballot, Shuffle, Match, Barrier, Yield };
enum class Statistic { Atomics, Fences, VectorStores, MaxElapsedMilliseconds, StreamWrites, ContextWaits, Count };

const Thread &get_thread();
// Blocks the calling lane until the operation has its result. A mask of 0 is HIP's: the lanes that are there.
uint64_t run_collective(Operation operation, uint64_t mask = 0, uint64_t value = 0, unsigned source_lane = 0);
void count_statistic(Statistic statistic);
// Ends the kernel, and fails its context with `status`.
[[noreturn]] void raise_fault(int status);

int launch_grid(Grid grid, void *stream);
// A `__constant__` variable is thread-local here, and each launch loads it from the device memory that this gives.
void *get_symbol_memory(const void *variable);

struct Function;

// A translation unit's device code.
struct Module {
    std::map<std::string, const Function *> functions;
    // Each returns the calling thread's copy of a variable. Only a pointer has device memory.
    std::map<std::string, const void *(*)()> globals;
};

// What a `CUfunction` or a `CUkernel` points to.
struct Function {
    std::string name;
    // The offset and the size of each.
    std::vector<std::pair<size_t, size_t>> parameters;
    std::function<std::function<void()>(void **values)> bind_parameters;
    const Module *module;
    // The runtime's are `CUkernel` handles, which only the `cuKernel` queries accept.
    bool is_kernel_handle;
};

// Returns the one copy of `function` for the kernel at `address`, and names it after the kernel's symbol.
const Function *intern_function(const void *address, Function function);

// The build appends the registration of Kernscope's variables to each unit.
static Module &get_module() {
    static Module &module = *new Module;
    return module;
}

template <class... Parameter, size_t... index>
std::function<void()> bind_parameters(void (*kernel)(Parameter...), void **values, std::index_sequence<index...>) {
    return [kernel, arguments = std::tuple(*static_cast<Parameter *>(values[index])...)] {
        std::apply(kernel, arguments);
    };
}

template <class... Parameter> static const Function *get_function(void (*kernel)(Parameter...), bool is_kernel_handle) {
    Function function{{}, {}, {}, &get_module(), is_kernel_handle};
    [[maybe_unused]] size_t end = 0;
    (function.parameters.emplace_back(
         (end = (end + alignof(Parameter) - 1) / alignof(Parameter) * alignof(Parameter) + sizeof(Parameter)) -
             sizeof(Parameter),
         sizeof(Parameter)),
     ...);
    function.bind_parameters = [kernel](void **values) {
        return bind_parameters(kernel, values, std::index_sequence_for<Parameter...>());
    };
    return intern_function((const void *)kernel, std::move(function));
}

// The build replaces `kernel<<<shape>>>(arguments)` by `kernel * Launch(shape)(arguments)`. The runtime of each vendor
// defines that operator.
template <class... Argument> struct BoundLaunch {
    dim3 size, block_size;
    size_t shared_bytes;
    void *stream;
    std::tuple<Argument...> arguments;
};

struct Launch : BoundLaunch<> {
    Launch(dim3 size, dim3 block_size, size_t shared_bytes = 0, void *stream = nullptr)
        : BoundLaunch{size, block_size, shared_bytes, stream, {}} {}
    template <class... Argument> BoundLaunch<Argument...> operator()(Argument... argument) const {
        return {size, block_size, shared_bytes, stream, {argument...}};
    }
};

// A pointer to each element, and a null one.
template <class... Parameter> std::vector<void *> list_addresses(std::tuple<Parameter...> &values) {
    return std::apply([](auto &...value) { return std::vector<void *>{(void *)&value..., nullptr}; }, values);
}

} // namespace simulator

// A module that cuModuleLoad takes is a shared library. It has this for each kernel that cuModuleGetFunction is to
// find.
#define SIMULATOR_EXPORT(name)                                                                                         \
    static const auto *const simulator_function_##name = simulator::get_module().functions[#name] =                    \
        simulator::get_function(name, false);
extern "C" __attribute__((weak)) simulator::Module *simulator_get_module() { return &simulator::get_module(); }
