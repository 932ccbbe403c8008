/* The functions that `uninit` calls. A shadow starts with a word that is set once its object may have been written
 * without a trace.
 *
 * A local shadow then has one bit for each byte. In its object, z is 1 + its address, and w is 0.
 * A global shadow has one byte for each byte, so that a write needs no atomic operation. In its object, z is its
 * address and w is that of the byte for the object's start. With no shadow, w is 0 if all is written, or KS_UNTRACKED.
 */

enum { KS_READ_IS_VALID, KS_READ_IS_UNWRITTEN, KS_READ_IS_UNCHECKED };

#define KS_LOCAL_SHADOW(shadow) ((volatile __local uint *)(size_t)(shadow - 1))
#define KS_GLOBAL_WORD(address) ((__global uint *)(size_t)((address) & ~3ul))
#if KS_ATOMIC_READS
#define ks_load_local_shadow(word) atomic_or(word, 0u)
#define ks_load_global_shadow(address) (atomic_or(KS_GLOBAL_WORD(address), 0u) >> (address) % 4 * 8 & 1)
#define ks_set_global_shadow(address) atomic_or(KS_GLOBAL_WORD(address), 1u << (address) % 4 * 8)
#else
#define ks_load_local_shadow(word) (*(word))
#define ks_load_global_shadow(address) (*(__global uchar *)(size_t)(address))
#define ks_set_global_shadow(address) (*(__global uchar *)(size_t)(address) = 1)
#endif

/* Clears the shadow of `size` bytes. Every work item of the group must reach it. */
#define KS_CLEAR_LOCAL_SHADOW(shadow, size)                                                                            \
    if (KS_IS_FIRST_IN_GROUP)                                                                                          \
        for (uint ks_word = 0; ks_word < 1 + ((size) + 31) / 32; ks_word++) shadow[ks_word] = 0;                       \
    barrier(CLK_LOCAL_MEM_FENCE);
#define KS_DECLARE_SHADOW(shadow, variable)                                                                            \
    __local uint shadow[1 + (sizeof(variable) + 31) / 32];                                                             \
    KS_CLEAR_LOCAL_SHADOW(shadow, sizeof(variable))

KS_HOT ks_object ks_attach_local_shadow(ks_object ks_target, __local uint *ks_shadow) {
    ks_target.z = 1 + (ulong)(size_t)ks_shadow;
    return ks_target;
}

KS_HOT ks_object ks_make_untracked(ks_object ks_target) {
    ks_target.w = KS_UNTRACKED;
    return ks_target;
}

#define ks_is_tracked(extent) !(extent.x & KS_EXTENT_IS_UNTRACKED)
KS_HOT ks_object ks_make_local_argument(ulong ks_address, ulong2 ks_extent, __local uint *ks_shadow) {
    ks_object ks_target = ks_make_object(ks_address, ks_extent.y);
    return ks_is_tracked(ks_extent) ? ks_attach_local_shadow(ks_target, ks_shadow) : ks_make_untracked(ks_target);
}

KS_HOT ks_object ks_make_global_argument(ulong ks_address, ulong2 ks_extent, __global uchar *ks_shadow) {
    ulong ks_offset = ks_extent.x & ~(KS_EXTENT_IS_UNTRACKED | KS_EXTENT_IS_BUFFER);
    ulong ks_object_offset = ks_extent.x & KS_EXTENT_IS_BUFFER ? ks_offset : 0;
    ks_object ks_target = ks_make_object(ks_address - (ks_offset - ks_object_offset), ks_extent.y);
    ks_target.z = ks_shadow ? (size_t)ks_shadow : 0;
    ks_target.w = ks_shadow ? ks_target.z + KS_SHADOW_HEADER_BYTES + ks_object_offset : !ks_is_tracked(ks_extent);
    return ks_target;
}

/* Tests or marks a range of an object of `ks_size` bytes. Local memory comes with barriers, and inlining this loop
 * between them makes PoCL's build several times slower. */
KS_COLD_WITH_VALUES int ks_visit_local_shadow(ulong ks_shadow, ulong ks_size, ulong ks_offset, ulong ks_byte_count,
                                              int ks_is_write) {
    if (!ks_shadow) return KS_READ_IS_UNCHECKED;
    if (!ks_byte_count || !ks_is_inside(ks_make_object(0, ks_size), ks_offset, ks_byte_count)) return KS_READ_IS_VALID;

    uint ks_written = 0;
    for (uint ks_byte = ks_offset, ks_end = ks_offset + ks_byte_count; ks_byte < ks_end;) {
        uint ks_bit_count = min(ks_end - ks_byte, 32 - ks_byte % 32);
        uint ks_mask = ~0u >> (32 - ks_bit_count) << ks_byte % 32;
        volatile __local uint *ks_word = KS_LOCAL_SHADOW(ks_shadow) + 1 + ks_byte / 32;
        uint ks_bits = ks_mask & ks_load_local_shadow(ks_word);
        if (ks_is_write && ks_bits != ks_mask) atomic_or(ks_word, ks_mask);
        ks_written |= ks_bits;
        ks_byte += ks_bit_count;
    }
    if (ks_written) return KS_READ_IS_VALID;
    return ks_load_local_shadow(KS_LOCAL_SHADOW(ks_shadow)) ? KS_READ_IS_UNCHECKED : KS_READ_IS_UNWRITTEN;
}

/* The functions below exist for each address space. A partly written range is valid, as the rest may be padding. */

KS_HOT void ks_disable_local(ks_object ks_target) {
    if (ks_target.z) atomic_or(KS_LOCAL_SHADOW(ks_target.z), 1u);
}

KS_HOT void ks_mark_local(ks_object ks_target, ulong ks_address, ulong ks_byte_count) {
    ks_visit_local_shadow(ks_target.z, ks_target.y, ks_address - ks_target.x, ks_byte_count, 1);
}

KS_HOT int ks_test_local(ks_object ks_target, ulong ks_address, ulong ks_byte_count) {
    return ks_visit_local_shadow(ks_target.z, ks_target.y, ks_address - ks_target.x, ks_byte_count, 0);
}

KS_HOT void ks_disable_global(ks_object ks_target) {
    if (ks_target.z && !ks_load_global_shadow(ks_target.z)) ks_set_global_shadow(ks_target.z);
}

typedef uint __attribute__((aligned(1), may_alias)) ks_unaligned_word;

/* The range must be inside the object. */
KS_HOT void ks_mark_proven(ks_object ks_target, ulong ks_address, ulong ks_byte_count) {
    if (!ks_target.z) return;
    __global uchar *ks_first = (__global uchar *)(size_t)ks_target.w + (ks_address - ks_target.x);
    if (KS_ATOMIC_READS || ks_byte_count % 4)
        for (ulong ks_byte = 0; ks_byte < ks_byte_count; ks_byte++) ks_set_global_shadow((size_t)(ks_first + ks_byte));
    else
        for (ulong ks_word = 0; ks_word < ks_byte_count / 4; ks_word++)
            ((__global ks_unaligned_word *)ks_first)[ks_word] = 0x01010101u;
}

KS_HOT void ks_mark_global(ks_object ks_target, ulong ks_address, ulong ks_byte_count) {
    if (ks_is_inside(ks_target, ks_address, ks_byte_count)) ks_mark_proven(ks_target, ks_address, ks_byte_count);
}

KS_COLD int ks_search_global_shadow(ulong ks_shadow, ulong ks_first, ulong ks_byte_count) {
    KS_NO_UNROLL
    for (ulong ks_byte = 0; ks_byte < ks_byte_count; ks_byte++)
        if (ks_load_global_shadow(ks_first + ks_byte)) return KS_READ_IS_VALID;
    return ks_load_global_shadow(ks_shadow) ? KS_READ_IS_UNCHECKED : KS_READ_IS_UNWRITTEN;
}

KS_HOT int ks_test_global(ks_object ks_target, ulong ks_address, ulong ks_byte_count) {
    if (!ks_target.z) return ks_target.w ? KS_READ_IS_UNCHECKED : KS_READ_IS_VALID;
    ulong ks_first = ks_target.w + (ks_address - ks_target.x);
    if (!ks_byte_count || !ks_is_inside(ks_target, ks_address, ks_byte_count)) return KS_READ_IS_VALID;
    if (!KS_UNLIKELY(!ks_load_global_shadow(ks_first))) return KS_READ_IS_VALID;
    return ks_search_global_shadow(ks_target.z, ks_first, ks_byte_count);
}

#define ks_has_local_shadow(object) (object.z && !object.w)
#define KS_DISPATCH(function, object, arguments)                                                                       \
    (ks_has_local_shadow(object) ? function##_local arguments : function##_global arguments)

KS_HOT void ks_disable_generic(ks_object ks_target) { KS_DISPATCH(ks_disable, ks_target, (ks_target)); }

KS_HOT void ks_mark_generic(ks_object ks_target, ulong ks_address, ulong ks_byte_count) {
    KS_DISPATCH(ks_mark, ks_target, (ks_target, ks_address, ks_byte_count));
}

KS_HOT int ks_test_generic(ks_object ks_target, ulong ks_address, ulong ks_byte_count) {
    return KS_DISPATCH(ks_test, ks_target, (ks_target, ks_address, ks_byte_count));
}
