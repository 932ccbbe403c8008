/* Forks once the layer is loaded, with no exec. Parent and child then each use a device. */
#include <sys/wait.h>

#include "opencl_host.h"

int main(void) {
    int status;
    CHECK(clGetPlatformIDs(1, &platform, NULL));
    if (fork() > 0) CHECK(wait(&status) < 0 || status != 0);
    open_device();
    cl_kernel kernel = create_kernel("kernel void k(void) { KS_RAISE(Raised); }", "k");
    CHECK(LAUNCH(queue, kernel, 3, 0, NULL, NULL) | clFinish(queue) | clReleaseKernel(kernel));
    close_device();
    return 0;
}
