/* One comparison through the C interface, with the arguments and output of `kernscope-bench duel`. The two
 * sources are in BENCH_INSTRUMENTED_SOURCE and BENCH_BASELINE_SOURCE. */
#define _POSIX_C_SOURCE 200809L
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <kernscope.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double get_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e9 * now.tv_sec + now.tv_nsec;
}

static void require_success(int is_success) {
    if (!is_success) exit((fprintf(stderr, "a call failed: %s\n", kernscope_last_error()), 2));
}

int main(int argument_count, char **arguments) {
    require_success(argument_count > 7);
    const cl_uint count = atoi(arguments[4]), limit = atoi(arguments[5]);
    const int launch_count = atoi(arguments[6]), round_count = atoi(arguments[7]);
    const char *plain_source = getenv("BENCH_BASELINE_SOURCE");
    const size_t work_items = count;
    cl_platform_id platform;
    cl_device_id device;
    require_success(!clGetPlatformIDs(1, &platform, NULL) &&
                    !clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);

    kernscope_channel *channel = kernscope_opencl_open(queue, NULL);
    kernscope_program *program =
        kernscope_opencl_build(context, "workloads.h", getenv("BENCH_INSTRUMENTED_SOURCE"), NULL);
    kernscope_kernel *instrumented = kernscope_opencl_kernel(program, arguments[1]);
    cl_program plain = clCreateProgramWithSource(context, 1, &plain_source, NULL, NULL);
    require_success(instrumented && !clBuildProgram(plain, 1, &device, NULL, NULL, NULL));
    cl_kernel kernels[2] = {kernscope_opencl_handle(instrumented), clCreateKernel(plain, arguments[1], NULL)};

    cl_uint *order = malloc(4 * work_items), zeros[1024] = {0};
    for (cl_uint item = 0; item < count; item++) order[item] = item * 0x9e3779b1u % count;
    for (cl_uint index = 0; index < 3; index++) {
        cl_mem buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, index < 2 ? 4 * work_items : sizeof zeros,
                                       index < 2 ? order : zeros, NULL);
        for (int side = 0; side < 2; side++)
            require_success(!clSetKernelArg(kernels[side], index, sizeof buffer, &buffer));
    }
    for (int side = 0; side < 2; side++)
        require_success(!clSetKernelArg(kernels[side], 3, 4, &limit) && !clSetKernelArg(kernels[side], 4, 4, &count));

    for (int run_index = 0; run_index < 2 * round_count; run_index++) {
        const double start_time = get_nanoseconds();
        for (int launch = 0; launch < launch_count; launch++) {
            if (run_index % 2) {
                require_success(!clEnqueueNDRangeKernel(queue, kernels[1], 1, NULL, &work_items, NULL, 0, NULL, NULL));
                require_success(!clFinish(queue));
            } else {
                require_success(
                    !kernscope_opencl_launch(channel, instrumented, 1, NULL, &work_items, NULL, 0, NULL, NULL));
                require_success(!kernscope_wait(channel) && kernscope_count(channel) == count - limit);
                require_success(!kernscope_clear(channel));
            }
        }
        fprintf(stderr, "sample %f\n", get_nanoseconds() - start_time);
    }
    kernscope_opencl_close(channel);
    return 0;
}
