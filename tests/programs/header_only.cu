// Kernels with macros, and host code that makes no call to Kernscope. The argument names a scenario.
#include <kernscope.h>

#include <cstdio>
#include <string>

__global__ void bin_rows(int capacity) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= capacity) KS_RAISE(RowOverflow, row, capacity);
}

__global__ void check_tag(int tag) { KS_CHECK(tag < 0, tag); }

__global__ void count_earlier_errors(int *count) { *count += KS_HAS_ERROR(); }

int main(int, char **arguments) {
    const std::string name = arguments[1];
    int *count, value = 0;
    cudaStream_t streams[2];
    cudaMalloc(&count, sizeof *count), cudaMemset(count, 0, sizeof *count);
    for (cudaStream_t &stream : streams) cudaStreamCreate(&stream);

    if (name == "launches") {
        bin_rows<<<4, 250>>>(1000);
        bin_rows<<<4, 250>>>(997); // @overflow
    } else if (name == "streams") {
        // Each tag is its launch's number, and the two streams' launches have the same shape in every other round.
        for (int tag = 1; tag <= 200; tag++) check_tag<<<1, tag % 4 ? 1 : 2, 0, streams[tag % 2]>>>(tag);
    } else if (name == "graph") {
        cudaGraph_t graph;
        cudaGraphExec_t executable;
        cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeGlobal);
        count_earlier_errors<<<1, 1, 0, streams[0]>>>(count);
        bin_rows<<<1, 300, 0, streams[0]>>>(0);
        cudaStreamEndCapture(streams[0], &graph);
        cudaGraphInstantiate(&executable, graph);
        for (int replay = 0; replay < 3; replay++) cudaGraphLaunch(executable, streams[0]); // @replay
    } else if (name == "reset") {
        bin_rows<<<64, 1024>>>(0);
        cudaDeviceReset();
        bin_rows<<<1, 32>>>(0);
        return 0;
    } else if (name == "pause") {
        bin_rows<<<1, 32>>>(0);
        cudaDeviceSynchronize();
        return std::system(arguments[2]);
    }
    cudaMemcpy(&value, count, sizeof value, cudaMemcpyDeviceToHost);
    std::printf("%d\n", value);
}
