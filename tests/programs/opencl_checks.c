/* Automatic checks through the C interface. With an argument, the size of the buffer is withheld. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <kernscope.h>
#include <stdio.h>

int main(int argument_count, char **arguments) {
    (void)arguments;
    cl_platform_id platform;
    cl_device_id device;
    if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL))
        return 2;
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_mem data = clCreateBuffer(context, CL_MEM_READ_WRITE, 10 * sizeof(int), NULL, NULL);

    if (!kernscope_set_checks("bonds") || kernscope_set_checks("bounds")) return 3;
    const char *source = "kernel void k(global int *data) { data[get_global_id(0)] = 1; }";
    kernscope_channel *channel = kernscope_opencl_open(queue, NULL);
    kernscope_kernel *kernel = kernscope_opencl_kernel(kernscope_opencl_build(context, "k.cl", source, NULL), "k");
    clSetKernelArg(kernscope_opencl_handle(kernel), 0, sizeof data, &data);
    int has_size = argument_count == 1;
    size_t work_items = has_size ? 13 : 10;
    if ((has_size && kernscope_opencl_set_argument_size(kernel, 0, 10 * sizeof(int))) ||
        kernscope_opencl_launch(channel, kernel, 1, NULL, &work_items, NULL, 0, NULL, NULL) || kernscope_wait(channel))
        return puts(kernscope_last_error()), 4;
    printf("%d\n", (int)kernscope_count(channel));
    return 0;
}
