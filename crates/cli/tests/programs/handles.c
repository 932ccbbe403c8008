/* Reads an image and writes a pipe, in each of 4 work items. */
#include "opencl_host.h"

static const char *source = "kernel void k(read_only image2d_t picture, write_only pipe int values) {\n"
                            "    int value = read_imagei(picture, (int2)0).x;\n"
                            "    write_pipe(values, &value);\n"
                            "}";

int main(void) {
    open_device();
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    CHECK(clBuildProgram(program, 1, &device, "-cl-std=CL2.0", NULL, NULL));
    cl_kernel kernel = clCreateKernel(program, "k", NULL);

    cl_image_format format = {CL_RGBA, CL_SIGNED_INT32};
    cl_mem picture = clCreateImage2D(context, CL_MEM_READ_ONLY, &format, 1, 1, 0, NULL, NULL);
    cl_mem values = clCreatePipe(context, 0, sizeof(int), 4, NULL, NULL);
    CHECK(clSetKernelArg(kernel, 0, sizeof picture, &picture));
    CHECK(clSetKernelArg(kernel, 1, sizeof values, &values));
    CHECK(LAUNCH(queue, kernel, 4, 0, NULL, NULL));
    CHECK(clFinish(queue));
    return 0;
}
