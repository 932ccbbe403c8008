// The exports of a simulated libcuda.so.1 for devices, memory, streams and events. NVIDIA's cuda.h checks their
// signatures.
#include <dlfcn.h>
#include <sys/mman.h>

#include <cstring>
#include <string>

#include "context.h"

using namespace simulator;

// CUDA 13's header names later versions of these. The driver still exports the first.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);

namespace {

constexpr size_t MEMORY_BYTES = size_t(64) << 30;

CUresult with_event(CUevent event, const std::function<CUresult(Lock &, Instance &)> &call) {
    return with_instance_outside_capture([&](Lock &lock, Instance &instance) {
        if (event->instance != &instance) fail_on_stale_handle();
        return call(lock, instance);
    });
}

// The driver takes a stream of any context.
CUresult with_stream(CUstream stream, const std::function<CUresult(Lock &, Instance &)> &call) {
    const CUcontext caller_context = current_context;
    for (CUctx_st &primary : primary_contexts)
        if (stream > CU_STREAM_PER_THREAD && primary.instance == stream->instance) current_context = &primary;
    const CUresult status = with_instance(call);
    current_context = caller_context;
    return status;
}

// The host waits for a copy, as it does for one of pageable memory.
CUresult copy_memory(void *to, const void *from, size_t bytes, CUstream stream) {
    return with_instance([&](Lock &lock, Instance &instance) {
        return wait_for(lock, instance, {enqueue_command(instance, stream, [=] { std::memcpy(to, from, bytes); })});
    });
}

} // namespace

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *count) { return set_result(count, DEVICE_COUNT); }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return set_result(device, ordinal); }

CUresult cuDeviceGetName(char *name, int capacity, CUdevice device) {
    std::snprintf(name, capacity, "Simulated GPU %d", device);
    return CUDA_SUCCESS;
}

// The limits are an H100's.
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
    static const auto &values = *new std::map<CUdevice_attribute, int>{
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 1024},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, 1024},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 64},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, 0x7fffffff},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 65535},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 65535},
        {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, 65536},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 232448},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9},
    };
    return set_result(value, values.count(attribute) ? values.at(attribute) : 0);
}

CUresult cuGetErrorString(CUresult, const char **text) { return set_result(text, "a simulated error"); }
CUresult cuGetExportTable(const void **, const CUuuid *) { return CUDA_ERROR_INVALID_VALUE; }

// Every result is an exported function, as in NVIDIA's driver.
CUresult cuGetProcAddress(const char *name, void **function, int, cuuint64_t flags, CUdriverProcAddressQueryResult *) {
    Dl_info self;
    dladdr((void *)&MEMORY_BYTES, &self);
    void *library = dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    const bool is_per_thread = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    for (const char *suffix : {is_per_thread ? "_ptsz" : "_v2", "_v2", ""})
        if ((*function = dlsym(library, (std::string(name) + suffix).c_str()))) return CUDA_SUCCESS;
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    Lock lock = lock_driver();
    activate_context(primary_contexts[device]);
    return set_result(context, &primary_contexts[device]);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }

CUresult cuDevicePrimaryCtxReset(CUdevice device) {
    Lock lock = lock_driver();
    reset_context(lock, primary_contexts[device]);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *, int *is_active) {
    Lock lock = lock_driver();
    return set_result(is_active, primary_contexts[device].instance != nullptr);
}

CUresult cuCtxGetCurrent(CUcontext *context) { return set_result(context, current_context); }
CUresult cuCtxSetCurrent(CUcontext context) { return set_result(&current_context, context); }
CUresult cuCtxGetDevice(CUdevice *device) { return set_result(device, current_context->device); }

CUresult cuCtxGetId(CUcontext context, unsigned long long *id) {
    Lock lock = lock_driver();
    return context->instance ? set_result(id, context->instance->id) : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

// It conflicts with a capture in every mode.
CUresult cuCtxSynchronize() {
    CUstreamCaptureMode mode = std::exchange(capture_mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
    CUresult status = with_instance_outside_capture(
        [](Lock &lock, Instance &instance) { return wait_for(lock, instance, list_all_commands(instance)); });
    capture_mode = mode;
    count_statistic(Statistic::ContextWaits);
    return status;
}

CUresult cuCtxRecordEvent(CUcontext, CUevent event) {
    return with_event(event, [&](Lock &, Instance &instance) {
        return set_result(&event->dependencies, list_all_commands(instance));
    });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    return set_result(mode, std::exchange(capture_mode, *mode));
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    return with_instance_outside_capture([&](Lock &, Instance &instance) {
        static uint64_t last_buffer_id;
        if (bytes > MEMORY_BYTES) return CUDA_ERROR_OUT_OF_MEMORY;
        void *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        // New device memory is not zeroed.
        std::memset(memory, 0xa5, std::min<size_t>(bytes, 16 << 20));
        instance.allocations[CUdeviceptr(memory)] = {bytes, ++last_buffer_id};
        return set_result(address, memory);
    });
}

CUresult cuMemFree(CUdeviceptr address) {
    return with_instance_outside_capture([&](Lock &lock, Instance &instance) {
        if (!instance.allocations.count(address)) return CUDA_ERROR_INVALID_VALUE;
        const CUresult status = wait_for(lock, instance, list_all_commands(instance));
        mprotect((void *)address, instance.allocations.at(address).first, PROT_NONE);
        instance.allocations.erase(address);
        return status;
    });
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream) { return cuMemAlloc(address, bytes); }

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    return with_instance([&](Lock &, Instance &instance) {
        *free_bytes = MEMORY_BYTES;
        for (const auto &[address, allocation] : instance.allocations) *free_bytes -= allocation.first;
        return set_result(total_bytes, MEMORY_BYTES);
    });
}

CUresult cuMemHostRegister(void *memory, size_t bytes, unsigned) {
    return with_instance_outside_capture(
        [&](Lock &, Instance &instance) { return set_result(&instance.registrations[memory], bytes); });
}

CUresult cuMemHostUnregister(void *memory) {
    return with_instance([&](Lock &, Instance &instance) {
        return instance.registrations.erase(memory) ? CUDA_SUCCESS : CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
    });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *memory, unsigned) {
    return with_instance([&](Lock &, Instance &instance) {
        return instance.registrations.count(memory) ? set_result(address, memory) : CUDA_ERROR_INVALID_VALUE;
    });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    return copy_memory((void *)to, from, bytes, stream);
}

// The host does not wait for a copy to pinned memory.
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return with_instance([&](Lock &lock, Instance &instance) {
        const Dependency copy = enqueue_command(instance, stream, [=] { std::memcpy(to, (void *)from, bytes); });
        for (const auto &[start, length] : instance.registrations)
            if (size_t(to) - size_t(start) < length) return CUDA_SUCCESS;
        return wait_for(lock, instance, {copy});
    });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *user_data) {
    return with_instance([&](Lock &, Instance &instance) {
        enqueue_command(instance, stream, [=] { function(user_data); });
        return CUDA_SUCCESS;
    });
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count, CUstream stream) {
    Grid grid;
    grid.kernel = [=] { std::fill_n((unsigned *)address, count, value); };
    return CUresult(launch_grid(grid, stream));
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) { return cuMemcpyHtoDAsync(to, from, bytes, 0); }
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) { return copy_memory(to, (void *)from, bytes, 0); }
CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t count) { return cuMemsetD32Async(to, value, count, 0); }

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned) {
    if (DISCARDS_LAUNCHES) return set_result((cuuint32_t *)address, value);
    static const bool is_supported = !std::getenv("SIMULATOR_NO_STREAM_WRITES");
    return with_stream(stream, [&](Lock &, Instance &instance) {
        if (!is_supported) return CUDA_ERROR_NOT_SUPPORTED;
        count_statistic(Statistic::StreamWrites);
        enqueue_command(instance, stream, [=] { __atomic_store_n((cuuint32_t *)address, value, __ATOMIC_RELEASE); });
        return CUDA_SUCCESS;
    });
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    return with_instance([&](Lock &, Instance &instance) {
        return set_result(stream, create_stream(instance, !(flags & CU_STREAM_NON_BLOCKING)));
    });
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int) { return cuStreamCreate(stream, flags); }

CUresult cuStreamDestroy(CUstream stream) {
    return with_instance([&](Lock &, Instance &instance) { return resolve_stream(instance, stream), CUDA_SUCCESS; });
}

CUresult cuStreamSynchronize(CUstream stream) {
    return with_instance_outside_capture([&](Lock &lock, Instance &instance) {
        return wait_for(lock, instance, {enqueue_command(instance, stream, [] {})});
    });
}

CUresult cuStreamQuery(CUstream stream) {
    return with_instance_outside_capture([&](Lock &, Instance &instance) {
        stream = resolve_stream(instance, stream);
        return are_complete({{stream, stream->enqueued_count}}) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
    });
}

// As in older drivers, it invalidates a capture.
CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
    Lock lock = lock_driver();
    if (stream->capture) stream->capture->is_invalidated = true;
    for (CUctx_st &primary : primary_contexts)
        if (primary.instance == stream->instance) return set_result(context, &primary);
    fail_on_stale_handle();
}

CUresult cuStreamGetFlags(CUstream stream, unsigned *flags) {
    return set_result(flags, stream->is_blocking ? 0 : CU_STREAM_NON_BLOCKING);
}

// A stream that waits for a captured event joins the capture.
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
    return with_instance([&](Lock &, Instance &instance) {
        if (event->capture) return set_result(&resolve_stream(instance, stream)->capture, event->capture);
        return enqueue_command(
                   instance, stream, [] {}, event->dependencies),
               CUDA_SUCCESS;
    });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    if (DISCARDS_LAUNCHES) return set_result(status, CU_STREAM_CAPTURE_STATUS_NONE);
    return with_stream(stream, [&](Lock &, Instance &instance) {
        return set_result(status, resolve_stream(instance, stream)->capture != nullptr);
    });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
    return with_instance([&](Lock &, Instance &) { return set_result(&stream->capture, new CUgraph_st); });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    return with_instance([&](Lock &, Instance &instance) {
        *graph = stream->capture;
        for (CUstream joined : instance.streams)
            if (joined->capture == *graph) joined->capture = nullptr;
        return (*graph)->is_invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
    });
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    return with_instance([&](Lock &, Instance &instance) {
        return set_result(event, new CUevent_st{&instance, !(flags & CU_EVENT_DISABLE_TIMING)});
    });
}

CUresult cuEventDestroy(CUevent event) {
    return with_event(event, [](Lock &, Instance &) { return CUDA_SUCCESS; });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    if (DISCARDS_LAUNCHES) return CUDA_SUCCESS;
    return with_instance([&](Lock &, Instance &instance) {
        if (event->instance != &instance) fail_on_stale_handle();
        if ((event->capture = resolve_stream(instance, stream)->capture)) return CUDA_SUCCESS;
        event->dependencies = {
            enqueue_command(instance, stream, [event] { event->time = std::chrono::steady_clock::now(); })};
        return CUDA_SUCCESS;
    });
}

CUresult cuEventQuery(CUevent event) {
    return with_event(event, [&](Lock &, Instance &) {
        return are_complete(event->dependencies) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
    });
}

CUresult cuEventSynchronize(CUevent event) {
    return with_event(event, [&](Lock &lock, Instance &instance) {
        return wait_for(lock, instance, Dependencies(event->dependencies));
    });
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    return with_event(start, [&](Lock &, Instance &) {
        if (!start->is_timed || !end->is_timed) return CUDA_ERROR_INVALID_HANDLE;
        if (!are_complete(start->dependencies) || !are_complete(end->dependencies)) return CUDA_ERROR_NOT_READY;
        *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count();
        record_elapsed_time(*milliseconds);
        return CUDA_SUCCESS;
    });
}
