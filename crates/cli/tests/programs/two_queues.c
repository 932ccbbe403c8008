/* Two threads, each with its own queue. The consumer's kernel waits for the producer's. */
#include <pthread.h>

#include "opencl_host.h"

static const char *SOURCE =
    "kernel void produce(global int *out) { out[get_global_id(0)] = 1; }\n"
    "kernel void consume(global int *out) { if (get_global_id(0) < 3) KS_RAISE(Stale, out[0]); }\n";
static cl_mem data;

static cl_event launch_after(cl_command_queue target_queue, const char *name, cl_event awaited) {
    cl_event done;
    cl_kernel kernel = create_kernel(SOURCE, name);
    CHECK(clSetKernelArg(kernel, 0, sizeof data, &data));
    CHECK(LAUNCH(target_queue, kernel, 8, 1, &awaited, &done));
    CHECK(clFlush(target_queue));
    return done;
}

static void *run_consumer(void *produced) {
    int first;
    cl_command_queue other = create_queue(0);
    launch_after(other, "consume", produced);
    CHECK(clEnqueueReadBuffer(other, data, CL_TRUE, 0, sizeof first, &first, 0, NULL, NULL));
    return NULL;
}

int main(void) {
    pthread_t consumer;
    open_device();
    data = create_zeroed_buffer(64);
    cl_event user_event = clCreateUserEvent(context, NULL), produced = launch_after(queue, "produce", user_event);
    CHECK(clSetUserEventStatus(user_event, CL_COMPLETE));
    CHECK(pthread_create(&consumer, NULL, run_consumer, produced) || pthread_join(consumer, NULL));
    CHECK(clFinish(queue));
    return 0;
}
