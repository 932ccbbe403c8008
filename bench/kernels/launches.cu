// Launches an empty kernel as often as its argument says, and prints the time that the loop and a wait took.
#include <chrono>
#include <cstdio>
#include <cstdlib>

__global__ void do_nothing(float *, const float *, int) {}

int main(int, char **arguments) {
    cudaStream_t stream;
    cudaStreamCreate(&stream);
    std::chrono::steady_clock::time_point start;
    for (long launch = -1000, count = std::atol(arguments[1]); launch < count; launch++) {
        if (launch == 0) cudaStreamSynchronize(stream), start = std::chrono::steady_clock::now();
        do_nothing<<<1, 32, 0, stream>>>(nullptr, nullptr, int(launch));
    }
    const bool has_failed = cudaStreamSynchronize(stream) != cudaSuccess;
    std::fprintf(stderr, "sample %ld\n", std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count());
    return cudaStreamDestroy(stream), has_failed;
}
