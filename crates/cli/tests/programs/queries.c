/* Prints everything that a program can query about its objects. The output must be the same under Kernscope. */
#include <glob.h>
#include <sched.h>

#include "opencl_host.h"

static const char *source = "#ifndef KS_CHECK\n#define KS_CHECK(...)\n#endif\n"
                            "kernel void k(global int *restrict out, const int n) { KS_CHECK(n < 0); out[0] = n; }\n"
                            "kernel void bare(void) { KS_CHECK(0); }";

/* Prints a query's status, size and bytes. */
#define PRINT_QUERY(query, ...)                                                                                        \
    do {                                                                                                               \
        unsigned char value[512] = {0};                                                                                \
        size_t size = 0;                                                                                               \
        cl_int status = query(__VA_ARGS__, sizeof value, value, &size);                                                \
        printf("%s: %d %zu ", #__VA_ARGS__, status, size);                                                             \
        for (size_t byte_index = 0; byte_index < size && byte_index < sizeof value; byte_index++)                      \
            printf("%02x", value[byte_index]);                                                                         \
        printf("\n");                                                                                                  \
    } while (0)

static void CL_CALLBACK on_built(cl_program program, void *expected) { printf("built %d\n", program == expected); }

static void print_program_info(cl_program program) {
    PRINT_QUERY(clGetProgramInfo, program, CL_PROGRAM_SOURCE);
    PRINT_QUERY(clGetProgramInfo, program, CL_PROGRAM_NUM_KERNELS);
    PRINT_QUERY(clGetProgramInfo, program, CL_PROGRAM_KERNEL_NAMES);
    PRINT_QUERY(clGetProgramInfo, program, CL_PROGRAM_REFERENCE_COUNT);
    PRINT_QUERY(clGetProgramBuildInfo, program, device, CL_PROGRAM_BUILD_OPTIONS);
    PRINT_QUERY(clGetProgramBuildInfo, program, device, CL_PROGRAM_BUILD_STATUS);
    PRINT_QUERY(clGetProgramBuildInfo, program, device, CL_PROGRAM_BINARY_TYPE);
}

static void print_kernel_info(cl_kernel kernel, cl_program program) {
    cl_program parent;
    CHECK(clGetKernelInfo(kernel, CL_KERNEL_PROGRAM, sizeof parent, &parent, NULL));
    printf("parent %d\n", parent == program);
    PRINT_QUERY(clGetKernelInfo, kernel, CL_KERNEL_NUM_ARGS);
    PRINT_QUERY(clGetKernelInfo, kernel, CL_KERNEL_FUNCTION_NAME);
    PRINT_QUERY(clGetKernelInfo, kernel, CL_KERNEL_REFERENCE_COUNT);
    PRINT_QUERY(clGetKernelWorkGroupInfo, kernel, device, CL_KERNEL_LOCAL_MEM_SIZE);
    cl_uint argument_count;
    CHECK(clGetKernelInfo(kernel, CL_KERNEL_NUM_ARGS, sizeof argument_count, &argument_count, NULL));
    /* Skips a kernel with no arguments: Intel's runtime returns a nonstandard status, which Kernscope changes. */
    for (cl_uint index = 0; index < 2 * argument_count; index++) {
        PRINT_QUERY(clGetKernelArgInfo, kernel, index, CL_KERNEL_ARG_NAME);
        PRINT_QUERY(clGetKernelArgInfo, kernel, index, CL_KERNEL_ARG_TYPE_QUALIFIER);
    }
    printf("past the last: %d\n", clSetKernelArg(kernel, 2, sizeof(cl_mem), &(cl_mem){NULL}));
}

static int count_running_threads(void) {
    glob_t threads;
    int count = 0;
    glob("/proc/self/task/*/stat", 0, NULL, &threads);
    for (size_t index = 0; index < threads.gl_pathc; index++) {
        char line[512] = "";
        FILE *file = fopen(threads.gl_pathv[index], "r");
        if (file && fgets(line, sizeof line, file)) count += !strstr(line, ") S ");
        if (file) fclose(file);
    }
    globfree(&threads);
    return count;
}

/* The driver's threads release a command's objects after it has completed, and then sleep. One thread may wake
 * another during a scan, so several scans in a row must find only this one running. */
static void wait_for_driver_threads(void) {
    for (int idle_scans = 0; idle_scans < 5; sched_yield())
        idle_scans = count_running_threads() == 1 ? idle_scans + 1 : 0;
}

static void run_everything(void) {
    int result;
    cl_kernel all[2];
    cl_event event;
    cl_mem out = create_zeroed_buffer(4);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    CHECK(clBuildProgram(program, 0, NULL, "-cl-kernel-arg-info -D UNUSED=1", on_built, program));
    print_program_info(program);
    cl_kernel kernel = clCreateKernel(program, "k", NULL);
    CHECK(clSetKernelArg(kernel, 0, sizeof out, &out) | clSetKernelArg(kernel, 1, sizeof(int), &(int){7}));
    CHECK(LAUNCH(queue, kernel, 1, 0, NULL, &event));
    cl_kernel clone = clCloneKernel(kernel, NULL), bare = clCreateKernel(program, "bare", NULL);
    CHECK(LAUNCH(queue, clone, 1, 0, NULL, NULL) | LAUNCH(queue, bare, 1, 0, NULL, NULL));
    CHECK(clEnqueueReadBuffer(queue, out, CL_TRUE, 0, 4, &result, 0, NULL, NULL) | clFinish(queue));
    CHECK(clCreateKernelsInProgram(program, 2, all, NULL));
    wait_for_driver_threads();
    printf("result %d, rebuilt %d\n", result, clBuildProgram(program, 0, NULL, "", NULL, NULL));
    print_kernel_info(kernel, program);
    print_kernel_info(clone, program);
    print_kernel_info(all[0], program);
    print_kernel_info(all[1], program);
    print_program_info(program);
    PRINT_QUERY(clGetEventInfo, event, CL_EVENT_REFERENCE_COUNT);
    PRINT_QUERY(clGetEventProfilingInfo, event, CL_PROFILING_COMMAND_END);
    PRINT_QUERY(clGetMemObjectInfo, out, CL_MEM_REFERENCE_COUNT);
    PRINT_QUERY(clGetCommandQueueInfo, queue, CL_QUEUE_PROPERTIES);
    PRINT_QUERY(clGetCommandQueueInfo, queue, CL_QUEUE_PROPERTIES_ARRAY);
    PRINT_QUERY(clGetCommandQueueInfo, queue, CL_QUEUE_REFERENCE_COUNT);
    PRINT_QUERY(clGetContextInfo, context, CL_CONTEXT_REFERENCE_COUNT);
    cl_command_queue listed =
        clCreateCommandQueueWithProperties(context, device, (cl_queue_properties[]){CL_QUEUE_PROPERTIES, 0, 0}, NULL);
    PRINT_QUERY(clGetCommandQueueInfo, listed, CL_QUEUE_PROPERTIES);
    PRINT_QUERY(clGetCommandQueueInfo, listed, CL_QUEUE_PROPERTIES_ARRAY);
}

static void CL_CALLBACK on_buffer_freed(cl_mem buffer, void *flag) { *(volatile int *)flag = buffer != NULL; }

static void CL_CALLBACK on_context_destroyed(cl_context destroyed_context, void *flag) {
    *(volatile int *)flag = destroyed_context != NULL;
}

static void run_destructors(void) {
    static volatile int is_buffer_freed, is_context_destroyed;
    cl_mem out = create_zeroed_buffer(4);
    cl_kernel kernel = create_kernel(source, "k");
    CHECK(clSetMemObjectDestructorCallback(out, on_buffer_freed, (void *)&is_buffer_freed));
    CHECK(clSetContextDestructorCallback(context, on_context_destroyed, (void *)&is_context_destroyed));
    CHECK(clSetKernelArg(kernel, 0, sizeof out, &out) | clSetKernelArg(kernel, 1, sizeof(int), &(int){7}));
    CHECK(LAUNCH(queue, kernel, 1, 0, NULL, NULL) | clFinish(queue));
    wait_for_driver_threads();
    CHECK(clReleaseKernel(kernel) | clReleaseMemObject(out));
    printf("buffer %d\n", is_buffer_freed);
    close_device();
    printf("context %d\n", is_context_destroyed);
    open_device();
}

DEFINE_MAIN(SCENARIO(everything), SCENARIO(destructors))
