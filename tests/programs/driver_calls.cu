// Calls of the driver API that CUDA's runtime does not make, for the simulated driver. The argument names a scenario.
#include <kernscope.h>

#include <cstdio>
#include <string>

#undef cuGraphExecKernelNodeSetParams
extern "C" CUresult cuGraphExecKernelNodeSetParams(CUgraphExec, CUgraphNode, const CUDA_KERNEL_NODE_PARAMS_v1 *);

__global__ void report() { KS_RAISE(Reported, threadIdx.x); }

static CUfunction get_report_function() { return CUfunction(simulator::get_function(report, false)); }

static void launch_report(unsigned thread_count, CUstream stream = nullptr) {
    cuLaunchKernel(get_report_function(), 1, 1, 1, thread_count, 1, 1, 0, stream, nullptr, nullptr);
}

static void run_own_contexts() {
    CUcontext context;
    CUdeviceptr data;
    cuCtxCreate(&context, nullptr, 0, 0);
    cuMemAlloc(&data, 64);
    launch_report(1);
    cuCtxDestroy(context);

    cuCtxCreate(&context, nullptr, 0, 0);
    cuCtxAttach(&context, 0);
    launch_report(2);
    cuCtxDetach(context);
    launch_report(3);
    cuCtxDetach(context);
}

static void run_deprecated_launches() {
    CUDA_LAUNCH_PARAMS launches[2];
    for (unsigned device = 0; device < 2; device++) {
        launches[device] = {get_report_function(), 1, 1, 1, device + 1, 1, 1, 0, nullptr, nullptr};
        cudaSetDevice(device);
        cudaStreamCreate(&launches[device].hStream);
    }
    cuLaunchCooperativeKernelMultiDevice(launches, 2, 0);
    cuFuncSetBlockShape(get_report_function(), 3, 1, 1);
    cuLaunchGrid(get_report_function(), 2, 1);
    cuMemPrefetchAsync(0, 4096, {}, 0, nullptr);
}

static void run_replaced_nodes() {
    CUstream stream;
    CUgraph graph, child;
    CUgraphExec executable;
    cudaStreamCreate(&stream);
    cudaStreamBeginCapture(stream, 0);
    cuMemsetD32Async(0, 0, 0, stream);
    cudaStreamEndCapture(stream, &graph);

    const CUDA_KERNEL_NODE_PARAMS_v1 launch = {get_report_function(), 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr};
    cudaGraphInstantiate(&executable, graph);
    cuGraphExecKernelNodeSetParams(executable, nullptr, &launch);
    cudaGraphLaunch(executable, stream);

    cudaStreamBeginCapture(stream, 0);
    launch_report(2, stream);
    cudaStreamEndCapture(stream, &child);
    cudaGraphInstantiate(&executable, graph);
    cuGraphExecChildGraphNodeSetParams(executable, nullptr, child);
    cudaGraphLaunch(executable, stream);
}

int main(int, char **arguments) {
    const std::string name = arguments[1];
    if (name == "own_contexts") run_own_contexts();
    if (name == "deprecated_launches") run_deprecated_launches();
    if (name == "replaced_nodes") run_replaced_nodes();
}
