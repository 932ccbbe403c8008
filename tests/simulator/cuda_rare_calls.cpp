// The exports of a simulated libcuda.so.1 that only programs on the driver API call.
#define CUDA_ENABLE_DEPRECATED
#include "context.h"

using namespace simulator;

// CUDA 13's header names the second version of this. The driver still exports the first.
#undef cuGraphExecKernelNodeSetParams
extern "C" CUresult cuGraphExecKernelNodeSetParams(CUgraphExec, CUgraphNode, const CUDA_KERNEL_NODE_PARAMS_v1 *);

namespace {
std::map<CUfunction, dim3> block_sizes;
std::map<CUcontext, int> attach_counts;
} // namespace

CUresult cuCtxCreate(CUcontext *context, CUctxCreateParams *, unsigned, CUdevice device) {
    Lock lock = lock_driver();
    current_context = new CUctx_st{device, nullptr};
    activate_context(*current_context);
    return set_result(context, current_context);
}

CUresult cuCtxDestroy(CUcontext context) {
    Lock lock = lock_driver();
    reset_context(lock, *context);
    return set_result(&current_context, nullptr);
}

CUresult cuCtxAttach(CUcontext *context, unsigned) {
    attach_counts[current_context]++;
    return set_result(context, current_context);
}

CUresult cuCtxDetach(CUcontext context) { return attach_counts[context]-- ? CUDA_SUCCESS : cuCtxDestroy(context); }

CUresult cuMemPrefetchAsync(CUdeviceptr, size_t, CUmemLocation, unsigned, CUstream stream) {
    return cuLaunchHostFunc(
        stream, [](void *) {}, nullptr);
}

CUresult cuFuncSetBlockShape(CUfunction function, int x, int y, int z) {
    return set_result(&block_sizes[function], dim3(x, y, z));
}

// Only for a kernel with no parameter.
CUresult cuLaunchGrid(CUfunction function, int width, int height) {
    const dim3 block = block_sizes.at(function);
    return cuLaunchKernel(function, width, height, 1, block.x, block.y, block.z, 0, nullptr, nullptr, nullptr);
}

CUresult cuLaunchCooperativeKernelMultiDevice(CUDA_LAUNCH_PARAMS *launches, unsigned count, unsigned) {
    const CUcontext caller_context = current_context;
    for (const CUDA_LAUNCH_PARAMS *launch = launches; launch != launches + count; launch++) {
        cuStreamGetCtx(launch->hStream, &current_context);
        cuLaunchKernel(launch->function, launch->gridDimX, 1, 1, launch->blockDimX, 1, 1, 0, launch->hStream,
                       launch->kernelParams, nullptr);
    }
    return set_result(&current_context, caller_context);
}

// These two replace the executable's only node.
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode, const CUDA_KERNEL_NODE_PARAMS_v1 *launch) {
    Grid grid{dim3(launch->gridDimX), dim3(launch->blockDimX)};
    grid.kernel = ((const Function *)launch->func)->bind_parameters(launch->kernelParams);
    return with_instance([&](Lock &, Instance &instance) {
        return set_result(&CUgraph(executable)->nodes.at(0).command, make_grid_command(instance, nullptr, grid));
    });
}

CUresult cuGraphExecChildGraphNodeSetParams(CUgraphExec executable, CUgraphNode, CUgraph child) {
    return set_result(&CUgraph(executable)->nodes.at(0), child->nodes.at(0));
}
