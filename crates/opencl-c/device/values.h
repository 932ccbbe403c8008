/* For every supported value type: KS_KIND_OF returns its type code and its length, and ks_put_value stores it and
 * returns the next address. ks_to_bits converts a scalar to an integer, which ks_put_bits stores. */

/* A compile-time constant, so it adds almost no build time. ks_describe_type is never called. */
#define KS_KIND_OF(value) sizeof(*ks_describe_type(value))
#define KS_CODE_IN(kind) kind % (1 << KS_TYPE_BITS)
#define KS_WORDS_IN(kind) (kind >> KS_TYPE_BITS)
#define KS_IS_SCALAR(kind) (KS_CODE_IN((kind)) < KS_LANES_2)
enum { ks_64_bit_types = 1 << KS_TYPE_I64 | 1 << KS_TYPE_U64 | 1 << KS_TYPE_F64 | 1 << KS_TYPE_POINTER };

KS_HOT KS_RECORD ks_put_bits(KS_RECORD ks_output, uint ks_code, ulong ks_bits) {
    *ks_output++ = (uint)ks_bits;
    if (ks_64_bit_types >> ks_code % KS_LANES_2 & 1) *ks_output++ = (uint)(ks_bits >> 32);
    return ks_output;
}

#define KS_OVERLOAD KS_HOT __attribute__((overloadable))
#define KS_KIND(type, code, lanes)                                                                                     \
    __attribute__((overloadable)) char(                                                                                \
        *ks_describe_type(type))[code + KS_LANES_##lanes + (lanes << KS_TYPE_BITS << (ks_64_bit_types >> code & 1))];
#define KS_SCALAR(type, code, bits)                                                                                    \
    KS_KIND(type, code, 1)                                                                                             \
    KS_OVERLOAD ulong ks_to_bits(type ks_value) { return bits(ks_value); }                                             \
    KS_OVERLOAD KS_RECORD ks_put_value(KS_RECORD ks_output, type ks_value) {                                           \
        return ks_put_bits(ks_output, code, bits(ks_value));                                                           \
    }
/* A vector's ks_to_bits is only declared: it appears only in the discarded branch of __builtin_choose_expr. */
#define KS_VECTOR(type, code, lanes, low, high)                                                                        \
    KS_KIND(type##lanes, code, lanes)                                                                                  \
    __attribute__((overloadable)) ulong ks_to_bits(type##lanes);                                                       \
    KS_OVERLOAD KS_RECORD ks_put_value(KS_RECORD ks_output, type##lanes ks_value) {                                    \
        return ks_put_value(ks_put_value(ks_output, ks_value.low), ks_value.high);                                     \
    }
// clang-format off
#define KS_NUMBER(type, code, bits) \
    KS_SCALAR(type, code, bits) \
    KS_VECTOR(type, code, 2, s0, s1) \
    KS_VECTOR(type, code, 3, s01, s2) \
    KS_VECTOR(type, code, 4, lo, hi) \
    KS_VECTOR(type, code, 8, lo, hi) \
    KS_VECTOR(type, code, 16, lo, hi)
// clang-format on
#define KS_POINTER(space) KS_SCALAR(const volatile space void *, KS_TYPE_POINTER, (size_t))

KS_SCALAR(bool, KS_TYPE_BOOL, (uint))
KS_NUMBER(char, KS_TYPE_I8, (uint))
KS_NUMBER(uchar, KS_TYPE_U8, (uint))
KS_NUMBER(short, KS_TYPE_I16, (uint))
KS_NUMBER(ushort, KS_TYPE_U16, (uint))
KS_NUMBER(int, KS_TYPE_I32, (uint))
KS_NUMBER(uint, KS_TYPE_U32, (uint))
KS_NUMBER(long, KS_TYPE_I64, (ulong))
KS_NUMBER(ulong, KS_TYPE_U64, (ulong))
KS_NUMBER(float, KS_TYPE_F32, as_uint)
#if defined(cl_khr_fp64) || defined(__opencl_c_fp64)
KS_NUMBER(double, KS_TYPE_F64, as_ulong)
#endif
#ifdef cl_khr_fp16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
KS_NUMBER(half, KS_TYPE_F16, as_ushort)
#endif
KS_POINTER(__global)
KS_POINTER(__local)
KS_POINTER(__constant)
/* The generic address space if there is one, and otherwise private. No macro distinguishes them: PoCL's OpenCL C 2.0
 * has no generic space. */
KS_POINTER()
