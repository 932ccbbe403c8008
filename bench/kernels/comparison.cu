// One comparison on CUDA or on host threads, with the arguments and output of `kernscope-bench duel`.
#include <kernscope.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#include "probes.h"

#define PARAMETERS const unsigned *from, unsigned *to, unsigned *errors, unsigned limit, unsigned count
using Workload = void (*)(PARAMETERS);
static std::map<std::string, Workload> workloads;

#if defined(__CUDACC__)
#define ADD_ONE(word) atomicAdd(word, 1u)
#define DEVICE __device__
#define DEFINE_LAUNCHER(body)                                                                                          \
    __global__ void body##_all(PARAMETERS) {                                                                           \
        body(blockIdx.x *blockDim.x + threadIdx.x, from, to, errors, limit, count);                                    \
    }
#else
#define ADD_ONE(word) __atomic_fetch_add(word, 1u, __ATOMIC_RELAXED)
#define DEVICE
#define DEFINE_LAUNCHER(body)                                                                                          \
    void body##_all(PARAMETERS) {                                                                                      \
        _Pragma("omp parallel for") for (unsigned item = 0; item < count; item++)                                      \
            body(item, from, to, errors, limit, count);                                                                \
    }
#endif
#define WORKLOAD(name)                                                                                                 \
    static DEVICE inline void name(unsigned, PARAMETERS);                                                              \
    DEFINE_LAUNCHER(name)                                                                                              \
    static const bool name##_is_known = workloads.emplace(std::string(#name " ") + probe, name##_all).second;          \
    static DEVICE inline void name(unsigned item, PARAMETERS)

// clang-format off
namespace with_none { const char probe[] = "none";
#define PROBE PROBE_none
#include "workloads.h"
#undef PROBE
} namespace with_check { const char probe[] = "check";
#define PROBE PROBE_check
#include "workloads.h"
#undef PROBE
} namespace with_trace { const char probe[] = "trace";
#define PROBE PROBE_trace
#include "workloads.h"
#undef PROBE
} namespace with_printf { const char probe[] = "printf";
#define PROBE PROBE_printf
#include "workloads.h"
#undef PROBE
} namespace with_counter { const char probe[] = "counter";
#define PROBE PROBE_counter
#include "workloads.h"
}
// clang-format on

static unsigned *copy_to_device(const std::vector<unsigned> &words) {
#if defined(__CUDACC__)
    unsigned *memory;
    cudaMalloc(&memory, 4 * words.size());
    cudaMemcpy(memory, words.data(), 4 * words.size(), cudaMemcpyHostToDevice);
    return memory;
#else
    return (new std::vector<unsigned>(words))->data();
#endif
}

int main(int, char **arguments) {
    const std::string workload = arguments[1], probes[] = {arguments[2], arguments[3]};
    const unsigned count = std::atoi(arguments[4]), limit = std::atoi(arguments[5]);
    const int launch_count = std::atoi(arguments[6]), round_count = std::atoi(arguments[7]);
    const std::string mode = arguments[8];
    std::vector<unsigned> order(std::max(count, 1024u));
    for (unsigned item = 0; item < count; item++) order[item] = item * 0x9e3779b1u % count;
#if defined(__CUDACC__)
    if (probes[1] == "printf") cudaDeviceSetLimit(cudaLimitPrintfFifoSize, 256ull * count);
    const kernscope_channel *channel = kernscope_gpu();
#else
    const kernscope_channel *channel = kernscope_host();
#endif
    unsigned *from = copy_to_device(order), *to = copy_to_device(order),
             *errors = copy_to_device(std::vector<unsigned>(1024));
    for (int run_index = 0; run_index < 2 * round_count; run_index++) {
        const Workload run = workloads.at(workload + " " + probes[run_index % 2]);
        const auto start_time = std::chrono::steady_clock::now();
        const bool is_instrumented = run_index % 2 == 0;
        for (int launch = 0; launch < launch_count; launch++) {
#if defined(__CUDACC__)
            if (is_instrumented && (mode == "marked" || mode == "enqueued"))
                KS_LAUNCH(run, count / 256, 256, 0, 0, from, to, errors, limit, count);
            else
                run<<<count / 256, 256>>>(from, to, errors, limit, count);
            if (mode == "enqueued" && launch + 1 < launch_count) continue;
            if (!is_instrumented && probes[1] == "counter" && mode == "plain")
                cudaMemcpy(order.data(), errors, 4096, cudaMemcpyDeviceToHost);
            else if (!is_instrumented || probes[0] == "trace" || mode == "synchronized")
                cudaDeviceSynchronize();
#else
            run(from, to, errors, limit, count);
#endif
            // As in OpenCL, records are timed until they are in the host's memory, and errors until they are read.
            if (is_instrumented && probes[0] != "trace" && mode != "synchronized") kernscope_wait(channel);
        }
        std::fflush(stdout);
        const std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start_time;
        std::fprintf(stderr, "sample %f\n", elapsed.count());
        if (kernscope_wait(channel) != 0 || kernscope_clear(channel) != 0) return std::puts(kernscope_last_error()), 2;
    }
}
