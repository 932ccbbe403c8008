/* Floating-point classification that holds under finite math, where the compiler may fold the built-in functions to
 * constants. It also recognizes a test of a float's bits, so the bits go through a volatile variable. */

// clang-format off
#define KS_CLASSIFY(type, bits, result, magnitude_mask, infinity, min_normal) \
    KS_OVERLOAD bits ks_get_magnitude(type ks_value) { \
        volatile bits ks_bits = as_##bits(ks_value); \
        return ks_bits & magnitude_mask; \
    } \
    KS_OVERLOAD result ks_exact_isnan(type ks_value) { return ks_get_magnitude(ks_value) > infinity; } \
    KS_OVERLOAD result ks_exact_isinf(type ks_value) { return ks_get_magnitude(ks_value) == infinity; } \
    KS_OVERLOAD result ks_exact_isfinite(type ks_value) { return ks_get_magnitude(ks_value) < infinity; } \
    KS_OVERLOAD result ks_exact_isnormal(type ks_value) { \
        return ks_exact_isfinite(ks_value) && ks_get_magnitude(ks_value) >= min_normal; \
    } \
    KS_OVERLOAD result ks_exact_isunordered(type ks_left, type ks_right) { \
        return ks_exact_isnan(ks_left) || ks_exact_isnan(ks_right); \
    } \
    KS_OVERLOAD result ks_exact_isordered(type ks_left, type ks_right) { \
        return !ks_exact_isunordered(ks_left, ks_right); \
    } \
    KS_OVERLOAD result ks_exact_isequal(type ks_left, type ks_right) { \
        return ks_exact_isordered(ks_left, ks_right) && isequal(ks_left, ks_right); \
    } \
    KS_OVERLOAD result ks_exact_isnotequal(type ks_left, type ks_right) { return !ks_exact_isequal(ks_left, ks_right); }
#define KS_CLASSIFY_LANES(type, bits, mask, magnitude_mask, infinity, min_normal) \
    KS_CLASSIFY(type, bits, int, magnitude_mask, infinity, min_normal) \
    KS_CLASSIFY(type##2, bits##2, mask##2, magnitude_mask, infinity, min_normal) \
    KS_CLASSIFY(type##3, bits##3, mask##3, magnitude_mask, infinity, min_normal) \
    KS_CLASSIFY(type##4, bits##4, mask##4, magnitude_mask, infinity, min_normal) \
    KS_CLASSIFY(type##8, bits##8, mask##8, magnitude_mask, infinity, min_normal) \
    KS_CLASSIFY(type##16, bits##16, mask##16, magnitude_mask, infinity, min_normal)

KS_CLASSIFY_LANES(float, uint, int, 0x7fffffffu, 0x7f800000u, 0x00800000u)
#if defined(cl_khr_fp64) || defined(__opencl_c_fp64)
KS_CLASSIFY_LANES(double, ulong, long, 0x7ffffffffffffffful, 0x7ff0000000000000ul, 0x0010000000000000ul)
#endif
#ifdef cl_khr_fp16
KS_CLASSIFY_LANES(half, ushort, short, (ushort)0x7fff, (ushort)0x7c00, (ushort)0x0400)
#endif

/* The operand of `x != x` may also be an integer, or a pointer, which converts to bool. */
#define KS_NEVER_NAN(type, result) KS_OVERLOAD result ks_exact_isnan(type ks_value) { return (void)ks_value, (result)0; }
#define KS_NEVER_NAN_LANES(type, mask) \
    KS_NEVER_NAN(type, int) \
    KS_NEVER_NAN(type##2, mask##2) \
    KS_NEVER_NAN(type##3, mask##3) \
    KS_NEVER_NAN(type##4, mask##4) \
    KS_NEVER_NAN(type##8, mask##8) \
    KS_NEVER_NAN(type##16, mask##16)

KS_NEVER_NAN(bool, int)
KS_NEVER_NAN_LANES(char, char)
KS_NEVER_NAN_LANES(uchar, char)
KS_NEVER_NAN_LANES(short, short)
KS_NEVER_NAN_LANES(ushort, short)
KS_NEVER_NAN_LANES(int, int)
KS_NEVER_NAN_LANES(uint, int)
KS_NEVER_NAN_LANES(long, long)
KS_NEVER_NAN_LANES(ulong, long)
// clang-format on
