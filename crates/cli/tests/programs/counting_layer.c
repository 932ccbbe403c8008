/* A third-party loader layer that prints each kernel argument and launch to stdout. */
#include <stdio.h>

#include "layer.h"

static cl_int set_argument(cl_kernel kernel, cl_uint index, size_t size, const void *value) {
    printf("argument %u\n", index);
    return next_layer.clSetKernelArg(kernel, index, size, value);
}

static cl_int enqueue_kernel(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions, const size_t *offset,
                             const size_t *global, const size_t *local, cl_uint count, const cl_event *waits,
                             cl_event *event) {
    printf("launch\n");
    return next_layer.clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, global, local, count, waits, event);
}

static void install_hooks(cl_icd_dispatch *dispatch) {
    dispatch->clSetKernelArg = set_argument;
    dispatch->clEnqueueNDRangeKernel = enqueue_kernel;
}
