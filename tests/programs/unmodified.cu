// A CUDA program that knows nothing of Kernscope. The argument names a scenario.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

namespace image {
template <int factor> __global__ void scale(int *data) { data[threadIdx.x] *= factor; }
} // namespace image

struct View {
    long long length;
    int *data;
};

__global__ void fill(int *data, int value) { data[threadIdx.x] = value; }
__global__ void write_at(int *data, long long index, float) { data[index] = 1; } // @bad_store
__global__ void write_view(View view) { view.data[view.length] = 1; }
__global__ void trap() { __trap(); }
__global__ void spin(volatile int *flag) {
    while (*flag == 0) __nanosleep(1000000);
}

constexpr long long FAR_INDEX = 1ll << 45;
static int *data;
static cudaStream_t stream, other_stream;
static cudaEvent_t event;

static void print_status() { std::puts(cudaGetErrorName(cudaDeviceSynchronize())); } // @synchronize

static void run_commands() {
    int values[32] = {};
    cudaMemcpy(data, values, sizeof values, cudaMemcpyHostToDevice); // @write
    fill<<<2, 32, 0, stream>>>(data, 7);                             // @fill
    cudaEventRecord(event, stream);
    cudaStreamWaitEvent(other_stream, event);

    cudaLaunchAttribute attribute = {};
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    const cudaLaunchConfig_t config = {1, 32, 0, other_stream, &attribute, 1};
    cudaLaunchKernelEx(&config, image::scale<2>, data);
    cudaStreamSynchronize(other_stream);
    void *parameters[] = {&data};
    cudaLaunchCooperativeKernel(image::scale<3>, 1, 32, parameters);
    cudaMemcpy(values, data, sizeof values, cudaMemcpyDeviceToHost);
    std::printf("%d %s\n", values[0], cudaGetErrorName(cudaStreamQuery(0)));
}

static void run_threads() {
    std::vector<std::thread> threads;
    for (int index = 0; index < 8; index++)
        threads.emplace_back([index] {
            // Half of the threads share a stream, and the others each have their own.
            cudaStream_t own = index % 2 ? stream : cudaStreamPerThread;
            for (int launch = 0; launch < 300; launch++) fill<<<1, 1, 0, own>>>(data + index, launch);
            cudaStreamSynchronize(own);
        });
    for (auto &thread : threads) thread.join();
}

static void run_devices_and_resets() {
    int device_count;
    cudaGetDeviceCount(&device_count);
    for (int round = 0; round < 2 * device_count; round++) {
        cudaSetDevice(round % device_count);
        cudaMalloc(&data, 4096);
        fill<<<1, 32>>>(data, round);
        cudaDeviceSynchronize();
        cudaDeviceReset();
    }
    std::printf("%d\n", device_count);
    std::exit(0);
}

static void run_fork() {
    fill<<<1, 32>>>(data, 1);
    cudaDeviceSynchronize();
    if (fork() == 0) std::exit(0);
    wait(nullptr);
    fill<<<1, 32>>>(data, 2);
    print_status();
}

// The second stream joins the capture through an event.
static void run_graph() {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    size_t node_count;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    fill<<<1, 32, 0, stream>>>(data, 1);
    cudaEventRecord(event, stream);
    cudaStreamWaitEvent(other_stream, event);
    image::scale<2><<<1, 32, 0, other_stream>>>(data);
    cudaEventRecord(event, other_stream);
    cudaStreamWaitEvent(stream, event);
    cudaStreamEndCapture(stream, &graph);
    cudaGraphGetNodes(graph, nullptr, &node_count);
    cudaGraphInstantiate(&executable, graph);
    for (int replay = 0; replay < 3; replay++) cudaGraphLaunch(executable, stream);
    std::printf("%zu ", node_count);
    print_status();
}

static void run_fault() {
    for (int launch = 0; launch < 40; launch++) fill<<<1, 32>>>(data, launch);
    write_at<<<1, 1>>>(data + 4, FAR_INDEX, 0.5f); // @fault
    for (int launch = 0; launch < 40; launch++) fill<<<1, 32>>>(data, launch);
    print_status();
    print_status();
}

static void run_use_after_free() {
    int *freed;
    cudaMalloc(&freed, 64 << 20); // @allocate
    cudaFree(freed);              // @free
    write_view<<<1, 1>>>(View{FAR_INDEX, freed + 2});
    print_status();
}

static void run_fault_among_streams() {
    spin<<<1, 1, 0, other_stream>>>(data);
    cudaEventRecord(event, other_stream);
    cudaStream_t blocked;
    cudaStreamCreateWithFlags(&blocked, cudaStreamNonBlocking);
    cudaStreamWaitEvent(blocked, event);
    fill<<<1, 1, 0, blocked>>>(data, 0);
    write_at<<<1, 1, 0, stream>>>(data, FAR_INDEX, 0);
    cudaStreamSynchronize(stream);
}

// The record and the copy have no markers, and each waits for a launch of another stream.
static void run_fault_after_default_stream_commands() {
    const int zero = 0;
    fill<<<1, 1, 0, stream>>>(data, 0);
    cudaEventRecord(event, 0);
    fill<<<1, 1, 0, stream>>>(data, 0);
    cudaMemcpy(data, &zero, sizeof zero, cudaMemcpyHostToDevice);
    write_at<<<1, 1, 0, other_stream>>>(data, FAR_INDEX, 0);
    print_status();
}

static void run_fault_seen_by_query() {
    size_t free_bytes, total_bytes;
    trap<<<1, 1>>>();
    while (cudaMemGetInfo(&free_bytes, &total_bytes) == cudaSuccess) usleep(1000);
    _exit(0);
}

static void run_overlapping_fault() {
    cudaLaunchAttribute attribute = {};
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config = {1, 1, 0, stream, &attribute, 1};
    fill<<<1, 1, 0, stream>>>(data, 0);
    cudaLaunchKernelEx(&config, fill, data, 1);
    cudaLaunchKernelEx(&config, write_at, data, FAR_INDEX, 0.0f);
    print_status();
}

static void run_unobserved_fault() {
    trap<<<1, 1>>>();
    sleep(2);
    std::exit(0);
}

static void start_hang() {
    const int zero = 0;
    cudaMemcpy(data, &zero, sizeof zero, cudaMemcpyHostToDevice);
    spin<<<1, 1, 0, stream>>>(data); // @spin
    cudaEventRecord(event, stream);
    cudaStreamWaitEvent(other_stream, event);
    fill<<<1, 1, 0, other_stream>>>(data + 1, 1);
}

static void run_failed_calls() {
    int *kept;
    fill<<<1, 2048>>>(data, 0); // @large_block
    fill<<<dim3(1, 70000), 1>>>(data, 0);
    fill<<<1, 1, 100000>>>(data, 0);
    cudaMalloc(&kept, 32 << 20); // @held
    cudaMalloc(&data, 1ll << 42);
    cudaFree(kept + 1);
    cudaFree(kept);
    std::exit(0);
}

static void run_leaks() {
    int *leaked;
    for (int count = 0; count < 100; count++) cudaMalloc(&leaked, 1 << 10); // @leak
    cudaMallocAsync(&leaked, 64, stream);                                   // @pool_leak
    cudaStreamCreate(&stream);                                              // @second_stream
}

static void run_long_loop() {
    for (int launch = 0; launch < 20000; launch++) fill<<<1, 1>>>(data, launch);
    write_at<<<1, 1>>>(data, FAR_INDEX, 0);
    print_status();
}

int main(int, char **arguments) {
    int value;
    const std::map<std::string, std::function<void()>> scenarios = {
        {"commands", run_commands},
        {"devices_and_resets", run_devices_and_resets},
        {"failed_calls", run_failed_calls},
        {"fault", run_fault},
        {"fault_after_default_stream_commands", run_fault_after_default_stream_commands},
        {"fault_among_streams", run_fault_among_streams},
        {"fault_seen_by_query", run_fault_seen_by_query},
        {"fork", run_fork},
        {"graph", run_graph},
        {"hang_in_copy", [&] { start_hang(), cudaMemcpy(&value, data, 4, cudaMemcpyDeviceToHost); }},
        {"hang_in_free", [] { start_hang(), cudaFree(data); }},
        {"hang_in_poll",
         [] {
             for (start_hang(); cudaStreamQuery(other_stream) == cudaErrorNotReady;) usleep(1000);
         }},
        {"hang_in_wait", [] { start_hang(), cudaStreamSynchronize(other_stream); }},
        {"leaks", run_leaks},
        {"long_loop", run_long_loop},
        {"overlapping_fault", run_overlapping_fault},
        {"threads", run_threads},
        {"unobserved_fault", run_unobserved_fault},
        {"use_after_free", run_use_after_free},
    };
    setvbuf(stdout, nullptr, _IOLBF, 0);
    cudaMalloc(&data, 4096); // @data
    cudaMemset(data, 0, 4096);
    cudaStreamCreate(&stream); // @stream
    cudaStreamCreate(&other_stream);
    cudaEventCreate(&event);
    scenarios.at(arguments[1])();
    cudaEventDestroy(event), cudaStreamDestroy(stream), cudaStreamDestroy(other_stream), cudaFree(data);
}
