/* `flood N`: eight threads enqueue N commands in total, in ten rounds. After each round it prints the resident KiB
 * of this process and of its parent, excluding shared memory. */
#include <pthread.h>

#include "opencl_host.h"

enum { THREADS = 8, ROUNDS = 10, WAIT_INTERVAL = 250 };

static const char *const SOURCE = "kernel void k(int n) { KS_CHECK(n == 0); }";
static long commands_per_round;
static pthread_barrier_t round_barrier;

static long get_private_kib(pid_t process) {
    char path[64], line[256];
    long kib = -1;
    snprintf(path, sizeof path, "/proc/%d/status", process);
    FILE *status = fopen(path, "r");
    while (fgets(line, sizeof line, status)) sscanf(line, "RssAnon: %ld", &kib);
    fclose(status);
    return kib;
}

static void *enqueue_commands(void *kernel) {
    cl_command_queue thread_queue = create_queue(0);
    for (int round = 0; round < ROUNDS; round++) {
        for (long iteration = 0; iteration < commands_per_round; iteration++) {
            cl_event event;
            if (iteration % 2) {
                CHECK(LAUNCH(thread_queue, kernel, 1, 0, NULL, NULL));
            } else {
                CHECK(clEnqueueMarkerWithWaitList(thread_queue, 0, NULL, &event));
                CHECK(clReleaseEvent(event));
            }
            if (iteration % WAIT_INTERVAL == 0) CHECK(clFinish(thread_queue));
        }
        CHECK(clFinish(thread_queue));
        if (pthread_barrier_wait(&round_barrier))
            printf("%ld %ld\n", get_private_kib(getpid()), get_private_kib(getppid()));
    }
    CHECK(clReleaseCommandQueue(thread_queue));
    return NULL;
}

int main(int count, char **arguments) {
    pthread_t threads[THREADS];
    CHECK(count != 2);
    commands_per_round = atol(arguments[1]) / THREADS / ROUNDS;
    open_device();
    cl_kernel kernel = create_kernel(SOURCE, "k");
    CHECK(clSetKernelArg(kernel, 0, sizeof(int), &(int){0}));
    pthread_barrier_init(&round_barrier, NULL, THREADS);
    for (int index = 0; index < THREADS; index++) pthread_create(&threads[index], NULL, enqueue_commands, kernel);
    for (int index = 0; index < THREADS; index++) pthread_join(threads[index], NULL);
    CHECK(clReleaseKernel(kernel));
    close_device();
    return 0;
}
