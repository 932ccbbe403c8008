// A library that python_sites.py loads, in the role of a framework or of the user's own extension.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <semaphore.h>
#include <stdlib.h>

static cl_command_queue queue;
static sem_t call_started, gil_held, call_finished;

void create_queue(void) {
    cl_platform_id platform;
    cl_device_id device;
    if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL)) abort();
    queue = clCreateCommandQueue(clCreateContext(NULL, 1, &device, NULL, NULL, NULL), device, 0, NULL);
    sem_init(&call_started, 0, 0);
    sem_init(&gil_held, 0, 0);
    sem_init(&call_finished, 0, 0);
}

void enqueue_marker(int depth) {
    if (depth > 0) {
        enqueue_marker(depth - 1);
        return;
    }
    cl_int status = clEnqueueMarkerWithWaitList(queue, 0, NULL, NULL); // @native
    if (status || clFinish(queue)) abort();
}

void enqueue_while_gil_is_held(void) {
    sem_post(&call_started);
    sem_wait(&gil_held);
    enqueue_marker(0);
    sem_post(&call_finished);
}

void wait_until_call_starts(void) { sem_wait(&call_started); }

void hold_gil_during_call(void) {
    sem_post(&gil_held);
    sem_wait(&call_finished);
}

#ifdef PYTHON_VERSION
// As a program, it imitates an interpreter of that version.
const char *Py_GetVersion(void) { return PYTHON_VERSION; }

int main(void) {
    create_queue();
    enqueue_marker(0);
}
#endif
