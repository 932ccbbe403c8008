// The tests find each line by its trailing comment.
#include <cassert>

__device__ int load_element(const int *input, int index) { return __ldg(input + index); }

__device__ __noinline__ void add_element(int *output, int value) {
    atomicAdd(output + value, value); // callee
}

__global__ void gather(const int *input, int *output) {
    int value = load_element(input, threadIdx.x); // inlined load
    output[threadIdx.x] = value;                  // store
}

__global__ void accumulate(int *output) { add_element(output, threadIdx.x); }

__global__ void validate(int *values) {
    assert(values[0] > 3);   // assert
    if (values[1]) __trap(); // trap
    values[2] = 1;
}
