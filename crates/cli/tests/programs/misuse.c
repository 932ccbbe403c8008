/* Scenarios that a driver accepts and the specification forbids, and valid ones that resemble them. */
#include "opencl_host.h"

enum { BYTES = 4096 };

static const char *const SOURCE = "void store(global int *target) { *target = 1; }\n"
                                  "kernel void produce(global int *output) { store(output + get_global_id(0)); }\n"
                                  "kernel void consume(global int *input) { if (input[0] == 7) printf(\"seven\"); }\n"
                                  "kernel void count(global int *total) { atomic_inc(total); }\n"
                                  "kernel void ignore(global int *unused) { }\n"
                                  "kernel void look_up(constant int *table) { }\n"
                                  "kernel void stage(local int *scratch) { }";

static char host[BYTES];

static cl_kernel bind_kernel(const char *name, cl_mem buffer) {
    cl_kernel kernel = create_kernel(SOURCE, name);
    CHECK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
    return kernel;
}

#define MAP(buffer, flags) clEnqueueMapBuffer(queue, buffer, CL_TRUE, flags, 0, 64, 0, NULL, NULL, NULL)
#define UNMAP(buffer, pointer) CHECK(clEnqueueUnmapMemObject(queue, buffer, pointer, 0, NULL, NULL))
#define RUN(target_queue, kernel) CHECK(LAUNCH(target_queue, kernel, 1, 0, NULL, NULL))
#define FILL(target_queue, buffer, offset, size, event)                                                                \
    CHECK(clEnqueueFillBuffer(target_queue, buffer, "", 1, offset, size, 0, NULL, event))
#define READ(target_queue, buffer, count, waits)                                                                       \
    CHECK(clEnqueueReadBuffer(target_queue, buffer, CL_TRUE, 0, BYTES, host, count, waits, NULL))
#define WRITE_COLUMNS(target_queue, buffer, first)                                                                     \
    CHECK(clEnqueueWriteBufferRect(target_queue, buffer, CL_FALSE, (size_t[]){first, 0, 0}, (size_t[]){0, 0, 0},       \
                                   (size_t[]){8, 4, 1}, 64, 0, 0, 0, host, 0, NULL, NULL))

static cl_mem create_half(cl_mem parent, size_t index) {
    return clCreateSubBuffer(parent, 0, CL_BUFFER_CREATE_TYPE_REGION, &(cl_buffer_region){index * BYTES / 2, BYTES / 2},
                             NULL);
}

static void finish_both(cl_command_queue other) { CHECK(clFinish(other) | clFinish(queue)); }

static void run_mappings(void) {
    cl_mem released = create_zeroed_buffer(BYTES), kept = create_zeroed_buffer(BYTES);
    cl_kernel produce = bind_kernel("produce", released), consume = bind_kernel("consume", create_half(kept, 1));
    for (int frame = 0; frame < 5; frame++) {
        RUN(queue, produce);        // @written
        MAP(released, CL_MAP_READ); // @read-map
    }
    CHECK(clReleaseMemObject(released));

    MAP(kept, CL_MAP_WRITE); // @write-map
    RUN(queue, consume);     // @used
    CHECK(clFinish(queue));
}

static void run_valid_mappings(void) {
    cl_mem buffer = create_zeroed_buffer(BYTES), first = create_half(buffer, 0), second = create_half(buffer, 1);
    void *pointers[] = {MAP(buffer, CL_MAP_READ), MAP(buffer, CL_MAP_READ)};
    RUN(queue, bind_kernel("consume", buffer));
    READ(queue, buffer, 0, NULL);
    UNMAP(buffer, pointers[0]);
    UNMAP(buffer, pointers[1]);
    RUN(queue, bind_kernel("produce", buffer));

    void *pointer = MAP(first, CL_MAP_WRITE);
    RUN(queue, bind_kernel("produce", second));
    RUN(queue, bind_kernel("ignore", first));
    UNMAP(first, pointer);
    CHECK(clFinish(queue));
}

static void run_flushes(void) {
    cl_command_queue other = create_queue(0);
    cl_mem buffer = create_zeroed_buffer(BYTES);
    cl_event filled;
    FILL(other, buffer, 0, BYTES, &filled);
    CHECK(clEnqueueMarkerWithWaitList(queue, 1, &filled, NULL) | clFlush(other) | clFinish(queue));

    FILL(other, buffer, 0, BYTES, &filled); // @unflushed
    READ(queue, buffer, 1, &filled);        // @dependent
}

static void run_races(void) {
    cl_command_queue other = create_queue(0), unordered = create_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    cl_mem buffer = create_zeroed_buffer(BYTES);
    cl_kernel produce = bind_kernel("produce", buffer), consume = bind_kernel("consume", buffer);
    RUN(other, produce);          // @first-0
    READ(queue, buffer, 0, NULL); // @second-0
    finish_both(other);

    RUN(unordered, produce); // @first-1
    CHECK(clEnqueueMarkerWithWaitList(unordered, 0, NULL, NULL));
    RUN(unordered, consume); // @second-1
    finish_both(unordered);

    FILL(other, create_half(buffer, 1), 0, 8, NULL); // @first-2
    FILL(queue, buffer, BYTES / 2 + 4, 8, NULL);     // @second-2
    finish_both(other);

    WRITE_COLUMNS(other, buffer, 0); // @first-3
    WRITE_COLUMNS(queue, buffer, 7); // @second-3
    finish_both(other);

    cl_event gate = clCreateUserEvent(context, NULL);
    CHECK(LAUNCH(other, produce, 1, 1, &gate, NULL)); // @first-4
    CHECK(LAUNCH(queue, consume, 1, 1, &gate, NULL)); // @second-4
    CHECK(clSetUserEventStatus(gate, CL_COMPLETE));
    finish_both(other);
}

static void CL_CALLBACK set_flag(cl_event event, cl_int status, void *flag) {
    (void)event, (void)status;
    __atomic_store_n((int *)flag, 1, __ATOMIC_RELEASE);
}

static void run_valid_orders(void) {
    cl_command_queue other = create_queue(0), unordered = create_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    cl_mem buffer = create_zeroed_buffer(BYTES);
    cl_kernel produce = bind_kernel("produce", buffer), consume = bind_kernel("consume", buffer);
    cl_event event;
    cl_int status = CL_QUEUED;
    int is_called = 0;

    RUN(other, produce);
    CHECK(clEnqueueMarkerWithWaitList(other, 0, NULL, &event) | clFlush(other));
    READ(queue, buffer, 1, &event);

    RUN(unordered, produce);
    CHECK(clEnqueueBarrierWithWaitList(unordered, 0, NULL, NULL));
    RUN(unordered, consume);
    RUN(unordered, consume);
    CHECK(clEnqueueMarkerWithWaitList(unordered, 0, NULL, &event) | clWaitForEvents(1, &event));

    FILL(other, buffer, 0, BYTES, &event);
    CHECK(clFlush(other));
    while (status != CL_COMPLETE)
        CHECK(clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL));
    FILL(queue, buffer, 0, BYTES, &event);
    CHECK(clSetEventCallback(event, CL_COMPLETE, set_flag, &is_called) | clFlush(queue));
    while (!__atomic_load_n(&is_called, __ATOMIC_ACQUIRE)) usleep(1000);
    READ(other, buffer, 0, NULL);

    cl_event gate = clCreateUserEvent(context, NULL);
    CHECK(LAUNCH(other, consume, 1, 1, &gate, NULL));
    RUN(queue, produce);
    CHECK(clFinish(queue) | clSetUserEventStatus(gate, CL_COMPLETE) | clFinish(other));
}

static void run_valid_sharing(void) {
    cl_command_queue other = create_queue(0);
    cl_mem buffer = create_zeroed_buffer(BYTES);
    cl_kernel produce = bind_kernel("produce", buffer), count = bind_kernel("count", buffer);
    RUN(other, count);
    RUN(queue, count);
    RUN(queue, bind_kernel("ignore", buffer));
    finish_both(other);

    RUN(other, bind_kernel("produce", create_half(buffer, 0)));
    RUN(queue, bind_kernel("produce", create_half(buffer, 1)));
    finish_both(other);

    RUN(other, produce);
    CHECK(clEnqueueNDRangeKernel(queue, produce, 1, &(size_t){8}, &(size_t){1}, NULL, 0, NULL, NULL));
    FILL(queue, buffer, 64, 64, NULL);
    finish_both(other);

    WRITE_COLUMNS(other, buffer, 0);
    WRITE_COLUMNS(queue, buffer, 8);
    finish_both(other);
}

/* It prints each limit, and each launch's status. A user event keeps the launches from running. */
static void run_limits(void) {
    size_t group_size, sizes[3];
    cl_ulong local_bytes, constant_bytes;
    cl_event gate = clCreateUserEvent(context, NULL);
    cl_kernel ignore = bind_kernel("ignore", NULL), stage = create_kernel(SOURCE, "stage");
    CHECK(clGetDeviceInfo(device, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof sizes, sizes, NULL));
    CHECK(clGetDeviceInfo(device, CL_DEVICE_LOCAL_MEM_SIZE, sizeof local_bytes, &local_bytes, NULL));
    CHECK(clGetDeviceInfo(device, CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE, sizeof constant_bytes, &constant_bytes, NULL));
    CHECK(clGetKernelWorkGroupInfo(ignore, device, CL_KERNEL_WORK_GROUP_SIZE, sizeof group_size, &group_size, NULL));

    size_t group[] = {sizes[0], 2};
    printf("%zu %d\n", group_size, clEnqueueNDRangeKernel(queue, ignore, 2, NULL, group, group, 1, &gate, NULL));
    CHECK(clSetKernelArg(stage, 0, local_bytes + 1024, NULL));
    printf("%lu %d\n", local_bytes, LAUNCH(queue, stage, 1, 1, &gate, NULL));
    cl_kernel look_up = bind_kernel("look_up", clCreateBuffer(context, 0, constant_bytes + 4, NULL, NULL));
    printf("%lu %d\n", constant_bytes, LAUNCH(queue, look_up, 1, 1, &gate, NULL));
    _exit(0);
}

DEFINE_MAIN(SCENARIO(mappings), SCENARIO(valid_mappings), SCENARIO(flushes), SCENARIO(races), SCENARIO(valid_orders),
            SCENARIO(valid_sharing), SCENARIO(limits))
