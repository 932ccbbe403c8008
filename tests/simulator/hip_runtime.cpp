// The exports of a simulated libamdhip64.so.7, over the simulated CUDA driver. Where the two differ, it follows ROCm 7.
#include <cstdio>
#include <cstdlib>

#include "context.h"

using namespace simulator;

#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);

namespace {

thread_local int current_device, last_error;

// Every thread has a device from its first call on. An error stays until the program takes it.
template <class Call> int call_on_device(Call call) {
    cuDevicePrimaryCtxRetain(&current_context, current_device);
    const int status = call();
    if (status != CUDA_SUCCESS && status != CUDA_ERROR_NOT_READY) last_error = status;
    return status;
}

// Variables of modules keep their memory and their values.
int reset_device() {
    Lock lock = lock_driver();
    const auto symbols = current_context->instance->symbols;
    reset_context(lock, *current_context);
    activate_context(*current_context);
    current_context->instance->symbols = symbols;
    return 0;
}

// The id has 32 bits, and is 0 for an address that the runtime does not know.
int get_buffer_id(CUpointer_attribute attribute, uint32_t *id, CUdeviceptr address) {
    return with_instance([&](Lock &, Instance &instance) {
        const auto found = instance.allocations.find(address);
        *id = found == instance.allocations.end() ? 0 : found->second.second;
        return attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    });
}

} // namespace

namespace simulator {
void launch_from_runtime(Grid grid, void *stream) {
    grid.is_hip = true;
    call_on_device([&] { return launch_grid(grid, stream); });
}
} // namespace simulator

extern "C" uint64_t get_dispatch_id() __asm("llvm.amdgcn.dispatch.id");
uint64_t get_dispatch_id() { return get_thread().grid->id; }

extern "C" int hipSetDevice(int device) { return current_device = device, 0; }
extern "C" int hipPeekAtLastError() { return last_error; }
extern "C" int hipGetLastError() { return std::exchange(last_error, 0); }

extern "C" int hipCtxSetCurrent(CUcontext) {
    std::fputs("simulator: hipCtxSetCurrent is a use after free in an exit handler; use hipSetDevice\n", stderr);
    std::abort();
}

#define HIP_CALL(signature, call)                                                                                      \
    extern "C" int signature {                                                                                         \
        return call_on_device([&] { return int(call); });                                                              \
    }
HIP_CALL(hipCtxGetCurrent(CUcontext *context), cuCtxGetCurrent(context))
HIP_CALL(hipDeviceGetName(char *name, int capacity, int device), cuDeviceGetName(name, capacity, device))
HIP_CALL(hipDeviceReset(), reset_device())
HIP_CALL(hipDeviceSynchronize(), cuCtxSynchronize())
HIP_CALL(hipDrvPointerGetAttributes(unsigned, CUpointer_attribute *attributes, uint32_t **values, CUdeviceptr address),
         get_buffer_id(attributes[0], values[0], address))
HIP_CALL(hipEventCreateWithFlags(CUevent *event, unsigned flags), cuEventCreate(event, flags))
HIP_CALL(hipEventDestroy(CUevent event), cuEventDestroy(event))
HIP_CALL(hipEventElapsedTime(float *milliseconds, CUevent start, CUevent end),
         cuEventElapsedTime(milliseconds, start, end))
HIP_CALL(hipEventQuery(CUevent event), cuEventQuery(event))
HIP_CALL(hipEventRecord(CUevent event, CUstream stream), cuEventRecord(event, stream))
HIP_CALL(hipEventSynchronize(CUevent event), cuEventSynchronize(event))
HIP_CALL(hipFree(CUdeviceptr address), cuMemFree(address))
HIP_CALL(hipGetDevice(int *device), cuCtxGetDevice(device))
HIP_CALL(hipGetDeviceCount(int *count), cuDeviceGetCount(count))
HIP_CALL(hipGetSymbolAddress(void **address, const void *variable), !(*address = get_symbol_memory(variable)))
HIP_CALL(hipHostGetDevicePointer(CUdeviceptr *address, void *memory, unsigned flags),
         cuMemHostGetDevicePointer(address, memory, flags))
HIP_CALL(hipHostRegister(void *memory, size_t bytes, unsigned flags), cuMemHostRegister(memory, bytes, flags))
HIP_CALL(hipHostUnregister(void *memory), cuMemHostUnregister(memory))
HIP_CALL(hipMalloc(CUdeviceptr *address, size_t bytes), cuMemAlloc(address, bytes))
HIP_CALL(hipMemcpy(void *to, CUdeviceptr from, size_t bytes, int), cuMemcpyDtoHAsync(to, from, bytes, nullptr))
HIP_CALL(hipMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream),
         cuMemcpyDtoHAsync(to, from, bytes, stream))
HIP_CALL(hipMemcpyHtoDAsync(CUdeviceptr to, void *from, size_t bytes, CUstream stream),
         cuMemcpyHtoDAsync(to, from, bytes, stream))
HIP_CALL(hipMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream),
         cuMemsetD32Async(to, value, count, stream))
HIP_CALL(hipStreamCreate(CUstream *stream), cuStreamCreate(stream, 0))
HIP_CALL(hipStreamCreateWithPriority(CUstream *stream, unsigned flags, int), cuStreamCreate(stream, flags))
HIP_CALL(hipStreamDestroy(CUstream stream), cuStreamDestroy(stream))
HIP_CALL(hipStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status), cuStreamIsCapturing(stream, status))
HIP_CALL(hipStreamSynchronize(CUstream stream), cuStreamSynchronize(stream))
HIP_CALL(hipThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode), cuThreadExchangeStreamCaptureMode(mode))
