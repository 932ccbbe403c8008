/* Scenarios with commands and objects of every kind, in threads, contexts and processes. */
#include <pthread.h>
#include <sys/wait.h>

#include "opencl_host.h"

static const char *const RAISING_SOURCE = "kernel void raising(global int *out) { KS_RAISE(Raised); }";

static cl_kernel create_raising_kernel(cl_mem *out) {
    cl_kernel kernel = create_kernel(RAISING_SOURCE, "raising");
    *out = create_zeroed_buffer(64);
    CHECK(clSetKernelArg(kernel, 0, sizeof *out, out));
    return kernel;
}

static cl_mem create_image(void) {
    cl_image_format format = {CL_RGBA, CL_UNSIGNED_INT8};
    cl_image_desc shape = {.image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = 4, .image_height = 4};
    return clCreateImage(context, CL_MEM_READ_WRITE, &format, &shape, NULL, NULL);
}

static void run_every_type(void) {
    char host[64] = {0};
    size_t origin[3] = {0}, region[3] = {4, 2, 1}, pitch;
    cl_mem out, other = create_zeroed_buffer(64), image = create_image();
    cl_kernel kernel = create_raising_kernel(&out);
    cl_event user_event = clCreateUserEvent(context, NULL), written;
    CHECK(clEnqueueWriteBuffer(queue, out, CL_FALSE, 0, 48, host, 1, &user_event, &written)); // @write
    CHECK(clRetainEvent(written));
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 2, NULL, (size_t[]){4, 2}, (size_t[]){1, 1}, 1, &written, NULL));
    CHECK(clSetUserEventStatus(user_event, CL_COMPLETE));
    CHECK(clEnqueueCopyBuffer(queue, out, other, 0, 0, 32, 0, NULL, NULL));
    CHECK(clEnqueueFillBuffer(queue, out, host, 4, 0, 16, 0, NULL, NULL));
    CHECK(clEnqueueReadBufferRect(queue, out, CL_TRUE, origin, origin, region, 0, 0, 0, 0, host, 0, NULL, NULL));
    CHECK(clEnqueueWriteImage(queue, image, CL_TRUE, origin, region, 0, 0, host, 0, NULL, NULL));
    CHECK(clEnqueueCopyImageToBuffer(queue, image, out, origin, region, 0, 0, NULL, NULL));
    void *mapped =
        clEnqueueMapImage(queue, image, CL_TRUE, CL_MAP_READ, origin, region, &pitch, NULL, 0, NULL, NULL, NULL);
    CHECK(clEnqueueUnmapMemObject(queue, image, mapped, 0, NULL, NULL));
    CHECK(clEnqueueMigrateMemObjects(queue, 1, &out, 0, 0, NULL, NULL));
    CHECK(clEnqueueMarkerWithWaitList(queue, 0, NULL, NULL));
    CHECK(clEnqueueBarrier(queue));
    void *shared = clSVMAlloc(context, CL_MEM_READ_WRITE, 64, 0);
    CHECK(clEnqueueSVMMemcpy(queue, CL_TRUE, shared, host, 24, 0, NULL, NULL));
    CHECK(clEnqueueSVMFree(queue, 1, &shared, NULL, NULL, 0, NULL, NULL));
    CHECK(clFinish(queue));
    CHECK(clReleaseEvent(user_event) | clReleaseKernel(kernel));
    CHECK(clReleaseMemObject(out) | clReleaseMemObject(other) | clReleaseMemObject(image));
}

static void run_leaks(void) {
    cl_mem out;
    cl_kernel kernel = create_raising_kernel(&out);
    for (int iteration = 0; iteration < 30; iteration++) {
        cl_event event;
        CHECK(clEnqueueMarkerWithWaitList(queue, 0, NULL, &event));   // @events
        cl_mem buffer = clCreateBuffer(context, 0, 1000, NULL, NULL); // @buffers
        if (iteration % 3 == 0) CHECK(clReleaseMemObject(buffer));
    }
    create_image();
    clSVMAlloc(context, CL_MEM_READ_WRITE, 4096, 0);
    clCreateProgramWithSource(context, 1, &(const char *){RAISING_SOURCE}, NULL, NULL);
    create_queue(0);
    clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    CHECK(clFinish(queue) | clReleaseMemObject(out));
    (void)kernel;
}

static void run_growth(void) {
    cl_event retained[300], temporary;
    for (int iteration = 0; iteration < 300; iteration++) {
        CHECK(clEnqueueMarkerWithWaitList(queue, 0, NULL, &retained[iteration])); // @growing
        CHECK(clEnqueueMarkerWithWaitList(queue, 0, NULL, &temporary));
        CHECK(clFinish(queue) | clReleaseEvent(temporary));
    }
    for (int iteration = 0; iteration < 300; iteration++) CHECK(clReleaseEvent(retained[iteration]));
}

static cl_mem released_at_exit;
static void release_at_exit(void) { CHECK(clReleaseMemObject(released_at_exit)); }

static void run_exit_handler(void) {
    atexit(release_at_exit);
    released_at_exit = create_zeroed_buffer(64);
    CHECK(clReleaseCommandQueue(create_queue(0)));
}

static void *launch_repeatedly(void *kernel) {
    cl_command_queue thread_queue = create_queue(0);
    for (int iteration = 0; iteration < 500; iteration++) {
        CHECK(LAUNCH(iteration % 2 ? thread_queue : queue, kernel, 3, 0, NULL, NULL));
        if (iteration % 97 == 0) CHECK(clFinish(iteration % 2 ? queue : thread_queue));
    }
    CHECK(clFinish(thread_queue) | clReleaseCommandQueue(thread_queue));
    return NULL;
}

static void run_threads(void) {
    cl_mem out;
    cl_kernel kernel = create_raising_kernel(&out);
    pthread_t threads[4];
    CHECK(LAUNCH(queue, kernel, 3, 0, NULL, NULL) | clFinish(queue));
    for (int index = 0; index < 4; index++) pthread_create(&threads[index], NULL, launch_repeatedly, kernel);
    for (int index = 0; index < 4; index++) pthread_join(threads[index], NULL);
    CHECK(clFinish(queue) | clReleaseKernel(kernel) | clReleaseMemObject(out));
}

static void run_once(void) {
    cl_mem out;
    cl_kernel kernel = create_raising_kernel(&out);
    CHECK(LAUNCH(queue, kernel, 3, 0, NULL, NULL) | clFinish(queue));
    CHECK(clReleaseKernel(kernel) | clReleaseMemObject(out));
}

static void run_contexts(void) {
    for (int iteration = 0; iteration < 3; iteration++) {
        close_device();
        open_device();
        run_once();
    }
}

static void run_devices(void) {
    cl_device_id device_ids[2];
    close_device();
    CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 2, device_ids, NULL));
    context = clCreateContext(NULL, 2, device_ids, NULL, NULL, NULL);
    for (int index = 0; index < 2; index++) {
        if (index > 0) CHECK(clReleaseCommandQueue(queue));
        device = device_ids[index];
        queue = create_queue(0);
        run_once();
    }
}

static void run_forks(void) {
    cl_mem retained_buffer = create_zeroed_buffer(64);
    run_once();
    for (int iteration = 0; iteration < 2; iteration++) {
        int status;
        pid_t child = fork();
        if (child == 0 && iteration == 0) exit(0);
        if (child == 0) execl("/proc/self/exe", "child", "once", NULL);
        CHECK(waitpid(child, &status, 0) != child || status != 0);
    }
    run_once();
    CHECK(clReleaseMemObject(retained_buffer));
}

/* The headers' types for these functions change from draft to draft, so each call declares its own. */
#define EXTENSION(result, name, ...) ((result(*)(__VA_ARGS__))clGetExtensionFunctionAddressForPlatform(platform, name))

static void run_command_buffer(void) {
    cl_mem out;
    cl_kernel kernel = create_raising_kernel(&out);
    void *recorded =
        EXTENSION(void *, "clCreateCommandBufferKHR", cl_uint, void *, void *, void *)(1, &queue, NULL, NULL);
    CHECK(EXTENSION(cl_int, "clCommandNDRangeKernelKHR", void *, void *, void *, cl_kernel, cl_uint, void *, void *,
                    void *, cl_uint, void *, void *,
                    void *)(recorded, NULL, NULL, kernel, 1, NULL, &(size_t){3}, &(size_t){1}, 0, NULL, NULL, NULL));
    CHECK(EXTENSION(cl_int, "clFinalizeCommandBufferKHR", void *)(recorded));
    CHECK(EXTENSION(cl_int, "clEnqueueCommandBufferKHR", cl_uint, void *, void *, cl_uint, void *,
                    void *)(0, NULL, recorded, 0, NULL, NULL));
    CHECK(clFinish(queue));
}

static void run_rejected_svm_free(void) {
    void *pointer = clSVMAlloc(context, CL_MEM_READ_WRITE, 64, 0);
    CHECK(clEnqueueSVMFree(queue, 1, &pointer, NULL, NULL, 1, NULL, NULL) != CL_INVALID_EVENT_WAIT_LIST);
}

/* Every second event is released at once, and the others at the end. */
static void run_partial_growth(void) {
    cl_event events[300];
    for (int index = 0; index < 600; index++) {
        CHECK(clEnqueueMarkerWithWaitList(queue, 0, NULL, &events[index / 2]) | clFinish(queue));
        if (index % 2 == 0) CHECK(clReleaseEvent(events[index / 2]));
    }
    for (int index = 0; index < 300; index++) CHECK(clReleaseEvent(events[index]));
}

/* A pool that stops growing early. */
static void run_bounded_pool(void) {
    cl_event events[200];
    for (int index = 0; index < 2000; index++) {
        if (index >= 200) CHECK(clReleaseEvent(events[index % 200]));
        CHECK(clEnqueueMarkerWithWaitList(queue, 0, NULL, &events[index % 200]) | clFinish(queue));
    }
    for (int index = 0; index < 200; index++) CHECK(clReleaseEvent(events[index]));
}

DEFINE_MAIN(SCENARIO(rejected_svm_free), SCENARIO(partial_growth), SCENARIO(bounded_pool), SCENARIO(command_buffer),
            SCENARIO(every_type), SCENARIO(leaks), SCENARIO(growth), SCENARIO(exit_handler), SCENARIO(threads),
            SCENARIO(once), SCENARIO(contexts), SCENARIO(devices), SCENARIO(forks))
