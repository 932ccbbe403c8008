// Behavior that requires a CUDA driver. The argument names a scenario.
#include <kernscope.h>

#include <chrono>
#include <cstdio>
#include <fstream>
#include <map>
#include <string>
#include <thread>
#include <vector>

__device__ unsigned get_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void tagged(int tag) { KS_RAISE(Tagged, tag); }

__global__ void check_tag(int tag) { KS_CHECK(tag >= 0, tag); }

__global__ void stopped(int *address, bool hangs) {
    if (blockIdx.x == 0 && threadIdx.x < 64) {
        KS_TRACE(before, threadIdx.x, 1);
        KS_RAISE(LastWords, threadIdx.x);
    }
    __syncthreads();
    while (hangs) __nanosleep(1000);
    *address = 1;
}

constexpr int HOST_CONSTANT = 7;
struct Fields {
    unsigned id : 20;
    __host__ __device__ operator int() { return id; }
};

// Only compiled: a code or an item may be anything that converts to an integer.
__global__ void use_keys(volatile Fields *fields, Fields object) {
    KS_RAISE_CODE(HOST_CONSTANT);
    KS_TRACE(bit_field, fields->id, 1);
    KS_TRACE(object, object, 1);
}

__global__ void write_to(int *address) { *address = 1; }

__global__ void raise_late() {
    for (int step = 0; step < 400; step++) __nanosleep(1000000);
    KS_RAISE(Late);
}

__global__ void count_earlier_errors(bool fails, unsigned *count) {
    if (fails && blockIdx.x == 0) KS_RAISE(First);
    if (KS_HAS_ERROR()) atomicAdd(count, 1);
}

__global__ void wide() {
    if (blockIdx.y == 2 && blockIdx.x == 1 && threadIdx.x == 3 && threadIdx.z == 1) KS_RAISE(Wide);
}

__global__ void flood() {
    unsigned item = get_index();
    KS_RAISE(Flood, item);
    KS_TRACE(flood, item, 3 * item, item / 2);
}

// Each value follows from the item, in records of several lengths that full and partial warps write.
__global__ void trace_shapes(unsigned long long first_item) {
    unsigned index = (blockIdx.y * blockDim.y + threadIdx.y) * gridDim.x * blockDim.x + get_index();
    unsigned long long item = first_item + index;
    KS_TRACE(none, item);
    KS_TRACE(one, item, index);
    if (index % 3 == 0) KS_TRACE(divergent, item, index, index + 1ll);
    KS_TRACE(twelve, item, index, index + 1ll, index + 2, index + 3ll, index + 4, index + 5ll, index + 6, index + 7ll,
             index + 8, index + 9ll, index + 10, index + 11ll);
}

// It needs more than the 64 registers that a block of 1,024 threads allows.
__global__ void use_registers(volatile float *values) {
    float held[80];
#pragma unroll
    for (int index = 0; index < 80; index++) held[index] = values[index];
    KS_CHECK(held[0] == 0);
#pragma unroll
    for (int index = 0; index < 80; index++) values[index] = held[79 - index];
}

static void print_status() { std::puts(cudaGetErrorName(cudaDeviceSynchronize())); }

static unsigned count_threads_that_see_an_error(bool fails) {
    unsigned *device_count, count;
    cudaMalloc(&device_count, sizeof count);
    cudaMemset(device_count, 0, sizeof count);
    KS_LAUNCH(count_earlier_errors, 1024, 256, 0, 0, fails, device_count);
    cudaMemcpy(&count, device_count, sizeof count, cudaMemcpyDeviceToHost);
    return count;
}

static void run_has_error() {
    std::printf("%u", count_threads_that_see_an_error(true));
    std::printf(" %u", count_threads_that_see_an_error(false));
    kernscope_wait(kernscope_gpu());
    kernscope_clear(kernscope_gpu());
    std::printf(" %u\n", count_threads_that_see_an_error(false));
}

// Each tag is its own kernel's name, which exposes an error on the wrong launch. One thread uses plain launches.
static void run_streams() {
    KS_START();
    std::vector<std::thread> threads;
    for (int tag = 0; tag < 3; tag++)
        threads.emplace_back([tag] {
            cudaStream_t stream;
            cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
            auto zero = tagged, one = tagged;
            for (int index = 0; index < 200; index++) {
                if (tag == 0) KS_LAUNCH(zero, 8, 64, 0, stream, 0);
                if (tag == 1) KS_LAUNCH(one, 8, 64, 0, stream, 1);
                if (tag == 2) tagged<<<8, 64, 0, stream>>>(2);
                if (tag == 1 && index % 20 == 0) kernscope_wait(kernscope_gpu());
            }
            cudaStreamSynchronize(stream);
        });
    for (auto &thread : threads) thread.join();
}

// The channel starts in the middle of the capture.
static void run_graph() {
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamCreate(&stream);
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    KS_LAUNCH(tagged, 1, 32, 0, stream, 9);
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&executable, graph);
    for (int replay = 0; replay < 3; replay++) cudaGraphLaunch(executable, stream);
    print_status();
}

static void run_wide() {
    kernscope_event_info info;
    KS_LAUNCH(wide, dim3(2, 3), dim3(8, 1, 2), 0, 0);
    kernscope_wait(kernscope_gpu());
    if (kernscope_gpu_event_info(nullptr, &info) == 0)
        std::printf("%s %d\n", info.status_name, info.times[3] > info.times[2]);
}

static void run_reset() {
    KS_START();
    tagged<<<64, 1024>>>(0);
    print_status();
    cudaDeviceReset();
    KS_LAUNCH(tagged, 1, 32, 0, 0, 1);
    print_status();
    cudaDeviceReset();
}

// An #undef hides its reset from kernscope.h, as a file without that header would.
static void run_hidden_reset();

static void run_reset_without_restart() {
    KS_START();
    cudaDeviceReset();
    tagged<<<1, 32>>>(0);
    print_status();
}

static void run_refused_launches() {
    for (int index = 0; index < 20000; index++) {
        KS_LAUNCH(tagged, 1, 2048, 0, 0, 0);
        cudaGetLastError();
    }
    KS_LAUNCH(tagged, 1, 1, 0, 0, 1);
}

// The rejected launch leaves the last error unchanged, and one plain launch reuses its grid id.
static void run_refusal_with_pending_error() {
    for (int round = 0; round < 4; round++) {
        for (int index = 0; index < 3000; index++) KS_LAUNCH(check_tag, 1, 1, 0, 0, 0);
        check_tag<<<1, 2048>>>(0);
        KS_LAUNCH(check_tag, 1, 2048, 0, 0, 0);
        tagged<<<1, 1>>>(round);
        cudaGetLastError();
    }
}

// Prints how many more channels it has mapped after the resets. Each is from a thread that has made no other call.
static void run_repeated_resets() {
    auto count_mappings = [] {
        std::ifstream maps("/proc/self/maps");
        int count = 0;
        for (std::string line; std::getline(maps, line);) {
            const size_t bytes =
                std::stoul(line.substr(line.find('-') + 1), nullptr, 16) - std::stoul(line, nullptr, 16);
            count += line.find("memfd") != std::string::npos && bytes > 1 << 20;
        }
        return count;
    };
    int first_count = 0;
    for (int round = 0; round < 4; round++) {
        KS_LAUNCH(tagged, 1, 32, 0, 0, round);
        std::thread([] { cudaDeviceReset(); }).join();
        if (round == 0) first_count = count_mappings();
    }
    std::printf("%d\n", count_mappings() - first_count);
}

static void run_too_many_registers() {
    KS_LAUNCH(use_registers, 1, 1024, 0, 0, nullptr);
    std::puts(cudaGetErrorName(cudaGetLastError()));
}

static void run_launch_bound_loop() {
    for (int index = 1; index <= 20000; index++) KS_LAUNCH(check_tag, 1, 1, 0, 0, index % 4000 == 0 ? -index : index);
}

static void run_spaced_launches() {
    KS_LAUNCH(check_tag, 1, 1, 0, 0, 0);
    std::this_thread::sleep_for(std::chrono::seconds(3));
    KS_LAUNCH(check_tag, 1, 1, 0, 0, 0);
}

static void run_on_every_device() {
    int device_count;
    cudaGetDeviceCount(&device_count);
    for (int device = 0; device < device_count; device++) {
        cudaSetDevice(device);
        KS_LAUNCH(tagged, 1, 32, 0, 0, device);
    }
    std::printf("%d\n", device_count);
}

static void run_trace_shapes() {
    KS_START();
    trace_shapes<<<3, 100>>>(0);
    trace_shapes<<<dim3(2, 2), dim3(16, 4)>>>(1000);
    trace_shapes<<<2, 64>>>((1ull << 32) - 48);
}

static void run_exit_during_hang() {
    KS_START();
    stopped<<<4096, 1024>>>(nullptr, true);
}

static void run_fault_after_flood() {
    KS_START();
    flood<<<1024, 256>>>();
    write_to<<<1, 1>>>(nullptr);
    print_status();
}

static void run_launch_after_fault() {
    KS_START();
    write_to<<<1, 1>>>(nullptr);
    print_status();
    KS_LAUNCH(tagged, 1, 1, 0, 0, 0);
}

int main(int, char **arguments) {
    const std::map<std::string, void (*)()> scenarios = {
        {"every_device", run_on_every_device},
        {"exit_during_hang", run_exit_during_hang},
        {"exit_without_wait", [] { KS_START(), raise_late<<<1, 1>>>(); }},
        {"fault_after_flood", run_fault_after_flood},
        {"graph", run_graph},
        {"hang",
         [] {
             KS_LAUNCH(stopped, 1, 64, 0, 0, nullptr, true);
             print_status();
         }},
        {"has_error", run_has_error},
        {"hidden_reset", run_hidden_reset},
        {"illegal",
         [] {
             KS_LAUNCH(stopped, 1, 64, 0, 0, nullptr, false);
             print_status();
         }},
        {"launch_after_fault", run_launch_after_fault},
        {"launch_bound_loop", run_launch_bound_loop},
        {"many",
         [] {
             KS_START();
             for (int tag = 0; tag < 5000; tag++) tagged<<<1, 32>>>(tag);
         }},
        {"refusal_with_pending_error", run_refusal_with_pending_error},
        {"repeated_resets", run_repeated_resets},
        {"refused_launches", run_refused_launches},
        {"reset", run_reset},
        {"reset_without_restart", run_reset_without_restart},
        {"spaced_launches", run_spaced_launches},
        {"flood", [] { KS_START(), flood<<<1024, 256>>>(); }},
        {"streams", run_streams},
        {"too_many_registers", run_too_many_registers},
        {"trace_shapes", run_trace_shapes},
        {"unbound", [] { tagged<<<2, 32>>>(0), print_status(); }},
        {"wide", run_wide},
    };
    scenarios.at(arguments[1])();
}

#undef cudaDeviceReset
static void run_hidden_reset() {
    KS_START();
    tagged<<<4, 250>>>(0);
    print_status();
    cudaDeviceReset();
}
