// Kernels with checks that never fail, to compare the register count of each checking method.
#include <kernscope.h>

#if defined(__HIP__)
#include <hip/hip_runtime.h>
#endif
#if defined(WITH_PRINTF)
#define CHECK(condition, first, second) ((condition) || (printf("%u %u\n", first, second), false))
#define TRACE(item, value) (void)(item != 42 || printf("%u %u\n", item, value))
#elif defined(WITHOUT)
#define CHECK(condition, first, second) (condition)
#define TRACE(item, value) (void)0
#else
#define CHECK KS_CHECK
#define TRACE(item, value) KS_TRACE(stage, item, value)
#endif
#define PARAMETERS const unsigned *rows, const float *table, float *output, unsigned count
#define KERNEL(name) extern "C" __global__ void name(PARAMETERS)

__device__ inline unsigned get_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

KERNEL(streaming) {
    unsigned index = get_index(), row = rows[index];
    (void)CHECK(row < count, index, row);
    output[index] = 3 * row + *table;
}

KERNEL(gather) {
    float sum = 0;
    for (unsigned index = get_index(); index < count; index += gridDim.x * blockDim.x) {
        unsigned row = rows[index];
        (void)CHECK(row < count, index, row);
        sum += table[row] * table[row / 2];
        (void)CHECK(sum == sum, index, row);
        output[index] = sum;
    }
}

// A product of a CSR matrix and a vector.
extern "C" __global__ void sparse_gather(const unsigned *offsets, const float *values, PARAMETERS) {
    unsigned row = get_index();
    if (row >= count || !CHECK(offsets[row] <= offsets[row + 1], row, offsets[row])) return;
    float sum = 0;
    for (unsigned entry = offsets[row]; entry < offsets[row + 1]; entry++)
        if (CHECK(rows[entry] < count, entry, rows[entry])) sum += values[entry] * table[rows[entry]];
    output[row] = sum;
}

KERNEL(matrix) {
    __shared__ float left[16][16], right[16][16];
    unsigned row = blockIdx.y * 16 + threadIdx.y, column = blockIdx.x * 16 + threadIdx.x;
    float sum = 0;
    for (unsigned start = 0; start < count; start += 16) {
        unsigned index = row * count + start + threadIdx.x;
        (void)CHECK(index < count * count, index, row);
        left[threadIdx.y][threadIdx.x] = table[index];
        right[threadIdx.y][threadIdx.x] = rows[(start + threadIdx.y) * count + column];
        __syncthreads();
        for (int step = 0; step < 16; step++) sum += left[threadIdx.y][step] * right[step][threadIdx.x];
        __syncthreads();
    }
    output[row * count + column] = sum;
}

template <int size> __device__ inline void accumulate_tile(PARAMETERS) {
    unsigned index = get_index();
    float sums[size] = {};
    for (unsigned step = 0; step < count; step++) {
        unsigned row = rows[step * count + index];
        (void)CHECK(row < count, step, row);
#pragma unroll
        for (int column = 0; column < size; column++)
            sums[column] = sums[column] * table[row] + table[column * count + step];
    }
#pragma unroll
    for (int column = 0; column < size; column++) output[column * count + index] = sums[column];
}

KERNEL(tile_8) { accumulate_tile<8>(rows, table, output, count); }
KERNEL(tile_24) { accumulate_tile<24>(rows, table, output, count); }
KERNEL(tile_64) { accumulate_tile<64>(rows, table, output, count); }

KERNEL(traced) {
    unsigned index = get_index(), row = rows[index];
    TRACE(index, row);
    output[index] = count * row + *table;
}
