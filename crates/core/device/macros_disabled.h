/* The macros with instrumentation disabled: KS_CHECK evaluates to its condition, and the others are no-ops. */
#define KS_FIRST_(first, ...) first
/* Returns the value unchanged, with no compiler warning if the result is unused. */
#if defined(__cplusplus) && !defined(__OPENCL_CPP_VERSION__)
template <class ks_type>
#if defined(__CUDACC__) || defined(__HIPCC__)
__host__ __device__
#endif
    constexpr const ks_type &
    ks_forward_value(const ks_type &ks_value) {
    return ks_value;
}
#define KS_FORWARD_VALUE_(value) ks_forward_value(value)
#else
#define KS_FORWARD_VALUE_(value)                                                                                       \
    __extension__({                                                                                                    \
        __auto_type ks_forwarded = ((void)0, (value));                                                                 \
        ks_forwarded;                                                                                                  \
    })
#endif
#define KS_RAISE(...) ((void)0)
#define KS_RAISE_CODE(...) ((void)0)
#define KS_RAISE_MAX(...) ((void)0)
#define KS_CHECK(...) KS_FORWARD_VALUE_(KS_FIRST_(__VA_ARGS__, 0))
#define KS_ASSERT(...) ((void)0)
#define KS_HAS_ERROR() (0)
#define KS_HAS_ERROR_NOW() (0)
#define KS_TRACE(...) ((void)0)
#define KS_SHOW(...) (0)
