/* The program of the released captures. With each new format, add a directory and leave the older ones alone:
 *
 *   cc -g -fdebug-prefix-map="$PWD"=. -o program program.c -lOpenCL
 *   kernscope run -o format-N --trace '*,missing' --printf --keep 4 --hang-after 0.5 --timeout 20 -- ./program
 *   kernscope report format-N --format json > format-N/report.json
 *   kernscope trace format-N --format jsonl > format-N/trace.jsonl
 *   kernscope events format-N --format jsonl > format-N/events.jsonl
 *
 * Its child leaks and finishes. The parent waits for a gate that nobody opens. */
#include <sys/wait.h>

#include "../../programs/opencl_host.h"

static const char *SOURCE = "kernel void bin(global uint *fill, uint capacity) {\n"
                            "    uint hit = get_global_id(0), row = hit % 3;\n"
                            "    KS_CHECK(row < 2, hit, row);\n"
                            "    if (hit >= capacity) KS_RAISE(RowOverflow, hit, capacity);\n"
                            "    if (hit == 1) KS_RAISE_CODE(7, (char)-3);\n"
                            "    KS_TRACE(bin, hit, row, hit / 4.0f, (short2)(-1, hit));\n"
                            "    if (hit == 2) KS_TRACE(bin.far, 1UL << 40, LONG_MIN, 0.1, row == 2);\n"
                            "    if (hit == 3) printf(\"row %02u\\n\", row);\n"
                            "}\n";

static void leak(void) {
    cl_kernel kernel = create_kernel(SOURCE, "bin");
    cl_mem fill = create_zeroed_buffer(64);
    cl_uint capacity = 2, first;
    cl_event launch;
    CHECK(clSetKernelArg(kernel, 0, sizeof fill, &fill));
    CHECK(LAUNCH(queue, kernel, 8, 0, NULL, NULL) != CL_INVALID_KERNEL_ARGS);
    CHECK(clSetKernelArg(kernel, 1, sizeof capacity, &capacity));
    CHECK(LAUNCH(queue, kernel, 8, 0, NULL, &launch));
    CHECK(LAUNCH(queue, kernel, 4, 1, &launch, NULL));
    CHECK(clEnqueueReadBuffer(queue, fill, CL_TRUE, 0, sizeof first, &first, 0, NULL, NULL));
    CHECK(clReleaseKernel(kernel));
    close_device();
}

static void hang(void) {
    cl_event gate = clCreateUserEvent(context, NULL);
    CHECK(clEnqueueBarrierWithWaitList(queue, 1, &gate, NULL));
    CHECK(clFinish(queue));
}

int main(void) {
    pid_t child = fork();
    if (child) waitpid(child, NULL, 0);
    open_device();
    if (child)
        hang();
    else
        leak();
}
