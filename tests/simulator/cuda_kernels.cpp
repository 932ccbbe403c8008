// The exports of a simulated libcuda.so.1 for modules, kernels and graphs.
#include <dlfcn.h>

#include <cstring>

#include "context.h"

using namespace simulator;

extern "C" decltype(cuLaunchKernel) cuLaunchKernel_ptsz;

namespace {

constexpr int MAX_DYNAMIC_SHARED_BYTES = 48 << 10;

// No PTX runs here, so Kernscope's one PTX kernel is built in.
void write_grid_key(uint64_t *result) { __atomic_store_n(result, get_thread().grid->id + 1, __ATOMIC_RELEASE); }

const Module *create_marker_module() {
    auto *marker = new Function(*get_function(write_grid_key, false));
    marker->name = "kernscope_marker";
    get_module().functions[marker->name] = marker;
    return marker->module;
}

const Function &to_function(const void *handle) { return *static_cast<const Function *>(handle); }

// Each query takes only its own kind of handle.
template <class Result, class Value>
CUresult query(const void *handle, bool is_kernel_query, Result *result, Value value) {
    return to_function(handle).is_kernel_handle == is_kernel_query ? set_result(result, value)
                                                                   : CUDA_ERROR_INVALID_HANDLE;
}

CUresult query_parameter(const void *handle, bool is_kernel_query, size_t index, size_t *offset, size_t *size) {
    const auto &parameters = to_function(handle).parameters;
    if (index >= parameters.size()) return CUDA_ERROR_INVALID_VALUE;
    *offset = parameters[index].first;
    return query(handle, is_kernel_query, size, parameters[index].second);
}

int get_attribute(CUfunction_attribute attribute) {
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        return std::min(1024u, 65536 / get_register_count() / 128 * 128);
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
        return get_register_count();
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
        return MAX_DYNAMIC_SHARED_BYTES;
    default:
        return 0;
    }
}

} // namespace

// Loading waits for the context, as lazy loading can.
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    static const Module *const marker_module = create_marker_module();
    return with_instance_outside_capture([&](Lock &lock, Instance &instance) {
        if (!std::strstr((const char *)image, ".entry kernscope_marker")) return CUDA_ERROR_NO_BINARY_FOR_GPU;
        *module = CUmodule(marker_module);
        return wait_for(lock, instance, list_all_commands(instance));
    });
}

CUresult cuModuleLoad(CUmodule *module, const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    if (!library) return CUDA_ERROR_FILE_NOT_FOUND;
    return set_result(module, ((decltype(&simulator_get_module))dlsym(library, "simulator_get_module"))());
}

CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    const auto &functions = ((Module *)module)->functions;
    return functions.count(name) ? set_result(function, functions.at(name)) : CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *bytes, CUmodule module, const char *name) {
    const auto &globals = ((Module *)module)->globals;
    if (!globals.count(name)) return CUDA_ERROR_NOT_FOUND;
    *bytes = sizeof(void *);
    return set_result(address, globals.at(name) ? get_symbol_memory(globals.at(name)()) : module);
}

CUresult cuLibraryGetGlobal(CUdeviceptr *address, size_t *bytes, CUlibrary library, const char *name) {
    return cuModuleGetGlobal(address, bytes, CUmodule(library), name);
}

CUresult cuFuncGetName(const char **name, CUfunction handle) {
    return query(handle, false, name, to_function(handle).name.c_str());
}
CUresult cuKernelGetName(const char **name, CUkernel handle) {
    return query(handle, true, name, to_function(handle).name.c_str());
}
CUresult cuFuncGetModule(CUmodule *module, CUfunction handle) {
    return query(handle, false, module, to_function(handle).module);
}
CUresult cuKernelGetLibrary(CUlibrary *library, CUkernel handle) {
    return query(handle, true, library, to_function(handle).module);
}

CUresult cuFuncGetParamInfo(CUfunction handle, size_t index, size_t *offset, size_t *size) {
    return query_parameter(handle, false, index, offset, size);
}

CUresult cuKernelGetParamInfo(CUkernel handle, size_t index, size_t *offset, size_t *size) {
    return query_parameter(handle, true, index, offset, size);
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction handle) {
    return query(handle, false, value, get_attribute(attribute));
}

CUresult cuKernelGetAttribute(int *value, CUfunction_attribute attribute, CUkernel handle, CUdevice) {
    return query(handle, true, value, get_attribute(attribute));
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **values,
                        void **) {
    if (DISCARDS_LAUNCHES) return CUDA_SUCCESS;
    Grid grid{dim3(grid_x, grid_y, grid_z), dim3(block_x, block_y, block_z)};
    grid.kernel = to_function(function).bind_parameters(values);
    return with_instance([&](Lock &, Instance &instance) {
        if (shared_bytes > MAX_DYNAMIC_SHARED_BYTES) return CUDA_ERROR_INVALID_VALUE;
        const CUresult status = enqueue_grid(instance, stream, grid);
        if (CUgraph graph = resolve_stream(instance, stream)->capture; graph && status == CUDA_SUCCESS)
            graph->nodes.back().launch = {function, grid_x, grid_y, grid_z, block_x, block_y, block_z, 0, 0, 0, 0, 0};
        return status;
    });
}

CUresult cuLaunchKernel_ptsz(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                             unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **values,
                             void **extra) {
    return cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes,
                          stream ? stream : CU_STREAM_PER_THREAD, values, extra);
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                                   CUstream stream, void **values) {
    return cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream, values,
                          nullptr);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **values, void **extra) {
    return cuLaunchKernel(function, config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX,
                          config->blockDimY, config->blockDimZ, config->sharedMemBytes, config->hStream, values, extra);
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    for (size_t index = 0; nodes && index < *count; index++) nodes[index] = &graph->nodes.at(index);
    return set_result(count, graph->nodes.size());
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) {
    return set_result(type, node->launch.func ? CU_GRAPH_NODE_TYPE_KERNEL : CU_GRAPH_NODE_TYPE_EMPTY);
}

CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *launch) {
    return set_result(launch, node->launch);
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, unsigned long long) {
    return graph->is_invalidated ? CUDA_ERROR_INVALID_VALUE : set_result(executable, new CUgraph_st(*graph));
}

// A graph's nodes keep their grid ids in every replay.
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    return with_instance([&](Lock &, Instance &instance) {
        for (const auto &node : CUgraph(executable)->nodes) enqueue_command(instance, stream, node.command);
        return CUDA_SUCCESS;
    });
}
