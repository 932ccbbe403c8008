/* Calls the C interface and the macros, to be built with instrumentation disabled as C, C++, CUDA or HIP. */
#include <kernscope.h>
#include <stdio.h>

int main(void) {
    const kernscope_channel *host = kernscope_host();
    kernscope_record record;
    kernscope_event_info info;

    KS_START();
    KS_RAISE(Ignored, 1);
    KS_TRACE(step, 0, 1);
    printf("channels %d %d\n", host != NULL, kernscope_gpu() != NULL);

    int status = kernscope_host_phase("step", KERNSCOPE_HERE);
    status |= kernscope_select("*", NULL) | kernscope_set_asserts(1) | kernscope_gpu_bind(0);
    status |= kernscope_raise(host, "Ignored", 0, NULL, NULL, KERNSCOPE_HERE);
    status |= kernscope_wait(host) | kernscope_poll(host);
    printf("status %d\n", status);

    printf("errors %d %d %d\n", kernscope_any(host), (int)kernscope_count(host), (int)kernscope_records(host));
    printf("selection %d %u\n", kernscope_shows("step", 0), kernscope_capacity());
    kernscope_print(host);
    printf("failures %d %d %d\n", kernscope_get_record(host, 0, &record), kernscope_gpu_event_info(NULL, &info),
           kernscope_opencl_event_info(NULL, &info));
    printf("%.27s\n", kernscope_last_error());

    /* OpenCL is not linked, so each of these fails. */
    kernscope_channel *channel = kernscope_opencl_open(NULL, NULL);
    kernscope_program *program = kernscope_opencl_build(NULL, "k.cl", "", NULL);
    kernscope_kernel *kernel = kernscope_opencl_kernel(program, "k");
    printf("opencl %d %d\n", channel || program || kernscope_opencl_handle(kernel),
           kernscope_opencl_launch(channel, kernel, 1, NULL, NULL, NULL, 0, NULL, NULL));
    kernscope_opencl_free_kernel(kernel);
    kernscope_opencl_free_program(program);
    kernscope_opencl_close(channel);
    return kernscope_clear(host);
}
