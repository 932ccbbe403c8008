/* Objects, and the functions that `bounds` calls. */
#pragma clang diagnostic ignored "-Wunused-variable"
#pragma clang diagnostic ignored "-Wunused-function"
#pragma clang diagnostic ignored "-Wunsequenced"
#pragma clang diagnostic ignored "-Waddress-of-packed-member"
#pragma clang diagnostic ignored "-Wdivision-by-zero"

/* A pointer's value may change when it is converted to the generic address space, so all are compared there. */
#if !KS_ON_CPU && (defined(__opencl_c_generic_address_space) || __OPENCL_C_VERSION__ == 200)
KS_OVERLOAD ulong ks_get_address(const volatile void *ks_pointer) { return (size_t)ks_pointer; }
KS_OVERLOAD ulong ks_get_address(const volatile __constant void *ks_pointer) { return (size_t)ks_pointer; }
#define KS_ADDRESS(pointer) ks_get_address(pointer)
#else
#define KS_ADDRESS(pointer) ((ulong)(size_t)(pointer))
#endif

/* The start address (x) and the size in bytes (y). `shadows.h` uses the other two components. */
typedef ulong4 ks_object;
#define KS_UNKNOWN_SIZE (~0ul)
#define KS_UNTRACKED 1ul
/* A function, as rusticl aborts on a vector literal that has the address of a local variable. */
KS_HOT ks_object ks_make_object(ulong ks_start, ulong ks_size) { return (ks_object)(ks_start, ks_size, 0ul, 0ul); }
#define KS_EMPTY_OBJECT ((ks_object)0ul)
#define KS_UNKNOWN_OBJECT ((ks_object)(0ul, KS_UNKNOWN_SIZE, 0ul, KS_UNTRACKED))
#define ks_is_unknown(object) ((object).y == KS_UNKNOWN_SIZE)

/* An extent has the offset of a kernel's argument in its allocation (x), and the size of its object (y). */
#define ks_make_argument_object(address, extent) ks_make_object(address - extent.x, extent.y)

#define KS_LOCAL_INDEX ((get_local_id(2) * get_local_size(1) + get_local_id(1)) * get_local_size(0) + get_local_id(0))
#define KS_IS_FIRST_IN_GROUP (KS_LOCAL_INDEX == 0)

KS_HOT long ks_get_index(ks_object ks_target, ulong ks_address, long ks_size) {
    long ks_offset = ks_address - ks_target.x;
    return (ks_offset < 0 ? ks_offset - (ks_size - 1) : ks_offset) / ks_size;
}

/* The index of the first element that is outside the object, of a range that starts at `ks_address`. */
KS_HOT long ks_get_outside_index(ks_object ks_target, ulong ks_address, long ks_size) {
    long ks_index = ks_get_index(ks_target, ks_address, ks_size);
    return ks_index < 0 ? ks_index : max(ks_index, (long)(ks_target.y / ks_size));
}

/* `ks_invalid` receives the index and the length of the first invalid subscript of an access. */
#define KS_NO_INVALID_SUBSCRIPT ((long2)-1)
KS_HOT long ks_check_subscript(long ks_index, long ks_length, long2 *ks_invalid) {
    if ((ulong)ks_index < (ulong)ks_length) return ks_index;
    if ((*ks_invalid).y < 0) *ks_invalid = (long2)(ks_index, ks_length);
    return 0;
}

/* The limit does not depend on the address, so a loop is left with one comparison. */
KS_HOT int ks_is_inside(ks_object ks_target, ulong ks_address, ulong ks_byte_count) {
    ulong ks_limit = ks_byte_count > ks_target.y ? 0 : ks_target.y - ks_byte_count + 1;
    return !ks_byte_count || ks_address - ks_target.x < ks_limit;
}
