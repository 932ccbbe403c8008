/* Kernscope's instrumentation macros, for OpenCL C, CUDA, HIP, C11 and C++17.
 *
 * They are enabled where KERNSCOPE is defined, as the flags of `kernscope sdk` do, and in an OpenCL program that
 * Kernscope builds. Define KERNSCOPE_MODULE instead for device code that is loaded as a module. */
#ifndef KERNSCOPE_H
#define KERNSCOPE_H

#if defined(__OPENCL_VERSION__) || !(defined(KERNSCOPE) || defined(KERNSCOPE_MODULE))
#define KS_DISABLED_
#endif
/* Device code alone has no C interface. An offline OpenCL compiler defines only the language's version. */
#if !defined(__OPENCL_VERSION__) && !defined(__OPENCL_C_VERSION__) && !defined(__OPENCL_CPP_VERSION__) &&              \
    !defined(KERNSCOPE_MODULE) && !defined(__CUDACC_RTC__) && !defined(__HIPCC_RTC__)
#include "interface.h"
#endif

#if defined(KS_DISABLED_)
#include "macros_disabled.h"
#define KS_START() ((void)0)
#define KS_LAUNCH(kernel, grid, block, shared, stream, ...) kernel<<<grid, block, shared, stream>>>(__VA_ARGS__)
#else

#if (defined(__CUDACC_RTC__) || defined(__HIPCC_RTC__)) && !defined(KERNSCOPE_MODULE)
#define KERNSCOPE_MODULE
#endif
#if defined(__HIP__)
#if !defined(__HIPCC_RTC__)
#include <dlfcn.h>
#include <hip/hip_runtime.h>
#endif
#define KS_HIP_
#define KS_VENDOR_ KERNSCOPE_VENDOR_HIP
#define KS_STREAM_ hipStream_t
#define KS_PEEK_AT_ERROR_ hipPeekAtLastError
#else
#define KS_VENDOR_ 0
#define KS_STREAM_ cudaStream_t
#define KS_PEEK_AT_ERROR_ cudaPeekAtLastError
#endif
#if defined(CUDA_API_PER_THREAD_DEFAULT_STREAM) || defined(HIP_API_PER_THREAD_DEFAULT_STREAM)
#define KS_DEFAULT_STREAM_ ((KS_STREAM_)2)
#else
#define KS_DEFAULT_STREAM_ ((KS_STREAM_)0)
#endif
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__) || defined(KERNSCOPE_MODULE)
#define KS_ON_DEVICE_
#endif
#if defined(KERNSCOPE_MODULE)
#define KS_HOST_DEVICE_ __device__
#elif defined(__CUDACC__) || defined(KS_HIP_)
#define KS_HOST_DEVICE_ __host__ __device__
#else
#define KS_HOST_DEVICE_
#endif
#if defined(__CUDACC_RTC__)
#define KS_COPY_ memcpy
#else
#define KS_COPY_ __builtin_memcpy
#endif
#define KS_INLINE_ static inline __attribute__((always_inline, unused)) KS_HOST_DEVICE_
#define KS_LIKELY_(condition) __builtin_expect(!!(condition), 1)

#include "constants.h"
#include "root.h"
#if !defined(KERNSCOPE_MODULE)
/* `kernscope run` binds CUDA kernels by itself, so a unit needs the library only for calls that the program makes. */
#if defined(__CUDACC__) && !defined(KS_HIP_)
#define KS_DECLARE_OPTIONAL_(function)                                                                                 \
    static __typeof__(function) ks_optional_##function __attribute__((weakref(#function)));
#define KS_CALL_OPTIONAL_(function, ...)                                                                               \
    (ks_optional_##function ? ks_optional_##function(__VA_ARGS__) : decltype(function(__VA_ARGS__))())
#else
#define KS_DECLARE_OPTIONAL_(function)
#define KS_CALL_OPTIONAL_(function, ...) function(__VA_ARGS__)
#endif
KS_DECLARE_OPTIONAL_(kernscope_declare_protocol)
/* It runs before the unit's other constructors, which may report. */
__attribute__((constructor(101))) static void ks_declare_protocol(void) {
    KS_CALL_OPTIONAL_(kernscope_declare_protocol, KS_PROTOCOL_VERSION);
}
#endif
#include "values.h"
#if defined(__CUDACC__) || defined(KS_HIP_)
#include "gpu_intrinsics.h"
#include "gpu_thread.h"
#include "channel.h"
#include "registry.h"
#include "gpu_errors.h"
#include "gpu_traces.h"
#if !defined(KERNSCOPE_MODULE)
#include "gpu_launch.h"
#endif
#endif
#include "macros_enabled.h"

#endif
#endif
