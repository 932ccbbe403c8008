/* OpenCL through the C interface. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <kernscope.h>
#include <stdio.h>

static const char SOURCE[] = "kernel void bin(uint rows) {\n"
                             "    uint row = get_global_id(0);\n"
                             "    KS_CHECK(row < rows, row, rows);\n"
                             "    KS_TRACE(bin, row);\n"
                             "}";

int main(void) {
    cl_platform_id platform;
    cl_device_id device;
    if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL))
        return 2;
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, CL_QUEUE_PROFILING_ENABLE, NULL);

    if (kernscope_opencl_build(context, "bad.cl", "\nkernel void k() { KS_RAISE(); }", NULL)) return 3;
    printf("%.8s\n", kernscope_last_error());
    kernscope_channel *channel = kernscope_opencl_open(queue, NULL);
    kernscope_program *program = kernscope_opencl_build(context, "bin.cl", SOURCE, NULL);
    kernscope_kernel *kernel = kernscope_opencl_kernel(program, "bin");
    kernscope_opencl_free_program(program);
    cl_uint rows = 90;
    size_t work_items = 100;
    cl_event event;
    clSetKernelArg(kernscope_opencl_handle(kernel), 0, sizeof rows, &rows);
    if (kernscope_opencl_launch(channel, kernel, 1, NULL, &work_items, NULL, 0, NULL, &event) ||
        kernscope_wait(channel))
        return puts(kernscope_last_error()), 4;

    kernscope_record record;
    kernscope_event_info info;
    if (kernscope_get_record(channel, 0, &record) || kernscope_opencl_event_info(event, &info)) return 5;
    printf("%d times %s at %s:%u, row %s\n", (int)kernscope_count(channel), record.name, record.file, record.line,
           record.values[0].text);
    printf("%s %s %d %d\n", info.command_type_name, info.status_name, info.queue == queue, info.times[3] > 0);
    KS_RAISE(OnHost, rows);
    clReleaseEvent(event);
    kernscope_opencl_free_kernel(kernel);
    kernscope_opencl_close(channel);
    clReleaseCommandQueue(queue);
    clReleaseContext(context);
    return 0;
}
