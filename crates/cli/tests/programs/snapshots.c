/* Programs for `--snapshot`. The environment variable DEFECT, 0 or 1, is a macro in each kernel. */
#include "opencl_host.h"
#include <stdatomic.h>
#include <sys/resource.h>

static const char *SOURCE =
    "typedef float real;\n"
    "typedef short3 triple;\n"
    "typedef struct { uchar key, value; } entry;\n"
    "#define ID get_global_id(0)\n"
    "kernel void fill(global int *output, int value) { output[ID] = value; }\n"
    "kernel void copy(global const int *input, global int *output) { output[ID] = input[ID]; }\n"
    "kernel void add(global int *data, int first) { data[first + ID] += 1 + (DEFECT && ID >= 7); }\n"
    "kernel void drift(global real *data) { data[ID] = ID == 3 ? 100.0f + DEFECT : 1e-7f * (1 + DEFECT); }\n"
    "kernel void vectors(global triple *data) { data[ID] = (triple)(1, ID == 5 ? -1 - DEFECT : 2, 3); }\n"
    "kernel void structs(global entry *data) { data[ID].value = DEFECT && ID == 4; }\n"
    "kernel void paint(write_only image2d_t image) {\n"
    "    write_imagef(image, (int2)(ID, 1000), (float4)(1, 1, DEFECT && ID >= 9 ? 0.5f : 1, 1));\n"
    "}\n";

static int has_defect(void) { return atoi(getenv("DEFECT")); }

static cl_kernel build_kernel(const char *name) {
    static cl_program program;
    if (!program) {
        program = clCreateProgramWithSource(context, 1, &SOURCE, NULL, NULL);
        CHECK(clBuildProgram(program, 0, NULL, has_defect() ? "-DDEFECT=1" : "-DDEFECT=0", NULL, NULL));
    }
    return clCreateKernel(program, name, NULL);
}

/* The kernel's second argument, if it has one, is the `size` bytes at `value`. */
static cl_kernel bind_kernel(const char *name, cl_mem memory, size_t size, const void *value) {
    cl_kernel kernel = build_kernel(name);
    CHECK(clSetKernelArg(kernel, 0, sizeof memory, &memory));
    if (value) CHECK(clSetKernelArg(kernel, 1, size, value));
    return kernel;
}

static void launch_with_int(const char *name, cl_mem memory, int value) {
    CHECK(LAUNCH(queue, bind_kernel(name, memory, sizeof value, &value), 10, 0, NULL, NULL));
}

static void run_types(void) {
    const char *names[] = {"drift", "vectors", "structs"};
    for (int index = 0; index < 3; index++)
        CHECK(LAUNCH(queue, bind_kernel(names[index], create_zeroed_buffer(80), 0, NULL), 10, 0, NULL, NULL));
    CHECK(clFinish(queue));
}

static void run_image(void) {
    cl_image_format format = {CL_RGBA, CL_FLOAT};
    cl_image_desc description = {.image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = 301, .image_height = 1024};
    cl_mem image = clCreateImage(context, CL_MEM_WRITE_ONLY, &format, &description, NULL, NULL);
    CHECK(LAUNCH(queue, bind_kernel("paint", image, 0, NULL), 12, 0, NULL, NULL));
    CHECK(clFinish(queue));
}

static void run_sub_buffer(void) {
    cl_mem parent = clCreateBuffer(context, CL_MEM_HOST_NO_ACCESS, 8192, NULL, NULL);
    cl_mem part = clCreateSubBuffer(parent, 0, CL_BUFFER_CREATE_TYPE_REGION, &(cl_buffer_region){4096, 400}, NULL);
    CHECK(clEnqueueFillBuffer(queue, parent, &(int){0}, 4, 0, 8192, 0, NULL, NULL));
    launch_with_int("add", part, 20);
    CHECK(clFinish(queue));
}

static void run_svm(void) {
    int *data = clSVMAlloc(context, CL_MEM_READ_WRITE, 4096, 0);
    cl_kernel kernel = build_kernel("add");
    cl_event event;
    CHECK(clEnqueueSVMMemFill(queue, data, &(int){0}, 4, 4096, 0, NULL, NULL));
    CHECK(clSetKernelArgSVMPointer(kernel, 0, data + 64));
    CHECK(clSetKernelArg(kernel, 1, sizeof(int), &(int){20}));
    CHECK(LAUNCH(queue, kernel, 10, 0, NULL, &event));
    CHECK(clWaitForEvents(1, &event));
    clSVMFree(context, data);
}

/* The host gives `copy` different data in the two runs, and only `add` has a defect. */
static void run_host_data(void) {
    cl_mem input = clCreateBuffer(context, 0, 40, NULL, NULL), output = clCreateBuffer(context, 0, 40, NULL, NULL);
    int values[10] = {[2] = has_defect()};
    CHECK(clEnqueueWriteBuffer(queue, input, CL_TRUE, 0, sizeof values, values, 0, NULL, NULL));
    CHECK(LAUNCH(queue, bind_kernel("copy", input, sizeof output, &output), 10, 0, NULL, NULL));
    launch_with_int("add", output, 0);
    launch_with_int("add", create_zeroed_buffer(40), 0);
    CHECK(clFinish(queue));
}

/* A new buffer reuses the memory of one that differs between the runs, where the driver's allocator allows. */
static void run_uninitialized(void) {
    cl_mem previous = clCreateBuffer(context, 0, 4000, NULL, NULL);
    CHECK(clEnqueueFillBuffer(queue, previous, &(int){77 + has_defect()}, 4, 0, 4000, 0, NULL, NULL));
    CHECK(clFinish(queue));
    CHECK(clReleaseMemObject(previous));

    cl_mem buffer = clCreateBuffer(context, 0, 4000, NULL, NULL);
    CHECK(clEnqueueFillBuffer(queue, buffer, &(int){0}, 4, 400, 40, 0, NULL, NULL));
    launch_with_int("fill", buffer, 5);
    launch_with_int("add", buffer, 0);
    CHECK(clFinish(queue));
}

enum { LARGE_BYTES = 40 << 20, LAST_INDEX = LARGE_BYTES / 4 - 10 };

/* A launch waits for a user event that is set only after a later launch, which must not wait for the first. */
static void run_user_event(void) {
    cl_command_queue unordered = create_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    cl_event user_event = clCreateUserEvent(context, NULL), launches[3];
    cl_command_queue queues[] = {queue, unordered, unordered};
    for (int index = 0; index < 3; index++) {
        cl_kernel kernel = bind_kernel("add", create_zeroed_buffer(LARGE_BYTES), sizeof(int), &(int){LAST_INDEX});
        CHECK(LAUNCH(queues[index], kernel, 10, index < 2, index < 2 ? &user_event : NULL, &launches[index]));
    }
    CHECK(clWaitForEvents(1, &launches[2]));
    CHECK(clSetUserEventStatus(user_event, CL_COMPLETE));
    CHECK(clWaitForEvents(2, launches));
}

static _Atomic(cl_event) completed_event;
static void CL_CALLBACK record_completion(cl_event event, cl_int status, void *data) {
    (void)data;
    CHECK(status);
    completed_event = event;
}

/* Another queue overwrites each launch's output as soon as the program can know that the launch has ended. */
static void run_overwrite(void) {
    cl_command_queue other_queue = create_queue(0);
    cl_mem buffer = create_zeroed_buffer(LARGE_BYTES);
    cl_kernel kernel = bind_kernel("fill", buffer, sizeof(int), &(int){1});
    for (int method = 0; method < 4; method++) {
        cl_event event;
        cl_int status = CL_QUEUED;
        CHECK(clEnqueueFillBuffer(queue, buffer, &(int){0}, 4, 4 * LAST_INDEX, 40, 0, NULL, NULL));
        CHECK(LAUNCH(queue, kernel, 10, 0, NULL, &event));
        CHECK(clFlush(queue));
        if (method == 1) CHECK(clWaitForEvents(1, &event));
        while (method == 2 && status > CL_COMPLETE)
            CHECK(clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL));
        if (method == 3) CHECK(clSetEventCallback(event, CL_COMPLETE, record_completion, NULL));
        while (method == 3 && completed_event != event) usleep(100);
        CHECK(clEnqueueWriteBuffer(other_queue, buffer, CL_TRUE, 4 * LAST_INDEX, 4, &(int){8 + has_defect()},
                                   method == 0, method == 0 ? &event : NULL, NULL));
    }
    CHECK(clFinish(queue));
}

static long get_peak_kilobytes(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

/* Prints how much the peak memory grows while 640 MiB of snapshots are queued. */
static void run_backlog(void) {
    cl_mem buffer = clCreateBuffer(context, 0, LARGE_BYTES, NULL, NULL);
    CHECK(clEnqueueFillBuffer(queue, buffer, &(int){0}, 4, 0, LARGE_BYTES, 0, NULL, NULL));
    launch_with_int("add", create_zeroed_buffer(40), 0);
    CHECK(clFinish(queue));
    long initial_kilobytes = get_peak_kilobytes();
    for (int index = 0; index < 8; index++) launch_with_int("add", buffer, LAST_INDEX);
    CHECK(clFinish(queue));
    printf("%ld", get_peak_kilobytes() - initial_kilobytes);
}

/* One launch is rejected, and the process exits before the last can start. */
static void run_unfinished(void) {
    cl_kernel kernel = bind_kernel("fill", create_zeroed_buffer(40), sizeof(int), &(int){1});
    printf("%d", clEnqueueNDRangeKernel(queue, kernel, 0, NULL, &(size_t){1}, NULL, 0, NULL, NULL));
    CHECK(LAUNCH(queue, kernel, 10, 0, NULL, NULL));
    CHECK(clFinish(queue));
    cl_event user_event = clCreateUserEvent(context, NULL);
    CHECK(LAUNCH(queue, kernel, 10, 1, &user_event, NULL));
    exit(0);
}

DEFINE_MAIN(SCENARIO(types), SCENARIO(image), SCENARIO(sub_buffer), SCENARIO(svm), SCENARIO(host_data),
            SCENARIO(uninitialized), SCENARIO(user_event), SCENARIO(overwrite), SCENARIO(backlog), SCENARIO(unfinished))
