// A library that Python calls, and that never frees its memory or its streams.
#include <pthread.h>

#include <thread>

__global__ void write_at(int *data, long long index) { data[index] = 1; }

extern "C" int allocate_too_much() {
    int *data;
    return cudaMalloc(&data, 1ll << 42);
}

extern "C" int run_step(int shift) {
    int *data;
    cudaStream_t stream;
    if (allocate_too_much() != cudaSuccess) cudaMalloc(&data, 4096);
    cudaStreamCreate(&stream);
    write_at<<<1, 1, 0, stream>>>(data, 1ll << shift);
    return cudaStreamSynchronize(stream);
}

// As PyTorch's engine does, it asks for the context's state, and launches from a named thread.
extern "C" void run_backward() {
    unsigned flags;
    int is_active;
    cuDevicePrimaryCtxGetState(0, &flags, &is_active);
    std::thread([] { pthread_setname_np(pthread_self(), "pt_autograd_0"), run_step(0); }).join();
}
