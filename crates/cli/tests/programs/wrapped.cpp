// A host that reaches OpenCL only through opencl.hpp, and keeps an object in a global.
#define CL_HPP_TARGET_OPENCL_VERSION 120
#define CL_HPP_MINIMUM_OPENCL_VERSION 120
#define CL_HPP_ENABLE_EXCEPTIONS
#include <CL/opencl.hpp>

static cl::Buffer global_buffer;

namespace app {
__attribute__((noinline)) void submit(cl::CommandQueue &queue, cl::Kernel &kernel) {
    queue.enqueueNDRangeKernel(kernel, cl::NullRange, cl::NDRange(1), cl::NDRange(1)); // @submit
    queue.finish();
}
} // namespace app

int main() {
    cl::Context context(CL_DEVICE_TYPE_ALL);
    cl::CommandQueue queue(context);
    cl::Program program(context, "kernel void raising(global int *out) { KS_RAISE(Raised); }", true);
    cl::Kernel kernel(program, "raising");
    global_buffer = cl::Buffer(context, CL_MEM_READ_WRITE, 64);
    kernel.setArg(0, global_buffer);
    app::submit(queue, kernel);
    cl::KernelFunctor<cl::Buffer> functor(kernel);
    functor(cl::EnqueueArgs(queue, cl::NDRange(1), cl::NDRange(1)), global_buffer).wait(); // @functor
}
