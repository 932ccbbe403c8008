// The part of the device language that CUDA and HIP share, for kernels that are compiled as host C++.
#pragma once

#include <unistd.h>

#include <cstring>

#include "simulator.h"

#define __host__
#define __device__
#define __global__
#define __constant__ __attribute__((tls_model("initial-exec"))) __thread
#define __builtin_assume(condition)

#define threadIdx (simulator::get_thread().index)
#define blockIdx (simulator::get_thread().block_index)
#define blockDim (simulator::get_thread().grid->block_size)
#define gridDim (simulator::get_thread().grid->size)

struct float2 {
    float x, y;
};
struct float3 {
    float x, y, z;
};
struct int2 {
    int x, y;
};
inline float2 make_float2(float x, float y) { return {x, y}; }

struct __half {
    _Float16 value;
};
inline __half __float2half(float value) { return {(_Float16)value}; }

inline void __syncthreads() { simulator::run_collective(simulator::Operation::Barrier); }

inline void __threadfence_system() {
    simulator::count_statistic(simulator::Statistic::Fences);
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

// Replaces the word by `update` of it, and yields its old value. Other lanes and warps may run first.
template <class Word, class Update> Word update_atomically(Word *word, Update update) {
    simulator::count_statistic(simulator::Statistic::Atomics);
    if (!simulator::get_thread().grid->is_hip) simulator::run_collective(simulator::Operation::Yield);
    Word old = __atomic_load_n(word, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(word, &old, update(old), false, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED)) {
    }
    return old;
}

template <class Word> Word atomicAdd(Word *word, std::common_type_t<Word> value) {
    return update_atomically(word, [=](Word old) { return old + value; });
}
template <class Word> Word atomicMin(Word *word, std::common_type_t<Word> value) {
    return update_atomically(word, [=](Word old) { return old < value ? old : value; });
}
template <class Word> Word atomicMax(Word *word, std::common_type_t<Word> value) {
    return update_atomically(word, [=](Word old) { return old > value ? old : value; });
}
template <class Word> Word atomicCAS(Word *word, std::common_type_t<Word> expected, std::common_type_t<Word> value) {
    return update_atomically(word, [=](Word old) { return old == expected ? value : old; });
}
