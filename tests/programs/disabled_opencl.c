/* Prints what a kernel computes through the C interface, with instrumentation enabled or disabled. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <kernscope.h>
#include <stdio.h>

static const char SOURCE[] = "#include \"kernscope.h\"\n"
                             "kernel void square(global int *rows) {\n"
                             "    int row = get_global_id(0);\n"
                             "    KS_TRACE(square, row);\n"
                             "    if (KS_CHECK(row < 3, row)) rows[row] = row * row + 10 * __LINE__;\n"
                             "}";

int main(void) {
    cl_platform_id platform;
    cl_device_id device;
    if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL))
        return 2;
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_int rows[4] = {0};
    cl_mem buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof rows, rows, NULL);

    if (kernscope_opencl_build(context, "bad.cl", "kernel void k() { undeclared; }", NULL)) return 3;
    kernscope_channel *channel = kernscope_opencl_open(queue, NULL);
    kernscope_program *program = kernscope_opencl_build(context, "square.cl", SOURCE, NULL);
    kernscope_kernel *kernel = kernscope_opencl_kernel(program, "square");
    kernscope_opencl_free_program(program);

    size_t work_items = 4;
    clSetKernelArg((cl_kernel)kernscope_opencl_handle(kernel), 0, sizeof buffer, &buffer);
    if (kernscope_opencl_launch(channel, kernel, 1, NULL, &work_items, NULL, 0, NULL, NULL) || kernscope_wait(channel))
        return 4;
    kernscope_opencl_free_kernel(kernel);
    kernscope_opencl_close(channel);

    if (clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof rows, rows, 0, NULL, NULL)) return 5;
    printf("%d %d %d %d\n", rows[0], rows[1], rows[2], rows[3]);
    return 0;
}
