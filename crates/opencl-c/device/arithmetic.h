/* The functions that `nan` and `div` call. */

/* ks_classify_lanes sets bit i if lane i is a NaN, and bit 16 + i if it is infinite. A scalar is in every lane. */
#define KS_NAN_LANES 0xffffu
KS_HOT uint ks_spread_lanes(uint ks_lanes) {
    return (ks_lanes & KS_NAN_LANES ? KS_NAN_LANES : 0) | (ks_lanes >> 16 ? ~KS_NAN_LANES : 0);
}
KS_HOT uint ks_find_new_lanes(uint ks_result, uint ks_operands) {
    return ks_result & ~(ks_operands | ks_operands << 16);
}

#define KS_DIVIDE_NONZERO_LANES(dividend, operator, divisor)                                                           \
    (divisor == (__typeof__(divisor))0                                                                                 \
         ? (__typeof__(divisor))0                                                                                      \
         : dividend                                                                                                    \
           operator(divisor == (__typeof__(divisor))0 ? (__typeof__(divisor))1 : divisor))

/* Under finite math, the compiler may otherwise assume the result of the test. */
#if defined(__FAST_RELAXED_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#define KS_OPAQUE volatile
#else
#define KS_OPAQUE
#endif
// clang-format off
#define KS_LANE_MASK(lanes) (((1u << lanes) - 1) * 0x10001u)
#define KS_VECTOR_TESTS(type, low, low_lanes, high, high_lanes) \
    KS_OVERLOAD int ks_has_integer_zero(type ks_value) { \
        return ks_has_integer_zero(ks_value.low) | ks_has_integer_zero(ks_value.high); \
    } \
    KS_OVERLOAD uint ks_classify_lanes(type ks_value) { \
        return (ks_classify_lanes(ks_value.low) & KS_LANE_MASK(low_lanes)) | \
               (ks_classify_lanes(ks_value.high) & KS_LANE_MASK(high_lanes)) << low_lanes; \
    }
#define KS_ALL_VECTOR_TESTS(type) \
    KS_VECTOR_TESTS(type##2, s0, 1, s1, 1) \
    KS_VECTOR_TESTS(type##3, s01, 2, s2, 1) \
    KS_VECTOR_TESTS(type##4, lo, 2, hi, 2) \
    KS_VECTOR_TESTS(type##8, lo, 4, hi, 4) \
    KS_VECTOR_TESTS(type##16, lo, 8, hi, 8)
#define KS_INTEGER_TESTS(type) \
    KS_OVERLOAD int ks_has_integer_zero(type ks_value) { return ks_value == 0; } \
    KS_OVERLOAD uint ks_classify_lanes(type ks_value) { return 0; } \
    KS_ALL_VECTOR_TESTS(type)
#define KS_FLOAT_TESTS(type, bits, infinity) \
    KS_OVERLOAD int ks_has_integer_zero(type ks_value) { return 0; } \
    KS_OVERLOAD uint ks_classify_lanes(type ks_value) { \
        KS_OPAQUE bits ks_bits = as_##bits(ks_value); \
        bits ks_magnitude = ks_bits & (bits)-1 >> 1; \
        return ks_magnitude < infinity ? 0 : ks_magnitude == infinity ? ~KS_NAN_LANES : KS_NAN_LANES; \
    } \
    KS_ALL_VECTOR_TESTS(type)
// clang-format on
KS_INTEGER_TESTS(char)
KS_INTEGER_TESTS(uchar)
KS_INTEGER_TESTS(short)
KS_INTEGER_TESTS(ushort)
KS_INTEGER_TESTS(int)
KS_INTEGER_TESTS(uint)
KS_INTEGER_TESTS(long)
KS_INTEGER_TESTS(ulong)
KS_FLOAT_TESTS(float, uint, 0x7f800000u)
#if defined(cl_khr_fp64) || defined(__opencl_c_fp64)
KS_FLOAT_TESTS(double, ulong, 0x7ff0000000000000ul)
#endif
#ifdef cl_khr_fp16
KS_FLOAT_TESTS(half, ushort, 0x7c00)
#endif
