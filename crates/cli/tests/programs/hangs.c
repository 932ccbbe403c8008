/* Scenarios that block forever, or until they read from stdin. */
#include <pthread.h>

#include "opencl_host.h"

static const char *const SOURCE =
    "kernel void brief(global int *out) { }\n"
    "kernel void endless(volatile global int *out) { KS_RAISE(Stuck); KS_TRACE(begun, 1); while (!out[0]) {} }";

static cl_kernel prepare_kernel(const char *name) {
    cl_kernel kernel = create_kernel(SOURCE, name);
    CHECK(clSetKernelArg(kernel, 0, sizeof(cl_mem), &(cl_mem){create_zeroed_buffer(64)}));
    return kernel;
}

static cl_event create_user_event(void) {
    return clCreateUserEvent(context, NULL); // @gate
}

static cl_int poll_status(cl_event event) {
    cl_int status;
    usleep(2000);
    CHECK(clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL));
    return status;
}

static void run_across_queues(void) {
    cl_kernel kernel = prepare_kernel("brief");
    cl_command_queue unordered = create_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    cl_event user_event = create_user_event(), launched;
    CHECK(LAUNCH(unordered, kernel, 1, 1, &user_event, NULL));
    CHECK(clEnqueueBarrierWithWaitList(unordered, 0, NULL, NULL));
    CHECK(LAUNCH(unordered, kernel, 1, 0, NULL, &launched) | clFlush(unordered));
    CHECK(clEnqueueMarkerWithWaitList(queue, 1, &launched, NULL));
    CHECK(LAUNCH(queue, kernel, 1, 0, NULL, NULL));
    clFinish(queue); // @finish
}

static void run_blocking_read(void) {
    cl_event user_event = create_user_event();
    clEnqueueReadBuffer(queue, create_zeroed_buffer(4), CL_TRUE, 0, 4, &(int){0}, 1, &user_event, NULL);
}

static void run_own_gate(void) { clWaitForEvents(1, &(cl_event){create_user_event()}); }

static void run_running(void) {
    CHECK(LAUNCH(queue, prepare_kernel("endless"), 1, 0, NULL, NULL));
    clFinish(queue);
}

static void run_unflushed(void) {
    cl_event marker;
    CHECK(clEnqueueMarkerWithWaitList(queue, 0, NULL, &marker));
    while (poll_status(marker) > CL_COMPLETE) continue;
}

static void run_fresh_markers(void) {
    cl_event user_event = create_user_event(), marker;
    CHECK(LAUNCH(queue, prepare_kernel("brief"), 1, 1, &user_event, NULL));
    do {
        CHECK(clEnqueueMarkerWithWaitList(queue, 0, NULL, &marker) | clFlush(queue));
    } while (poll_status(marker) > CL_COMPLETE && clReleaseEvent(marker) == CL_SUCCESS);
}

static void *complete_on_input(void *user_event) {
    getchar();
    CHECK(clSetUserEventStatus(user_event, CL_COMPLETE));
    return NULL;
}

static void run_late(void) {
    pthread_t input_thread;
    cl_event user_event = create_user_event();
    CHECK(clEnqueueMarkerWithWaitList(queue, 1, &user_event, NULL));
    pthread_create(&input_thread, NULL, complete_on_input, user_event);
    CHECK(clFinish(queue) | pthread_join(input_thread, NULL));
}

static void run_with_child(void) {
    if (fork() == 0) {
        signal(SIGINT, SIG_IGN);
        signal(SIGTERM, SIG_IGN);
        sleep(1000);
    }
    run_own_gate();
}

DEFINE_MAIN(SCENARIO(across_queues), SCENARIO(blocking_read), SCENARIO(own_gate), SCENARIO(running),
            SCENARIO(unflushed), SCENARIO(fresh_markers), SCENARIO(late), SCENARIO(with_child))
