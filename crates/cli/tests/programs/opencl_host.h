/* Shared by the tests' OpenCL hosts: device setup, and wrappers that exit on a failed call. */
#pragma once
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(status) check_status(status, __LINE__)

static cl_platform_id platform;
static cl_device_id device;
static cl_context context;
static cl_command_queue queue;

static inline void check_status(cl_int status, int line) {
    if (status == CL_SUCCESS) return;
    fprintf(stderr, "line %d: status %d\n", line, status);
    exit(90);
}

static inline cl_command_queue create_queue(cl_command_queue_properties properties) {
    cl_int status;
    cl_command_queue created = clCreateCommandQueue(context, device, properties, &status);
    CHECK(status);
    return created;
}

static inline void open_device(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    cl_platform_id platforms[16];
    cl_uint count;
    CHECK(clGetPlatformIDs(16, platforms, &count));
    platform = platforms[0];
    for (cl_uint index = 0; getenv("PLATFORM_NAME") && index < count; index++) {
        char name[256];
        CHECK(clGetPlatformInfo(platforms[index], CL_PLATFORM_NAME, sizeof name, name, NULL));
        if (strstr(name, getenv("PLATFORM_NAME"))) platform = platforms[index];
    }
    CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    queue = create_queue(0);
}

static inline void close_device(void) {
    CHECK(clReleaseCommandQueue(queue));
    CHECK(clReleaseContext(context));
}

static inline cl_mem create_zeroed_buffer(size_t bytes) {
    void *zeros = calloc(1, bytes);
    cl_mem created = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, bytes, zeros, NULL);
    free(zeros);
    return created;
}

static inline cl_kernel create_kernel(const char *source, const char *name) {
    cl_int status;
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    CHECK(clBuildProgram(program, 0, NULL, "", NULL, NULL));
    cl_kernel created = clCreateKernel(program, name, &status);
    CHECK(status);
    CHECK(clReleaseProgram(program));
    return created;
}

/* A macro, so that the launch's host site is the line that uses it. */
#define LAUNCH(target_queue, kernel, items, count, waits, event)                                                       \
    clEnqueueNDRangeKernel(target_queue, kernel, 1, NULL, &(size_t){items}, &(size_t){1}, count, waits, event)

struct scenario {
    const char *name;
    void (*run)(void);
};
#define SCENARIO(name)                                                                                                 \
    { #name, run_##name }

/* Runs the scenario that the first argument names. */
#define DEFINE_MAIN(...)                                                                                               \
    int main(int count, char **arguments) {                                                                            \
        struct scenario scenarios[] = {__VA_ARGS__};                                                                   \
        for (size_t index = 0; index < sizeof scenarios / sizeof *scenarios; index++) {                                \
            if (count < 2 || strcmp(arguments[1], scenarios[index].name)) continue;                                    \
            open_device();                                                                                             \
            scenarios[index].run();                                                                                    \
            close_device();                                                                                            \
            return 0;                                                                                                  \
        }                                                                                                              \
        return 91;                                                                                                     \
    }
