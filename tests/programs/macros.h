#include <kernscope.h>

#if defined(__HIP__)
#include <hip/hip_runtime.h>
#define SYNCHRONIZE hipDeviceSynchronize
#else
#define SYNCHRONIZE cudaDeviceSynchronize
#endif
#if defined(__CUDACC__) || defined(__HIP__)
#define GPU
#define HOST_DEVICE __host__ __device__
#else
#define HOST_DEVICE
#endif

constexpr int THREADS = 1 << 16;

void launch_other_unit();
// A device function can be called in another unit only with relocatable device code.
#if defined(GPU) && !defined(__CUDACC_RDC__)
inline HOST_DEVICE void in_other_unit(int) {}
#else
HOST_DEVICE void in_other_unit(int id);
#endif
