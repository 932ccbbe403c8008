/* Interval arithmetic on the values that an integer takes in one work group: the least (x) and the greatest (y).
 * Below 2^31 every type of 32 or 64 bits computes the same, so any other range is widened to all values. */

KS_HOT ulong2 ks_make_range(ulong ks_low, ulong ks_high, ulong ks_operand_bits) {
    ulong ks_invalid_mask = (ks_low | ks_high | ks_operand_bits) >> 31 ? ~0ul : 0;
    return (ulong2)(ks_low & ~ks_invalid_mask, ks_high | ks_invalid_mask);
}
#define ks_make_value_range(value) ks_make_range(value, value, 0)
#define KS_FIRST_GLOBAL_ID(dimension) (get_global_id(dimension) - get_local_id(dimension))
#define ks_make_local_id_range(dimension) ks_make_range(0, get_local_size(dimension) - 1, 0)
#define ks_make_global_id_range(dimension)                                                                             \
    ks_add_ranges(ks_make_value_range(KS_FIRST_GLOBAL_ID(dimension)), ks_make_local_id_range(dimension))

#define KS_RANGE_OPERATION(name, low, high, operand_bits)                                                              \
    KS_HOT ulong2 ks_##name##_ranges(ulong2 ks_left, ulong2 ks_right) {                                                \
        return ks_make_range(low, high, ks_left.y | ks_right.y | (operand_bits));                                      \
    }
#define KS_NONZERO(value) ((value) | !(value))
KS_RANGE_OPERATION(add, ks_left.x + ks_right.x, ks_left.y + ks_right.y, 0)
KS_RANGE_OPERATION(subtract, ks_left.x - ks_right.y, ks_left.y - ks_right.x, 0)
KS_RANGE_OPERATION(multiply, (ks_left.x) * ks_right.x, (ks_left.y) * ks_right.y, 0)
KS_RANGE_OPERATION(divide, ks_left.x / KS_NONZERO(ks_right.y), ks_left.y / KS_NONZERO(ks_right.x), ks_right.x - 1)
KS_RANGE_OPERATION(reduce, 0, ks_right.y - 1, ks_right.x - 1)
KS_RANGE_OPERATION(shift_left, ks_left.x << ks_right.x, ks_left.y << ks_right.y, 31 - ks_right.y)
KS_RANGE_OPERATION(shift_right, ks_left.x >> ks_right.y, ks_left.y >> ks_right.x, 31 - ks_right.y)
/* From the least value of the first to the greatest of the second. */
KS_RANGE_OPERATION(join, ks_left.x, ks_right.y, 0)

/* The values of a loop's counter in its body. The last increment must not overflow. */
KS_HOT ulong2 ks_make_counter_range(ulong2 ks_start, ulong2 ks_last, ulong2 ks_step) {
    int ks_is_exact = (ks_start.x == ks_start.y) & (ks_step.x == ks_step.y) & (ks_start.x <= ks_last.y);
    ulong ks_skipped = ks_is_exact ? (ks_last.y - ks_start.x) % KS_NONZERO(ks_step.x) : 0;
    return ks_make_range(ks_start.x, ks_last.y - ks_skipped, ks_start.y | ks_add_ranges(ks_last, ks_step).y);
}

KS_HOT int ks_are_all_inside(ks_object ks_target, ulong ks_address, ulong ks_size, ulong2 ks_indices) {
    return !(ks_indices.y >> 31) & ks_is_inside(ks_target, ks_address, ks_size * (ks_indices.y + 1));
}
