/* Packs an instrumentation macro's values in record layout: one or more words of type codes, then the values. */

struct ks_packer {
    ks_u32 *words, value_count, length;
};

#define KS_TYPE_WORD_COUNT_(value_count) (1 + (value_count) / 4)

KS_INLINE_ void ks_put_type(struct ks_packer *ks_output, ks_u32 ks_type) {
    ks_u32 ks_index = ks_output->value_count++;
    ks_output->words[(ks_index + 1) / 4] |= ks_type << (ks_index < 3 ? ks_index : (ks_index + 1) % 4) * KS_TYPE_BITS;
}

KS_INLINE_ void ks_put_bits(struct ks_packer *ks_output, ks_u64 ks_bits, ks_u32 ks_bytes) {
    ks_output->words[ks_output->length++] = (ks_u32)ks_bits;
    if (ks_bytes > 4) ks_output->words[ks_output->length++] = (ks_u32)(ks_bits >> 32);
}

KS_INLINE_ ks_u32 ks_get_integer_type(ks_u32 ks_bytes, int ks_is_signed) {
    return (ks_bytes == 1   ? KS_TYPE_U8
            : ks_bytes == 2 ? KS_TYPE_U16
            : ks_bytes == 4 ? KS_TYPE_U32
                            : KS_TYPE_U64) -
           ks_is_signed;
}

KS_INLINE_ ks_u32 ks_make_shape(ks_u32 ks_kind, struct ks_packer *ks_packed) {
    return ks_kind | ks_packed->value_count << KS_SHAPE_VALUES_SHIFT |
           (KS_RECORD_HEADER_WORDS - 1 + ks_packed->length) << KS_HEAD_LENGTH_SHIFT;
}

#if defined(__cplusplus)
struct __half;

/* Each overload of ks_put_component stores one scalar and returns its type code. The second argument ranks the
 * overloads. */
template <int ks_level> struct ks_rank : ks_rank<ks_level - 1> {};
template <> struct ks_rank<0> {};

template <class ks_bits, class ks_type>
KS_INLINE_ ks_u32 ks_put_as(ks_packer *ks_output, ks_u32 ks_code, const ks_type &ks_value) {
    ks_bits ks_copy;
    KS_COPY_(&ks_copy, &ks_value, sizeof ks_copy);
    return ks_put_bits(ks_output, ks_copy, sizeof ks_copy), ks_code;
}
KS_INLINE_ ks_u32 ks_put_component(ks_packer *ks_output, ks_rank<3>, bool *, bool ks_value) {
    return ks_put_bits(ks_output, ks_value, 1), KS_TYPE_BOOL;
}
KS_INLINE_ ks_u32 ks_put_component(ks_packer *ks_output, ks_rank<3>, float *, float ks_value) {
    return ks_put_as<ks_u32>(ks_output, KS_TYPE_F32, ks_value);
}
KS_INLINE_ ks_u32 ks_put_component(ks_packer *ks_output, ks_rank<3>, double *, double ks_value) {
    return ks_put_as<ks_u64>(ks_output, KS_TYPE_F64, ks_value);
}
KS_INLINE_ ks_u32 ks_put_component(ks_packer *ks_output, ks_rank<3>, decltype(nullptr) *, decltype(nullptr)) {
    return ks_put_bits(ks_output, 0, 8), KS_TYPE_POINTER;
}
template <class ks_type>
KS_INLINE_ ks_u32 ks_put_component(ks_packer *ks_output, ks_rank<3>, __half *, const ks_type &ks_value) {
    return ks_put_as<unsigned short>(ks_output, KS_TYPE_F16, ks_value);
}
#if defined(__FLT16_MAX__) && !defined(__NVCC__)
KS_INLINE_ ks_u32 ks_put_component(ks_packer *ks_output, ks_rank<3>, _Float16 *, _Float16 ks_value) {
    return ks_put_as<unsigned short>(ks_output, KS_TYPE_F16, ks_value);
}
#endif
template <class ks_type>
KS_INLINE_ ks_u32 ks_put_component(ks_packer *ks_output, ks_rank<3>, ks_type **, ks_type *ks_value) {
    return ks_put_bits(ks_output, (ks_u64)ks_value, 8), KS_TYPE_POINTER;
}
template <class ks_type>
KS_INLINE_ ks_u32 ks_put_component(ks_packer *ks_output, ks_rank<0>, ks_type *, ks_type ks_value) {
    if constexpr (__is_enum(ks_type)) {
        typedef __underlying_type(ks_type) ks_underlying_type;
        return ks_put_component(ks_output, ks_rank<3>(), (ks_underlying_type *)0, (ks_underlying_type)ks_value);
    } else if constexpr (sizeof ks_value > 8 || (__is_class(ks_type) && sizeof ks_value > 2)) {
        return ks_put_as<ks_u64>(ks_output, KS_TYPE_F64, (double)ks_value);
    } else if constexpr (__is_class(ks_type)) {
        /* Such as a bfloat16. */
        return ks_put_as<ks_u32>(ks_output, KS_TYPE_F32, (float)ks_value);
    } else {
        return ks_put_bits(ks_output, (ks_u64)ks_value, sizeof ks_value),
               ks_get_integer_type(sizeof ks_value, (ks_type)-1 < (ks_type)1);
    }
}

template <class... ks_type> KS_INLINE_ void ks_put_components(ks_packer *ks_output, ks_type... ks_component) {
    ks_u32 ks_code = 0;
    ((ks_code = ks_put_component(ks_output, ks_rank<3>(), (ks_type *)0, ks_component)), ...);
    ks_put_type(ks_output, ks_code | (sizeof...(ks_component) - 1) << 4);
}

/* Any type with members x and y is treated as a vector. */
struct ks_sentinel {};
KS_INLINE_ void ks_put_value(ks_packer *, ks_rank<4>, ks_sentinel) {}
template <class ks_type>
KS_INLINE_ auto ks_put_value(ks_packer *ks_output, ks_rank<3>, ks_type ks_value) -> decltype((void)ks_value.w) {
    ks_put_components(ks_output, ks_value.x, ks_value.y, ks_value.z, ks_value.w);
}
template <class ks_type>
KS_INLINE_ auto ks_put_value(ks_packer *ks_output, ks_rank<2>, ks_type ks_value) -> decltype((void)ks_value.z) {
    ks_put_components(ks_output, ks_value.x, ks_value.y, ks_value.z);
}
template <class ks_type>
KS_INLINE_ auto ks_put_value(ks_packer *ks_output, ks_rank<1>, ks_type ks_value) -> decltype((void)ks_value.y) {
    ks_put_components(ks_output, ks_value.x, ks_value.y);
}
template <class ks_type> KS_INLINE_ void ks_put_value(ks_packer *ks_output, ks_rank<0>, ks_type ks_value) {
    ks_put_components(ks_output, ks_value);
}

/* A macro's packed values. The last type is ks_sentinel. Once ks_pack_values is inlined, `shape` is a constant. */
template <class... ks_type> struct ks_payload {
    static constexpr ks_u32 value_count = sizeof...(ks_type) - 1;
    static_assert(value_count <= KS_MAX_VALUES, "an instrumentation macro takes at most 12 values");
    static constexpr ks_u32 capacity = KS_TYPE_WORD_COUNT_(value_count) + (0 + ... + (__is_class(ks_type) ? 8 : 2)) - 8;
    /* The length in the wide format, padded to vectors of four words. */
    static constexpr ks_u32 max_record_words =
        (KS_RECORD_HEADER_WORDS - 1 + capacity + KS_RECORD_TRAILER_WORDS + 3) / 4 * 4;
    ks_u32 words[capacity], shape;
};

template <class... ks_type> KS_INLINE_ ks_payload<ks_type...> ks_pack_values(ks_u32 ks_kind, ks_type... ks_value) {
    ks_payload<ks_type...> ks_result = {};
    ks_packer ks_packed = {ks_result.words, 0, KS_TYPE_WORD_COUNT_(ks_result.value_count)};
    (ks_put_value(&ks_packed, ks_rank<4>(), ks_value), ...);
    ks_result.shape = ks_make_shape(ks_kind, &ks_packed);
    return ks_result;
}

#else
#define KS_PUT_(name, type, code, bits)                                                                                \
    KS_INLINE_ void name(struct ks_packer *ks_output, type ks_value) {                                                 \
        bits ks_copy = 0;                                                                                              \
        KS_COPY_(&ks_copy, &ks_value, sizeof ks_value);                                                                \
        ks_put_type(ks_output, code);                                                                                  \
        ks_put_bits(ks_output, ks_copy, sizeof ks_value);                                                              \
    }
#define KS_PUT_INTEGER_(name, type) KS_PUT_(name, type, ks_get_integer_type(sizeof(type), (type)-1 < (type)1), ks_u64)
KS_PUT_(ks_put_bool, _Bool, KS_TYPE_BOOL, ks_u32)
KS_PUT_(ks_put_float, float, KS_TYPE_F32, ks_u32)
KS_PUT_(ks_put_double, double, KS_TYPE_F64, ks_u64)
KS_PUT_(ks_put_pointer, const volatile void *, KS_TYPE_POINTER, ks_u64)
KS_PUT_INTEGER_(ks_put_char, char)
KS_PUT_INTEGER_(ks_put_i8, signed char)
KS_PUT_INTEGER_(ks_put_u8, unsigned char)
KS_PUT_INTEGER_(ks_put_i16, short)
KS_PUT_INTEGER_(ks_put_u16, unsigned short)
KS_PUT_INTEGER_(ks_put_i32, int)
KS_PUT_INTEGER_(ks_put_u32, unsigned)
KS_PUT_INTEGER_(ks_put_i64, ks_i64)
KS_PUT_INTEGER_(ks_put_u64, ks_u64)
#if defined(__FLT16_MAX__)
__extension__ typedef _Float16 ks_half;
KS_PUT_(ks_put_half, ks_half, KS_TYPE_F16, ks_u32)
#define KS_HALF_CASE_                                                                                                  \
    ks_half:                                                                                                           \
    ks_put_half,
#else
#define KS_HALF_CASE_
#endif

/* clang-format off */
/* The default case is a pointer (type class 5), a long, or a bit field. */
#define KS_PUT_VALUE_(value) _Generic((value), \
    _Bool: ks_put_bool, char: ks_put_char, signed char: ks_put_i8, unsigned char: ks_put_u8, short: ks_put_i16, \
    unsigned short: ks_put_u16, int: ks_put_i32, unsigned: ks_put_u32, unsigned long: ks_put_u64, ks_u64: ks_put_u64, \
    KS_HALF_CASE_ float: ks_put_float, double: ks_put_double, long double: ks_put_double, \
    default: __builtin_choose_expr(__builtin_classify_type(value) == 5, ks_put_pointer, ks_put_i64))(&ks_packed, value);
#define KS_COUNT_VALUES_(...) KS_SELECT_COUNT_(__VA_ARGS__, more_than_12, more_than_12, more_than_12, more_than_12, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0, 0)
#define KS_SELECT_COUNT_(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, count, ...) count
#define KS_PUT_VALUES_(count, ...) KS_DISPATCH_ON_COUNT_(count, __VA_ARGS__)
#define KS_DISPATCH_ON_COUNT_(count, ...) KS_VALUES_##count(__VA_ARGS__)
#define KS_VALUES_more_than_12(...) _Static_assert(0, "an instrumentation macro takes at most 12 values");
#define KS_VALUES_0(end)
#define KS_VALUES_1(value, ...) KS_PUT_VALUE_(value)
#define KS_VALUES_2(value, ...) KS_PUT_VALUE_(value) KS_VALUES_1(__VA_ARGS__)
#define KS_VALUES_3(value, ...) KS_PUT_VALUE_(value) KS_VALUES_2(__VA_ARGS__)
#define KS_VALUES_4(value, ...) KS_PUT_VALUE_(value) KS_VALUES_3(__VA_ARGS__)
#define KS_VALUES_5(value, ...) KS_PUT_VALUE_(value) KS_VALUES_4(__VA_ARGS__)
#define KS_VALUES_6(value, ...) KS_PUT_VALUE_(value) KS_VALUES_5(__VA_ARGS__)
#define KS_VALUES_7(value, ...) KS_PUT_VALUE_(value) KS_VALUES_6(__VA_ARGS__)
#define KS_VALUES_8(value, ...) KS_PUT_VALUE_(value) KS_VALUES_7(__VA_ARGS__)
#define KS_VALUES_9(value, ...) KS_PUT_VALUE_(value) KS_VALUES_8(__VA_ARGS__)
#define KS_VALUES_10(value, ...) KS_PUT_VALUE_(value) KS_VALUES_9(__VA_ARGS__)
#define KS_VALUES_11(value, ...) KS_PUT_VALUE_(value) KS_VALUES_10(__VA_ARGS__)
#define KS_VALUES_12(value, ...) KS_PUT_VALUE_(value) KS_VALUES_11(__VA_ARGS__)
/* clang-format on */
#endif
