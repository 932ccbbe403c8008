/* The definitions that channel.h and sites.h require, for OpenCL C. */
typedef uint ks_u32;
typedef ulong ks_u64;
typedef long ks_i64;
#define KS_WORDS __global uint *
#define KS_RECORD volatile __global uint *
#define KS_RECORDS(channel) (channel)
#if __OPENCL_C_VERSION__ >= 120
#define KS_HOT static inline __attribute__((always_inline, unused))
#define KS_COLD static __attribute__((noinline, unused))
#else /* OpenCL C 1.1, which CLBlast requests, has no `static`. */
#define KS_HOT __attribute__((internal_linkage, always_inline, unused))
#define KS_COLD __attribute__((internal_linkage, noinline, unused))
#endif
#define KS_NO_UNROLL _Pragma("unroll 1")
#define KS_UNLIKELY(condition) __builtin_expect(condition, 0)
#define ks_atomic_add atomic_add
#define ks_atomic_min atomic_min
#define ks_atomic_max atomic_max
#define ks_atomic_cas atomic_cmpxchg
#if KS_ATOMIC_READS
#define ks_load(word) atomic_or(word, 0u)
#else
#define ks_load(word) (*(volatile __global uint *)(word))
#endif

/* Intel's CPU runtime defines no architecture macro, but has a unique extension. */
#if defined(__x86_64__) || defined(__aarch64__) || defined(cl_intel_vec_len_hint)
#define KS_ON_CPU 1
#else
#define KS_ON_CPU 0
#endif

/* Without `weak`, an argument that is the same at all call sites is propagated into the function. PoCL crashes if that
 * is the address of a local array. With `used`, it crashes on saving the bitcode of a kernel that has no such call. */
#if defined(POCL_DEVICE_ADDRESS_BITS)
#define KS_COLD_WITH_VALUES __attribute__((noinline, weak))
#else
#define KS_COLD_WITH_VALUES KS_COLD
#endif
/* A few sites run fastest inlined, but inlining many makes the build slow. */
#if KS_FEW_ERRORS
#define KS_QUALIFIERS_ERROR KS_HOT
#else
#define KS_QUALIFIERS_ERROR KS_COLD_WITH_VALUES
#endif
#if KS_FEW_TRACES
#define KS_QUALIFIERS_TRACE KS_HOT
#else
#define KS_QUALIFIERS_TRACE KS_COLD_WITH_VALUES
#endif
#define KS_QUALIFIERS_CODED_ERROR KS_COLD_WITH_VALUES
/* For code that runs too rarely to be worth optimizing. On a GPU, `optnone` would raise the kernel's register count.
 * LLVM splits the loop over work items by a kernel's version only if it finds no call in it to be convergent. It never
 * does so through `optnone`, and in PoCL through at most two levels of calls. */
#if KS_ON_CPU && defined(KS_HAS_KERNEL_VERSIONS)
#define KS_COLD_UNOPTIMIZED KS_HOT
#elif KS_ON_CPU
#define KS_COLD_UNOPTIMIZED KS_COLD __attribute__((optnone))
#else
#define KS_COLD_UNOPTIMIZED KS_COLD
#endif

/* Sites pass the ids as arguments, because PoCL inlines any function that queries them. With many sites, the enclosing
 * function queries them once. */
#define KS_GROUP_ID (uint)(get_group_id(0) + 29 * get_group_id(1) + 47 * get_group_id(2))
#if KS_ON_CPU && !(KS_FEW_ERRORS && KS_FEW_TRACES)
#define KS_FUNCTION_PROLOGUE                                                                                           \
    __attribute__((unused)) const ulong ks_x = get_global_id(0);                                                       \
    __attribute__((unused)) const uint ks_group = KS_GROUP_ID, ks_y = get_global_id(1), ks_z = get_global_id(2);
#define KS_WORK_ITEM_IDS ks_group, ks_x, ks_y, ks_z
#else
#define KS_FUNCTION_PROLOGUE
#define KS_WORK_ITEM_IDS KS_GROUP_ID, get_global_id(0), (uint)get_global_id(1), (uint)get_global_id(2)
#endif
#define KS_RELATIVE_ID(dimension) ((ulong)get_global_id(dimension) - get_global_offset(dimension))
#define KS_LINEAR_ID                                                                                                   \
    ((KS_RELATIVE_ID(2) * get_global_size(1) + KS_RELATIVE_ID(1)) * get_global_size(0) + KS_RELATIVE_ID(0))
