/* Accesses the last element of each kind of kernel argument, and the one after it. */
#include "opencl_host.h"

static const char *source =
    "kernel void k(global int *written, global int *part, global int *shared, local int *scratch) {\n"
    "    for (int past = 0; past < 2; past++) {\n"
    "        written[past] += part[15 + past];\n"
    "        shared[27 + past] = 1;\n"
    "        scratch[7 + past] = 1;\n"
    "    }\n"
    "}";

int main(void) {
    open_device();
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    CHECK(clBuildProgram(program, 1, &device, NULL, NULL, NULL));
    cl_kernel kernel = clCreateKernel(program, "k", NULL);

    cl_mem written = clCreateBuffer(context, CL_MEM_READ_WRITE, 64, NULL, NULL);
    cl_mem whole = clCreateBuffer(context, CL_MEM_READ_WRITE, 4096, NULL, NULL);
    cl_buffer_region region = {1024, 16 * sizeof(int)};
    cl_mem part = clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, NULL);
    int *shared = clSVMAlloc(context, CL_MEM_READ_WRITE, 32 * sizeof(int), 0);
    CHECK(clSetKernelArg(kernel, 0, sizeof written, &written));
    CHECK(clSetKernelArg(kernel, 1, sizeof part, &part));
    CHECK(clSetKernelArgSVMPointer(kernel, 2, shared + 4));
    CHECK(clSetKernelArg(kernel, 3, 8 * sizeof(int), NULL));

    int zero = 0;
    size_t size = 1;
    CHECK(clEnqueueFillBuffer(queue, written, &zero, sizeof zero, 0, 64, 0, NULL, NULL));
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &size, NULL, 0, NULL, NULL));
    CHECK(clFinish(queue));
    return 0;
}
