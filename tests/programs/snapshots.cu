// A CUDA program for `--snapshot`. The macro DEFECT, 0 or 1, changes what `scale` and `mark` compute.
#include <cstdio>

struct View {
    long long index;
    char *data;
};

__global__ void fill(float *data, float value) { data[threadIdx.x] = value; }
__global__ void scale(const float *input, float *output, int first) {
    output[first + threadIdx.x] = input[threadIdx.x] * (DEFECT && threadIdx.x >= 30 ? 2.25f : 2.0f);
}
__global__ void mark(View view) { view.data[view.index] = 1 + DEFECT; }
__global__ void spin(volatile int *flag) {
    while (*flag == 0) __nanosleep(1000000);
}

int main() {
    constexpr int COUNT = 700000;
    float *input, *output;
    char *marks;
    int *flag;
    cudaStream_t stream, other_stream;
    cudaStreamCreate(&stream), cudaStreamCreate(&other_stream);
    cudaMalloc(&input, 128), cudaMalloc(&output, 4 * COUNT), cudaMalloc(&marks, 64), cudaMalloc(&flag, 4);
    cudaMemset(input, 0, 128), cudaMemset(output, 0, 4 * COUNT), cudaMemset(marks, 0, 64), cudaMemset(flag, 0, 4);

    // Lazy loading can wait for a running kernel, so each one is launched before `spin` is.
    fill<<<1, 32, 0, stream>>>(input, 4.0f);
    scale<<<1, 32, 0, stream>>>(input, output + 100, COUNT - 132);
    mark<<<1, 1, 0, stream>>>(View{5, marks});
    cudaDeviceSynchronize();

    // A snapshot that waited for its stream would deadlock here.
    spin<<<1, 1, 0, stream>>>(flag);
    fill<<<1, 32, 0, stream>>>(input, 1.0f);
    fill<<<1, 1, 0, other_stream>>>((float *)flag, 1.0f);
    cudaDeviceSynchronize();

    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    spin<<<1, 1, 0, stream>>>(flag);
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&executable, graph);
    cudaGraphLaunch(executable, stream);
    std::puts(cudaGetErrorName(cudaDeviceSynchronize()));
}
