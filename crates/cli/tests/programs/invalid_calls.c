/* Scenarios that misuse the OpenCL API. They print each returned status. */
#include "opencl_host.h"

#define PRINT_STATUS(call) printf("%d\n", call)

static const char *const SOURCE =
    "#ifndef KS_CHECK\n#define KS_CHECK(...)\n#endif\n"
    "kernel void pair(global int *out, long n) { KS_CHECK(n == 0); }\n"
    "kernel __attribute__((reqd_work_group_size(2, 1, 1))) void fixed(global int *out) { }";

static void run_calls(void) {
    char host[256];
    cl_int status;
    cl_mem out = create_zeroed_buffer(100);
    cl_kernel pair = create_kernel(SOURCE, "pair"), fixed = create_kernel(SOURCE, "fixed");
    CHECK(clSetKernelArg(pair, 0, sizeof out, &out) | clSetKernelArg(fixed, 0, sizeof out, &out));
    for (int index = 0; index < 5; index++) PRINT_STATUS(LAUNCH(queue, pair, 1, 0, NULL, NULL)); // @unset
    PRINT_STATUS(clSetKernelArg(pair, 1, sizeof(int), &(int){0}));
    PRINT_STATUS(clSetKernelArg(pair, 2, sizeof out, &out));
    CHECK(clSetKernelArg(pair, 1, sizeof(long), &(long){1}));
    PRINT_STATUS(clEnqueueNDRangeKernel(queue, pair, 1, NULL, &(size_t){1 << 20}, &(size_t){1 << 20}, 0, NULL, NULL));
    PRINT_STATUS(
        clEnqueueNDRangeKernel(queue, pair, 2, NULL, (size_t[]){512, 512}, (size_t[]){512, 512}, 0, NULL, NULL));
    PRINT_STATUS(clEnqueueNDRangeKernel(queue, pair, 1, NULL, &(size_t){10}, &(size_t){3}, 0, NULL, NULL));
    PRINT_STATUS(LAUNCH(queue, fixed, 4, 0, NULL, NULL));
    PRINT_STATUS(clEnqueueReadBuffer(queue, out, CL_TRUE, 60, 50, host, 0, NULL, NULL));
    PRINT_STATUS(clEnqueueCopyBuffer(queue, create_zeroed_buffer(200), out, 0, 90, 20, 0, NULL, NULL));
    PRINT_STATUS(clEnqueueReadBufferRect(queue, out, CL_TRUE, (size_t[]){2, 1, 0}, (size_t[]){0, 0, 0},
                                         (size_t[]){10, 6, 1}, 20, 0, 0, 0, host, 0, NULL, NULL));
    PRINT_STATUS(clEnqueueMarkerWithWaitList(queue, 2, NULL, NULL));
    clCreateBuffer(context, 0, 0, NULL, &status);
    PRINT_STATUS(status);
    CHECK(LAUNCH(queue, pair, 1, 0, NULL, NULL) | clFinish(queue));
}

static void run_nulls(void) {
    cl_int status;
    cl_kernel pair = create_kernel(SOURCE, "pair");
    PRINT_STATUS(clFinish(NULL));
    PRINT_STATUS(clWaitForEvents(1, NULL));
    PRINT_STATUS(clWaitForEvents(0, &(cl_event){NULL}));
    PRINT_STATUS(LAUNCH(NULL, pair, 1, 0, NULL, NULL));
    PRINT_STATUS(clEnqueueNDRangeKernel(queue, pair, 0, NULL, NULL, NULL, 0, NULL, NULL));
    PRINT_STATUS(clEnqueueReadBuffer(queue, NULL, CL_TRUE, 0, 4, &status, 0, NULL, NULL));
    PRINT_STATUS(clEnqueueMarkerWithWaitList(queue, 1, &(cl_event){NULL}, NULL));
    PRINT_STATUS(clSetKernelArg(NULL, 0, 0, NULL));
    PRINT_STATUS(clBuildProgram(NULL, 0, NULL, NULL, NULL, NULL));
    PRINT_STATUS(clReleaseEvent(NULL));
    PRINT_STATUS(clGetEventInfo(NULL, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL));
    clLinkProgram(context, 0, NULL, NULL, 0, NULL, NULL, NULL, &status);
    PRINT_STATUS(status);
    clCreateKernel(NULL, NULL, &status);
    PRINT_STATUS(status);
}

static void run_negative_status(void) {
    cl_event user_event = clCreateUserEvent(context, NULL), first, second; // @failing
    cl_mem out = create_zeroed_buffer(4);
    CHECK(clEnqueueFillBuffer(queue, out, "", 1, 0, 4, 1, &user_event, &first));
    CHECK(clEnqueueFillBuffer(queue, out, "", 1, 0, 4, 1, &first, &second));
    CHECK(clSetUserEventStatus(user_event, -777));
    clWaitForEvents(1, &second);
}

/* A pending command keeps each object alive, so that the driver survives the use after release. */
static void run_after_release(void) {
    cl_event user_event = clCreateUserEvent(context, NULL), filled;
    cl_mem out = create_zeroed_buffer(4);
    CHECK(clEnqueueFillBuffer(queue, out, "", 1, 0, 4, 1, &user_event, &filled));
    CHECK(clReleaseMemObject(out) | clReleaseEvent(filled));
    clEnqueueFillBuffer(queue, out, "", 1, 0, 4, 0, NULL, NULL); // @use
    clReleaseEvent(filled);                                      // @again
    CHECK(clSetUserEventStatus(user_event, CL_COMPLETE) | clFinish(queue));
}

DEFINE_MAIN(SCENARIO(calls), SCENARIO(nulls), SCENARIO(negative_status), SCENARIO(after_release))
