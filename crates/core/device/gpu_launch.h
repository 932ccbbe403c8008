/* The host side of a translation unit with GPU code: its registration, KS_START and KS_LAUNCH. */

static int ks_locate_root(void **ks_address) {
#if defined(KS_HIP_)
    return hipGetSymbolAddress(ks_address, HIP_SYMBOL(ks_module_root)) == hipSuccess ? 0 : (int)hipGetLastError();
#else
    return cudaGetSymbolAddress(ks_address, ks_module_root) == cudaSuccess ? 0 : (int)cudaGetLastError();
#endif
}
KS_DECLARE_OPTIONAL_(kernscope_gpu_register_unit)
KS_DECLARE_OPTIONAL_(kernscope_gpu_unregister_unit)
KS_DECLARE_OPTIONAL_(kernscope_gpu_prepare_reset)
__attribute__((constructor)) static void ks_register_unit() {
    KS_CALL_OPTIONAL_(kernscope_gpu_register_unit, KS_VENDOR_, ks_locate_root);
}
__attribute__((destructor)) static void ks_unregister_unit() {
    KS_CALL_OPTIONAL_(kernscope_gpu_unregister_unit, ks_locate_root);
}

/* A reset frees the counters, so they are read first. */
#if defined(KS_HIP_)
static inline hipError_t ks_reset_through(hipError_t (*ks_reset)()) {
    const int ks_had_channel = kernscope_gpu_prepare_reset();
    const hipError_t ks_status = ks_reset();
    /* HIP keeps ks_module_root across a reset, so it would point to freed memory. */
    if (ks_had_channel && ks_status == hipSuccess) kernscope_gpu();
    return ks_status;
}
/* A file without this header calls this in place of the runtime's function. */
extern "C" __attribute__((weak, noinline)) hipError_t hipDeviceReset() {
    return ks_reset_through(reinterpret_cast<hipError_t (*)()>(dlsym(RTLD_NEXT, "hipDeviceReset")));
}
/* In a shared library, the name may resolve to the runtime's function. */
static inline hipError_t ks_reset_device() { return ks_reset_through(hipDeviceReset); }
#define hipDeviceReset ks_reset_device
#else
static inline cudaError_t ks_reset_device() {
    return (void)KS_CALL_OPTIONAL_(kernscope_gpu_prepare_reset, ), cudaDeviceReset();
}
#define cudaDeviceReset ks_reset_device
#endif

/* Marks the launch that is enqueued during its lifetime. */
struct ks_launch_guard {
    void *ks_launch;
    int ks_earlier_status;
    /* It stays false if an argument throws. */
    bool ks_was_called = false;
    dim3 ks_grid, ks_block;
    KS_STREAM_ ks_stream;
    ks_launch_guard(const char *ks_name, dim3 ks_blocks, dim3 ks_threads, KS_STREAM_ ks_launch_stream,
                    kernscope_place ks_location)
        : ks_grid(ks_blocks), ks_block(ks_threads), ks_stream(ks_launch_stream) {
        const ks_u32 ks_shape[6] = {ks_grid.x, ks_grid.y, ks_grid.z, ks_block.x, ks_block.y, ks_block.z};
        ks_launch = kernscope_gpu_begin_launch(ks_name, ks_launch_stream ? ks_launch_stream : KS_DEFAULT_STREAM_,
                                               ks_shape, ks_location);
        ks_earlier_status = (int)KS_PEEK_AT_ERROR_();
    }
    ks_launch_guard(const ks_launch_guard &) = delete;
    ~ks_launch_guard() {
        kernscope_gpu_end_launch(ks_launch, ks_earlier_status, ks_was_called ? (int)KS_PEEK_AT_ERROR_() : -1);
    }
};

#define KS_START() ((void)kernscope_gpu())
#define KS_LAUNCH(kernel, grid, block, shared, stream, ...)                                                            \
    do {                                                                                                               \
        ks_launch_guard ks_guard(#kernel, grid, block, stream, KERNSCOPE_HERE);                                        \
        kernel<<<ks_guard.ks_grid, ks_guard.ks_block, shared, ks_guard.ks_stream>>>(__VA_ARGS__);                      \
        ks_guard.ks_was_called = true;                                                                                 \
    } while (0)
