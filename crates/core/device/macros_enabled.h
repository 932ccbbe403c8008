/* The instrumentation macros for CUDA, HIP and host threads. */

#if !defined(KERNSCOPE_MODULE)
/* Null only in constructors that run before this one. */
__attribute__((unused)) static const struct ks_root *ks_host_root;
KS_DECLARE_OPTIONAL_(kernscope_host_root)
__attribute__((constructor)) static void ks_initialize_host_root(void) {
    ks_host_root = (const struct ks_root *)KS_CALL_OPTIONAL_(kernscope_host_root, );
}
#endif

/* Under -ffast-math, the compiler removes a test for NaN or infinity. The first such site of a unit says so. */
#if __FINITE_MATH_ONLY__ + 0 && !defined(KS_ON_DEVICE_)
__attribute__((unused)) static int ks_has_declared_removed_test;
KS_INLINE_ void ks_declare_removed_test(const char *ks_file, ks_u32 ks_line) {
    if (KS_LIKELY_(__atomic_load_n(&ks_has_declared_removed_test, __ATOMIC_RELAXED))) return;
    __atomic_store_n(&ks_has_declared_removed_test, 1, __ATOMIC_RELAXED);
    kernscope_declare_removed_test(ks_file, ks_line);
}
#define KS_CHECK_MATH_MODE_(text)                                                                                      \
    (__builtin_strstr(text, "isnan") || __builtin_strstr(text, "isinf") || __builtin_strstr(text, "isfinite")          \
         ? ks_declare_removed_test(__FILE__, __LINE__)                                                                 \
         : (void)0)
#else
#define KS_CHECK_MATH_MODE_(text) (void)0
#endif

/* With a null root, nothing is selected on a device. A host thread calls the library instead, which opens the
 * channel. */
#if defined(KS_ON_DEVICE_)
#define KS_READ_ROOT_(word, on_device, on_host) (ks_module_root ? ks_get_root(ks_thread())->word : on_device)
#else
#define KS_READ_ROOT_(word, on_device, on_host)                                                                        \
    (ks_host_root ? __atomic_load_n(&ks_host_root->word, __ATOMIC_RELAXED) : on_host)
#endif

KS_INLINE_ int ks_can_select_item(ks_u64 ks_item) {
    if (KS_LIKELY_(ks_item < KS_READ_ROOT_(first_item, 1, 0))) return 0;
    return ks_item <= KS_READ_ROOT_(last_item, 0, ks_item);
}

KS_INLINE_ int ks_are_asserts_enabled(void) { return KS_READ_ROOT_(asserts, 0, 1) != 0; }

KS_INLINE_ int ks_has_failed(int ks_includes_current_launch) {
#if defined(KS_ON_DEVICE_)
    return ks_module_root &&
           (ks_includes_current_launch ? (int)ks_load_volatile(&ks_module_root->failed) : ks_has_earlier_error());
#else
    return kernscope_host_has_error(ks_includes_current_launch);
#endif
}

#define KS_IS_STAGE_(kind) (kind == KS_KIND_TRACE || kind == KS_KIND_SHOW)
#define KS_FIRST_(first, ...) first
#define KS_SECOND_(first, second, ...) second
#define KS_SKIP_ONE_(first, ...) __VA_ARGS__
#define KS_SKIP_TWO_(first, second, ...) __VA_ARGS__
#define KS_STRINGIFY_(text) #text
#define KS_LINE_TEXT_(line) KS_STRINGIFY_(line)
#define KS_TEXT_(arguments) __FILE__ "\n" KS_LINE_TEXT_(__LINE__) "\n" arguments

#if defined(__cplusplus)
/* On a device a site is identified by the hash of its text, because a reloaded module may reuse an address. */
KS_HOST_DEVICE_ constexpr ks_u64 ks_hash_text(const char *ks_text) {
    ks_u64 ks_digest = 0xcbf29ce484222325ull;
    while (*ks_text) ks_digest = (ks_digest ^ (unsigned char)*ks_text++) * 0x100000001b3ull;
    return ks_digest | 1;
}

template <class ks_type> struct ks_is_object {
    enum { value = __is_class(ks_type) || __is_union(ks_type) };
};
template <class ks_type> struct ks_is_object<ks_type &> : ks_is_object<ks_type> {};

/* Converts an item or a code. A key of up to 32 bits keeps its type, which saves a GPU register. A scalar is passed by
 * value, because device code cannot bind a reference to a host constant. */
template <class ks_type, class = char[ks_is_object<ks_type>::value ? -1 : 1]>
KS_INLINE_ auto ks_narrow_key(ks_type ks_key) {
    if constexpr (sizeof ks_key <= 4)
        return ks_key;
    else
        return (ks_u64)ks_key;
}
template <class ks_type, class = char[ks_is_object<ks_type>::value ? 1 : -1]>
KS_INLINE_ ks_u64 ks_narrow_key(ks_type &&ks_key) {
    return (ks_u64)ks_key;
}

template <ks_u32 ks_kind, ks_u64 ks_site, class ks_key_type, class... ks_type>
KS_INLINE_ int ks_report_site(const char *ks_text, const char *ks_function, ks_key_type ks_key, ks_type... ks_value) {
    if (KS_IS_STAGE_(ks_kind) && KS_LIKELY_(!ks_can_select_item((ks_u64)ks_key))) return 0;
#if defined(KS_ON_DEVICE_)
    if constexpr (KS_IS_STAGE_(ks_kind))
        return ks_report_stage<ks_kind>(ks_site << 3 | ks_kind, ks_text, ks_function, ks_key, ks_value...);
    else
        return ks_report_error<ks_kind>(ks_site << 3 | ks_kind, ks_text, ks_function, (ks_u64)ks_key, ks_value...), 0;
#else
    const auto ks_packed = ks_pack_values(ks_kind, ks_value...);
    return kernscope_host_report(ks_text, ks_function, ks_packed.shape, (ks_u64)ks_key, ks_packed.words);
#endif
}

/* The result of KS_CHECK: a number or a pointer unchanged, and a class converted to bool. */
template <class ks_type> KS_INLINE_ auto ks_convert_condition(const ks_type &ks_value) {
    if constexpr (__is_class(ks_type))
        return static_cast<bool>(ks_value);
    else
        return ks_value;
}

#define KS_SENTINEL_ ks_sentinel()
#define KS_EVALUATE_CONDITION_(condition) auto ks_condition = ks_convert_condition((condition))
#define KS_REPORT_SITE_(kind, key, function, arguments, ...)                                                           \
    ks_report_site<kind, ks_hash_text(KS_TEXT_(arguments))>(KS_TEXT_(arguments), function, ks_narrow_key((key)),       \
                                                            __VA_ARGS__)
#else
#define KS_SENTINEL_ 0
#define KS_EVALUATE_CONDITION_(condition) __auto_type ks_condition = ((void)0, (condition))
#define KS_REPORT_SITE_(kind, key, function, arguments, ...)                                                           \
    __extension__({                                                                                                    \
        ks_u64 ks_key = (ks_u64)(key);                                                                                 \
        int ks_result = 0;                                                                                             \
        if (!KS_IS_STAGE_(kind) || !KS_LIKELY_(!ks_can_select_item(ks_key))) {                                         \
            ks_u32 ks_words[KS_TYPE_WORD_COUNT_(KS_COUNT_VALUES_(__VA_ARGS__)) + 2 * KS_COUNT_VALUES_(__VA_ARGS__)] =  \
                {0};                                                                                                   \
            struct ks_packer ks_packed = {ks_words, 0, KS_TYPE_WORD_COUNT_(KS_COUNT_VALUES_(__VA_ARGS__))};            \
            KS_PUT_VALUES_(KS_COUNT_VALUES_(__VA_ARGS__), __VA_ARGS__)                                                 \
            ks_result = kernscope_host_report(KS_TEXT_(arguments), function, ks_make_shape(kind, &ks_packed), ks_key,  \
                                              ks_words);                                                               \
        }                                                                                                              \
        ks_result;                                                                                                     \
    })
#endif

#define KS_ERROR_(kind, code, arguments, ...)                                                                          \
    ((void)KS_REPORT_SITE_(kind, code, __func__, arguments, KS_SKIP_ONE_(__VA_ARGS__, KS_SENTINEL_)))
#define KS_STAGE_(kind, arguments, ...)                                                                                \
    KS_REPORT_SITE_(kind, KS_SECOND_(__VA_ARGS__, 0), __func__, arguments, KS_SKIP_TWO_(__VA_ARGS__, KS_SENTINEL_))

#define KS_RAISE(...) KS_ERROR_(KS_KIND_RAISE, 0, #__VA_ARGS__, __VA_ARGS__)
#define KS_RAISE_CODE(...) KS_ERROR_(KS_KIND_RAISE_CODE, KS_FIRST_(__VA_ARGS__, 0), #__VA_ARGS__, __VA_ARGS__)
#define KS_RAISE_MAX_IN_(function, arguments, ...)                                                                     \
    KS_EVALUATE_CONDITION_(KS_SECOND_(__VA_ARGS__, 0));                                                                \
    (void)KS_REPORT_SITE_(KS_KIND_RAISE_MAX, ks_condition > 0 ? (ks_u64)ks_condition : 0, function, arguments,         \
                          ks_condition, KS_SKIP_TWO_(__VA_ARGS__, KS_SENTINEL_));
#if defined(__CUDACC_RTC__)
/* NVRTC has no statement expressions. Other compilers avoid the lambda, which cannot capture a structured binding. */
#define KS_CHECK(...)                                                                                                  \
    ([&](const char *ks_function) {                                                                                    \
        KS_EVALUATE_CONDITION_(KS_FIRST_(__VA_ARGS__, 0));                                                             \
        if (!KS_LIKELY_(ks_condition))                                                                                 \
            KS_REPORT_SITE_(KS_KIND_CHECK, 0, ks_function, #__VA_ARGS__, KS_SKIP_ONE_(__VA_ARGS__, KS_SENTINEL_));     \
        return ks_condition;                                                                                           \
    }(__func__))
#define KS_RAISE_MAX(...)                                                                                              \
    ([&](const char *ks_function) { KS_RAISE_MAX_IN_(ks_function, #__VA_ARGS__, __VA_ARGS__) }(__func__))
#else
#define KS_RAISE_MAX(...) __extension__({KS_RAISE_MAX_IN_(__func__, #__VA_ARGS__, __VA_ARGS__)})
#define KS_CHECK(...)                                                                                                  \
    __extension__({                                                                                                    \
        KS_CHECK_MATH_MODE_(#__VA_ARGS__);                                                                             \
        KS_EVALUATE_CONDITION_(KS_FIRST_(__VA_ARGS__, 0));                                                             \
        if (!KS_LIKELY_(ks_condition)) KS_ERROR_(KS_KIND_CHECK, 0, #__VA_ARGS__, __VA_ARGS__);                         \
        ks_condition;                                                                                                  \
    })
#endif
#define KS_ASSERT(...)                                                                                                 \
    (KS_LIKELY_(!ks_are_asserts_enabled() || (KS_CHECK_MATH_MODE_(#__VA_ARGS__), 0) || (KS_FIRST_(__VA_ARGS__, 0)))    \
         ? (void)0                                                                                                     \
         : KS_ERROR_(KS_KIND_ASSERT, 0, #__VA_ARGS__, __VA_ARGS__))
#define KS_HAS_ERROR() (ks_has_failed(0) != 0)
#define KS_HAS_ERROR_NOW() (ks_has_failed(1) != 0)
#define KS_TRACE(...) ((void)KS_STAGE_(KS_KIND_TRACE, #__VA_ARGS__, __VA_ARGS__))
#define KS_SHOW(...) (KS_STAGE_(KS_KIND_SHOW, #__VA_ARGS__, __VA_ARGS__) != 0)
