/* A loader layer that presents a CPU device as an integrated GPU. With CACHES_BUFFERS, kernels work on a private copy
 * of a buffer over host memory, which only reads and writes synchronize. It prints each such buffer's size. */
#include <stdio.h>
#include <stdlib.h>

#include "../../crates/cli/tests/programs/layer.h"

static cl_mem cached_buffer;
static char *host_memory;

static cl_int get_device_info(cl_device_id device, cl_device_info name, size_t capacity, void *value, size_t *size) {
    cl_int status = next_layer.clGetDeviceInfo(device, name, capacity, value, size);
    if (status == CL_SUCCESS && value && name == CL_DEVICE_TYPE) *(cl_device_type *)value = CL_DEVICE_TYPE_GPU;
    return status;
}

static cl_mem create_buffer(cl_context context, cl_mem_flags flags, size_t size, void *memory, cl_int *status) {
    if (flags & CL_MEM_USE_HOST_PTR) fprintf(stderr, "host buffer of %zu bytes\n", size);
    if (!(flags & CL_MEM_USE_HOST_PTR) || !getenv("CACHES_BUFFERS"))
        return next_layer.clCreateBuffer(context, flags, size, memory, status);
    host_memory = memory;
    flags ^= CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR;
    return cached_buffer = next_layer.clCreateBuffer(context, flags, size, memory, status);
}

static cl_int write_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset, size_t size,
                           const void *source, cl_uint wait_count, const cl_event *wait_list, cl_event *event) {
    if (buffer == cached_buffer) memcpy(host_memory + offset, source, size);
    return next_layer.clEnqueueWriteBuffer(queue, buffer, blocks, offset, size, source, wait_count, wait_list, event);
}

static cl_int read_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset, size_t size,
                          void *target, cl_uint wait_count, const cl_event *wait_list, cl_event *event) {
    if (buffer == cached_buffer) return memcpy(target, host_memory + offset, size), CL_SUCCESS;
    return next_layer.clEnqueueReadBuffer(queue, buffer, blocks, offset, size, target, wait_count, wait_list, event);
}

static cl_int release_buffer(cl_mem buffer) {
    if (buffer == cached_buffer) cached_buffer = NULL;
    return next_layer.clReleaseMemObject(buffer);
}

static void install_hooks(cl_icd_dispatch *dispatch) {
    dispatch->clGetDeviceInfo = get_device_info;
    dispatch->clCreateBuffer = create_buffer;
    dispatch->clEnqueueWriteBuffer = write_buffer;
    dispatch->clEnqueueReadBuffer = read_buffer;
    dispatch->clReleaseMemObject = release_buffer;
}
