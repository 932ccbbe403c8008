// CUDA's intrinsics, and a small runtime over the driver API. NVIDIA's own runtime refuses a simulated driver.
#pragma once

#include <cuda.h>

#include <cstdlib>
#include <string_view>

#include "device_language.h"

#define __CUDACC__ 1
#define __CUDA_ARCH__ 900

#define __activemask() ((unsigned)simulator::run_collective(simulator::Operation::Ballot, 0, 1))
#define __popc __builtin_popcount
#define __ffs __builtin_ffs

inline unsigned __shfl_sync(unsigned mask, unsigned value, int lane) {
    return (unsigned)simulator::run_collective(simulator::Operation::Shuffle, mask, value, lane);
}
inline unsigned __match_any_sync(unsigned mask, unsigned long long value) {
    return (unsigned)simulator::run_collective(simulator::Operation::Match, mask, value);
}
inline void __nanosleep(unsigned nanoseconds) {
    if (simulator::get_thread().lane == 0) usleep(nanoseconds / 1000);
    simulator::run_collective(simulator::Operation::Yield);
}

// The build replaces each `asm volatile` by a call of this, with its template and its operands.
namespace simulator {
template <class Register> void run_ptx(std::string_view instruction, Register &result) {
    if constexpr (std::is_integral_v<Register>) {
        if (instruction == "mov.u64 %0, %%gridid;") return void(result = get_thread().grid->id);
        if (instruction == "mov.u32 %0, %%laneid;") return void(result = get_thread().lane);
        if (instruction == "mov.u32 %0, %%lanemask_lt;") return void(result = (1u << get_thread().lane) - 1);
    }
    if (!instruction.empty()) std::abort();
}

inline void run_ptx(std::string_view instruction, unsigned *address, unsigned x, unsigned y, unsigned z, unsigned w) {
    if (instruction != "st.volatile.global.v4.u32 [%0], {%1, %2, %3, %4};") std::abort();
    if ((uintptr_t)address % 16 != 0) raise_fault(CUDA_ERROR_MISALIGNED_ADDRESS);
    count_statistic(Statistic::VectorStores);
    const unsigned words[4] = {x, y, z, w};
    std::memcpy(address, words, sizeof words);
}
} // namespace simulator

inline void __trap() { simulator::raise_fault(CUDA_ERROR_LAUNCH_FAILED); }

// The runtime's codes, handles and structs are the driver's.
using cudaError_t = int;
using cudaEvent_t = CUevent;
using cudaStream_t = CUstream;
using cudaGraph_t = CUgraph;
using cudaGraphExec_t = CUgraphExec;
enum { cudaSuccess, cudaStreamNonBlocking = 1, cudaStreamCaptureModeGlobal = 0, cudaMemcpyDeviceToHost = 2 };
enum { cudaMemcpyHostToDevice = 1, cudaErrorNotReady = CUDA_ERROR_NOT_READY };
#define cudaStreamPerThread CU_STREAM_PER_THREAD
#define cudaLaunchAttributeProgrammaticStreamSerialization CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION

struct cudaLaunchAttribute {
    CUlaunchAttributeID id;
    CUlaunchAttributeValue val;
};
struct cudaLaunchConfig_t {
    dim3 grid_size, block_size;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
    cudaLaunchAttribute *attrs;
    unsigned numAttrs;
};

namespace simulator {
inline thread_local int current_device, last_error;

// Makes the device's primary context current, and creates it if need be, as every call of the runtime does.
template <class Call> cudaError_t call_in_context(Call call) {
    CUcontext context;
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, current_device);
    cuCtxSetCurrent(context);
    const int status = call();
    if (status != 0 && status != CUDA_ERROR_NOT_READY) last_error = status;
    return status;
}

// NVIDIA's runtime finds the driver's functions in this way, and a program may link to them, as the calls below do.
template <class Function> Function *find_driver_function(const char *name) {
#if defined(SIMULATOR_PER_THREAD_STREAM)
    const int flags = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
#else
    const int flags = CU_GET_PROC_ADDRESS_LEGACY_STREAM;
#endif
    void *function;
    return cuGetProcAddress(name, &function, CUDA_VERSION, flags, nullptr) ? nullptr : (Function *)function;
}

template <class... Parameter, class... Argument>
static void operator*(void (*kernel)(Parameter...), BoundLaunch<Argument...> launch) {
    static auto *const launch_kernel = find_driver_function<decltype(cuLaunchKernel)>("cuLaunchKernel");
    std::tuple<Parameter...> values = launch.arguments;
    const dim3 size = launch.size, block = launch.block_size;
    call_in_context([&] {
        return launch_kernel(CUfunction(get_function(kernel, true)), size.x, size.y, size.z, block.x, block.y, block.z,
                             launch.shared_bytes, CUstream(launch.stream), list_addresses(values).data(), nullptr);
    });
}
} // namespace simulator

#define RUNTIME_CALL(signature, call)                                                                                  \
    inline cudaError_t signature {                                                                                     \
        return simulator::call_in_context([&] { return (int)(call); });                                                \
    }
RUNTIME_CALL(cudaDeviceSynchronize(), cuCtxSynchronize())
RUNTIME_CALL(cudaGetDeviceCount(int *count), cuDeviceGetCount(count))
RUNTIME_CALL(cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes), cuMemGetInfo(free_bytes, total_bytes))
RUNTIME_CALL(cudaMalloc(void *address, size_t bytes), cuMemAlloc((CUdeviceptr *)address, bytes))
RUNTIME_CALL(cudaMallocAsync(void *address, size_t bytes, cudaStream_t stream),
             cuMemAllocAsync((CUdeviceptr *)address, bytes, stream))
RUNTIME_CALL(cudaFree(void *address), cuMemFree((CUdeviceptr)address))
RUNTIME_CALL(cudaMemset(void *address, int value, size_t bytes),
             cuMemsetD32((CUdeviceptr)address, 0x01010101u * value, bytes / 4))
RUNTIME_CALL(cudaMemcpy(void *to, const void *from, size_t bytes, int direction),
             direction == cudaMemcpyDeviceToHost ? cuMemcpyDtoH(to, (CUdeviceptr)from, bytes)
                                                 : cuMemcpyHtoD((CUdeviceptr)to, from, bytes))
RUNTIME_CALL(cudaEventCreate(cudaEvent_t *event), cuEventCreate(event, 0))
RUNTIME_CALL(cudaEventDestroy(cudaEvent_t event), cuEventDestroy(event))
RUNTIME_CALL(cudaEventRecord(cudaEvent_t event, cudaStream_t stream), cuEventRecord(event, stream))
RUNTIME_CALL(cudaEventQuery(cudaEvent_t event), cuEventQuery(event))
RUNTIME_CALL(cudaEventSynchronize(cudaEvent_t event), cuEventSynchronize(event))
RUNTIME_CALL(cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event), cuStreamWaitEvent(stream, event, 0))
RUNTIME_CALL(cudaStreamQuery(cudaStream_t stream), cuStreamQuery(stream))
RUNTIME_CALL(cudaStreamDestroy(cudaStream_t stream), cuStreamDestroy(stream))
RUNTIME_CALL(cudaGraphGetNodes(cudaGraph_t graph, CUgraphNode *nodes, size_t *count),
             cuGraphGetNodes(graph, nodes, count))
RUNTIME_CALL(cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags), cuStreamCreate(stream, flags))
RUNTIME_CALL(cudaStreamCreate(cudaStream_t *stream), cuStreamCreate(stream, 0))
RUNTIME_CALL(cudaStreamSynchronize(cudaStream_t stream), cuStreamSynchronize(stream))
RUNTIME_CALL(cudaStreamBeginCapture(cudaStream_t stream, int mode),
             cuStreamBeginCapture(stream, (CUstreamCaptureMode)mode))
RUNTIME_CALL(cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph), cuStreamEndCapture(stream, graph))
RUNTIME_CALL(cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph),
             cuGraphInstantiate(executable, graph, 0))
RUNTIME_CALL(cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream), cuGraphLaunch(graph, stream))
template <class Variable>
RUNTIME_CALL(cudaGetSymbolAddress(void **address, const Variable &variable),
             !(*address = simulator::get_symbol_memory(&variable)))
#undef RUNTIME_CALL

template <class... Parameter>
static cudaError_t cudaLaunchCooperativeKernel(void (*kernel)(Parameter...), dim3 size, dim3 block, void **values) {
    return simulator::call_in_context([&] {
        return cuLaunchCooperativeKernel(CUfunction(simulator::get_function(kernel, true)), size.x, size.y, size.z,
                                         block.x, block.y, block.z, 0, nullptr, values);
    });
}

template <class... Parameter, class... Argument>
static cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Parameter...),
                                      Argument... argument) {
    const auto [size, block, shared_bytes, stream, attributes, attribute_count] = *config;
    const CUlaunchConfig driver_config = {size.x,
                                          size.y,
                                          size.z,
                                          block.x,
                                          block.y,
                                          block.z,
                                          unsigned(shared_bytes),
                                          stream,
                                          (CUlaunchAttribute *)attributes,
                                          attribute_count};
    std::tuple<Parameter...> values(argument...);
    return simulator::call_in_context([&] {
        return cuLaunchKernelEx(&driver_config, CUfunction(simulator::get_function(kernel, true)),
                                simulator::list_addresses(values).data(), nullptr);
    });
}

inline cudaError_t cudaSetDevice(int device) {
    simulator::current_device = device;
    return simulator::call_in_context([] { return 0; });
}
inline cudaError_t cudaDeviceReset() { return cuDevicePrimaryCtxReset(simulator::current_device); }
inline cudaError_t cudaPeekAtLastError() { return simulator::last_error; }
inline cudaError_t cudaGetLastError() { return std::exchange(simulator::last_error, 0); }

inline const char *cudaGetErrorName(cudaError_t status) {
    switch (status) {
    case CUDA_SUCCESS:
        return "cudaSuccess";
    case CUDA_ERROR_ILLEGAL_ADDRESS:
        return "cudaErrorIllegalAddress";
    case CUDA_ERROR_LAUNCH_FAILED:
        return "cudaErrorLaunchFailure";
    case CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES:
        return "cudaErrorLaunchOutOfResources";
    default:
        return "another error";
    }
}
