/* Scenarios whose findings have one deciding fact. */
#include "opencl_host.h"

static const char *const SOURCE = "#define SCALE(name) kernel void name(global float *values, float factor, int n)\n"
                                  "SCALE(scale) { values[0] *= factor * n; }";

static char host[4096];

static cl_mem create_image(cl_channel_type type, size_t width) {
    cl_image_desc descriptor = {.image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = width, .image_height = 4};
    return clCreateImage(context, 0, &(cl_image_format){CL_RGBA, type}, &descriptor, NULL, NULL);
}

#define CREATE_SUB_BUFFER(parent, flags, origin, size)                                                                 \
    clCreateSubBuffer(parent, flags, CL_BUFFER_CREATE_TYPE_REGION, &(cl_buffer_region){origin, size}, NULL)

/* Each call that fails is followed by text that its explanation must contain. */
static void run_calls(void) {
    cl_mem buffer = clCreateBuffer(context, CL_MEM_READ_ONLY | CL_MEM_HOST_WRITE_ONLY, 1024, NULL, NULL);
    cl_mem image = create_image(CL_FLOAT, 8), other_image = create_image(CL_UNORM_INT8, 8);
    cl_context other_context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_mem foreign = clCreateBuffer(other_context, 0, 64, NULL, NULL);
    cl_event gate = clCreateUserEvent(context, NULL), foreign_gate = clCreateUserEvent(other_context, NULL);
    size_t zeros[] = {0, 0, 0}, region[] = {8, 4, 1};

    clCreateBuffer(context, CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY, 4, NULL, NULL);
    // expect: CL_MEM_WRITE_ONLY and CL_MEM_READ_ONLY, which exclude each other
    clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, 4, NULL, NULL);
    // expect: host_ptr is null, but flags has CL_MEM_COPY_HOST_PTR
    CREATE_SUB_BUFFER(buffer, 0, 4, 8);
    // expect: origin is 4, but must be a multiple of
    CREATE_SUB_BUFFER(buffer, 0, 512, 1024);
    // expect: end at 1536, past the end of the parent buffer, which has 1024 bytes
    CREATE_SUB_BUFFER(buffer, CL_MEM_WRITE_ONLY, 0, 8);
    // expect: CL_MEM_WRITE_ONLY, but the parent was created with CL_MEM_READ_ONLY
    create_image(CL_FLOAT, 1 << 30);
    // expect: image_width is 1073741824, but must be from 1 to
    clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, 4, host, 0, NULL, NULL);
    // expect: created with CL_MEM_HOST_WRITE_ONLY
    clEnqueueCopyBuffer(queue, buffer, buffer, 0, 16, 32, 0, NULL, NULL);
    // expect: source (32 bytes from offset 0) and the destination (32 bytes from offset 16) overlap
    clEnqueueFillBuffer(queue, buffer, host, 3, 0, 6, 0, NULL, NULL);
    // expect: pattern_size is 3, but must be a power of two
    clEnqueueFillBuffer(queue, buffer, host, 4, 0, 6, 0, NULL, NULL);
    // expect: size is 6, but must be a multiple of pattern_size, which is 4
    clEnqueueWriteBufferRect(queue, buffer, CL_TRUE, zeros, zeros, region, 5, 0, 0, 0, host, 0, NULL, NULL);
    // expect: row pitch is 5, but must be at least region[0], which is 8
    clEnqueueReadImage(queue, image, CL_TRUE, (size_t[]){0, 1, 0}, region, 0, 0, host, 0, NULL, NULL);
    // expect: origin[1] + region[1] is 1 + 4 = 5, but the image has 4
    clEnqueueCopyImage(queue, image, other_image, zeros, zeros, region, 0, NULL, NULL);
    // expect: data type 0x10de, and the destination has channel order 0x10b5 and data type 0x10d2
    clEnqueueWriteBuffer(queue, foreign, CL_TRUE, 0, 4, host, 0, NULL, NULL);
    // expect: queue: queue 1 of context 1; buffer: buffer 2 of context 2
    clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, 4, NULL, 0, NULL, NULL);
    // expect: size: 4; source: null
    clEnqueueUnmapMemObject(queue, buffer, host, 0, NULL, NULL);
    // expect: one that a map of this object returned
    clEnqueueMarkerWithWaitList(queue, 2, (cl_event[]){gate, NULL}, NULL);
    // expect: element 1 of the wait list is null
    clWaitForEvents(2, (cl_event[]){gate, foreign_gate});
    // expect: element 1 of the wait list is event 2 of context 2, but must share its context with event 1 of context 1
    clGetMemObjectInfo(buffer, CL_MEM_SIZE, 4, host, NULL);
    // expect: param_value_size is 4 bytes, but the result has 8
    clGetMemObjectInfo(buffer, 0x77, 8, host, NULL);
    // expect: param_name: 0x77
    clGetEventProfilingInfo(gate, CL_PROFILING_COMMAND_END, 8, host, NULL);
    // expect: a user event has no profiling information
}

static void run_arguments(void) {
    cl_kernel first = create_kernel(SOURCE, "scale"), second = create_kernel(SOURCE, "scale");
    clSetKernelArg(first, 1, sizeof(double), &(double){1});
    LAUNCH(queue, second, 1, 0, NULL, NULL);
    CHECK(clSetKernelArg(first, 2, sizeof(int), &(int){1}) | clReleaseKernel(first));
    LAUNCH(queue, second, 1, 0, NULL, NULL);
}

static void borrow_buffer(cl_mem buffer) {
    CHECK(clRetainMemObject(buffer));
    CHECK(clReleaseMemObject(buffer));
}

static void run_retains(void) {
    cl_mem buffer = create_zeroed_buffer(64);
    borrow_buffer(buffer);
    CHECK(clRetainMemObject(buffer)); // @unmatched
    borrow_buffer(buffer);
}

static void CL_CALLBACK open_gate(cl_event event, cl_int status, void *gate) {
    (void)event, (void)status;
    clSetUserEventStatus(gate, CL_COMPLETE);
}

static void run_callback_cycle(void) {
    cl_event gate = clCreateUserEvent(context, NULL), marker;
    CHECK(clEnqueueMarkerWithWaitList(queue, 1, &gate, &marker));
    CHECK(clSetEventCallback(marker, CL_COMPLETE, open_gate, gate));
    clFinish(queue);
}

static void run_callback_after_failure(void) {
    cl_event gate = clCreateUserEvent(context, NULL), failed = clCreateUserEvent(context, NULL);
    CHECK(clSetEventCallback(failed, CL_COMPLETE, open_gate, gate) | clSetUserEventStatus(failed, -42));
    clWaitForEvents(1, &gate);
}

static void CL_CALLBACK wait_for_gate(cl_event event, cl_int status, void *gate) {
    (void)event, (void)status;
    clWaitForEvents(1, &(cl_event){gate});
}

static void run_blocking_callback(void) {
    cl_event gate = clCreateUserEvent(context, NULL), trigger = clCreateUserEvent(context, NULL);
    CHECK(clSetEventCallback(trigger, CL_COMPLETE, wait_for_gate, gate) | clSetUserEventStatus(trigger, CL_COMPLETE));
    clWaitForEvents(1, &gate);
}

DEFINE_MAIN(SCENARIO(calls), SCENARIO(arguments), SCENARIO(retains), SCENARIO(callback_cycle),
            SCENARIO(callback_after_failure), SCENARIO(blocking_callback))
