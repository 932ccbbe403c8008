/* The source pass expands a site to these calls: open a record, store the values if the offset is not 0, close it.
 *
 * `ks_launch` is the launch's counter allocation: slot and flags (x), offset (y), epoch (z) and stride (w).
 * A null channel, with an all-zero allocation, is safe. */

KS_HOT uint ks_get_slot(uint4 ks_launch) { return ks_launch.x & KS_ALLOCATION_SLOT_MASK; }

KS_HOT uint ks_open_record(KS_WORDS ks_channel, uint4 ks_launch, uint ks_offset, uint ks_head, uint ks_types,
                           ulong ks_key, ulong ks_x, uint ks_y, uint ks_z) {
    if (!ks_offset) return 0;
    ks_begin_record(ks_channel + ks_offset, ks_head, ks_get_slot(ks_launch), ks_types, (uint)ks_key, (uint)ks_x);
    if (ks_head & KS_HEAD_WIDE) ks_put_trailer(ks_channel + ks_offset, ks_head, ks_key, ks_x, ks_y, ks_z);
    return ks_offset;
}

KS_HOT void ks_close_record(KS_RECORD ks_record) { ks_record[0] |= KS_HEAD_DONE; }

/* The first error of an epoch sets one word for each later launch, which stays constant while that launch runs. */
KS_HOT void ks_propagate_failure(KS_WORDS ks_channel, uint4 ks_launch) {
    uint ks_slot = ks_get_slot(ks_launch);
    if (ks_atomic_max(ks_channel + KS_LAST_ERROR_EPOCH, ks_launch.z) >= ks_launch.z) return;
    KS_NO_UNROLL
    while (++ks_slot < KS_MAX_LAUNCHES) ks_channel[KS_PRIOR_ERROR_EPOCHS + ks_slot] = ks_launch.z;
}

KS_COLD_UNOPTIMIZED void ks_signal_first_error(KS_WORDS ks_channel, uint4 ks_launch, uint ks_is_warning) {
    ks_set_error_flag(ks_channel, ks_get_slot(ks_launch));
    if (!ks_is_warning) ks_propagate_failure(ks_channel, ks_launch);
}

KS_COLD_UNOPTIMIZED uint ks_open_sample(KS_WORDS ks_channel, uint4 ks_launch, uint ks_head, uint ks_types,
                                        uint ks_sample_index, long ks_code, ulong ks_x, uint ks_y, uint ks_z) {
    ks_head = ks_widen_head(ks_head, (ulong)ks_code, ks_x, ks_y, ks_z);
    uint ks_offset = ks_allocate_sample(ks_channel, ks_sample_index, ks_get_record_length(ks_head));
    return ks_open_record(ks_channel, ks_launch, ks_offset, ks_head, ks_types, (ulong)ks_code, ks_x, ks_y, ks_z);
}

/* Returns the two words of a counter in a work group's stripe. */
KS_HOT KS_WORDS ks_get_counter(KS_WORDS ks_channel, uint4 ks_launch, uint ks_counter_index, uint ks_group) {
    uint ks_stripe = ks_group & (ks_launch.x >> KS_ALLOCATION_STRIPES_SHIFT) & (KS_MAX_STRIPES - 1);
    return ks_channel + (ks_launch.y + ks_launch.w * (1 + ks_stripe) + 2 * ks_counter_index);
}

/* Counts an error, and returns its stripe's previous count. */
KS_HOT uint ks_count_error(KS_WORDS ks_channel, uint4 ks_launch, uint ks_counter_index, uint ks_group) {
    return ks_increment_counter(ks_get_counter(ks_channel, ks_launch, ks_counter_index, ks_group));
}

#if defined(cl_khr_int64_extended_atomics)
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable
#endif
/* Without 64-bit atomics each word has a maximum of its own, which gives an upper bound from 2^32 on. */
KS_HOT void ks_raise_maximum(KS_WORDS ks_channel, uint4 ks_launch, uint ks_counter_index, ulong ks_value, uint ks_group,
                             ulong ks_x, uint ks_y, uint ks_z) {
    if (!ks_channel) return;
    KS_WORDS ks_maximum = ks_get_counter(ks_channel, ks_launch, ks_counter_index, ks_group);
    if (ks_value >> 32 == 0 && ks_load(ks_maximum) >= ks_value) return;
#if defined(cl_khr_int64_extended_atomics)
    atom_max((volatile __global ulong *)ks_maximum, ks_value);
#else
    ks_atomic_max(ks_maximum, (uint)ks_value);
    ks_atomic_max(ks_maximum + 1, (uint)(ks_value >> 32));
#endif
}

/* Opens the record of an error that is already counted. Returns 0 if the error is not sampled. */
KS_COLD uint ks_open_counted_error(KS_WORDS ks_channel, uint4 ks_launch, uint ks_head, uint ks_types,
                                   uint ks_counter_index, uint ks_is_warning, uint ks_previous_count, long ks_code,
                                   ulong ks_x, uint ks_y, uint ks_z) {
    if (ks_previous_count == 0) ks_signal_first_error(ks_channel, ks_launch, ks_is_warning);
    uint ks_sample_index =
        ks_request_sample_index(ks_channel, ks_channel + (ks_launch.y + ks_counter_index), ks_previous_count);
    if (ks_sample_index == KS_NO_SAMPLE) return 0;
    return ks_open_sample(ks_channel, ks_launch, ks_head, ks_types, ks_sample_index, ks_code, ks_x, ks_y, ks_z);
}

KS_HOT uint ks_open_error(KS_WORDS ks_channel, uint4 ks_launch, uint ks_head, uint ks_types, uint ks_counter_index,
                          uint ks_is_warning, uint ks_group, ulong ks_x, uint ks_y, uint ks_z) {
    if (!ks_channel) return 0;
    uint ks_previous_count = ks_count_error(ks_channel, ks_launch, ks_counter_index, ks_group);
    if (ks_previous_count > ks_channel[KS_SAMPLE_LIMIT]) return 0;
    return ks_open_counted_error(ks_channel, ks_launch, ks_head, ks_types, ks_counter_index, ks_is_warning,
                                 ks_previous_count, 0, ks_x, ks_y, ks_z);
}

KS_COLD uint ks_open_coded_error(KS_WORDS ks_channel, uint4 ks_launch, uint ks_head, uint ks_types,
                                 uint ks_first_counter_index, long ks_code, uint ks_group, ulong ks_x, uint ks_y,
                                 uint ks_z) {
    if (!ks_channel) return 0;
    uint ks_index = ks_find_code_index(ks_channel + (ks_launch.y - KS_MAX_CODES), ks_code);
    uint ks_previous_count = ks_count_error(ks_channel, ks_launch, ks_first_counter_index + ks_index, ks_group);
    if (ks_previous_count > ks_channel[KS_SAMPLE_LIMIT]) return 0;
    uint ks_is_warning =
        ks_previous_count == 0 && ks_index != KS_CODE_OTHER_COUNTER && ks_is_warning_code(ks_channel, ks_code);
    return ks_open_counted_error(ks_channel, ks_launch, ks_head, ks_types, ks_first_counter_index + ks_index,
                                 ks_is_warning, ks_previous_count, ks_code, ks_x, ks_y, ks_z);
}

/* Allocates a trace record from the overflow pool, or counts it as dropped and returns 0. */
KS_COLD uint ks_overflow_trace(KS_WORDS ks_channel, uint ks_allocation, uint ks_head, uint ks_group) {
    uint ks_table = ks_load_verified(ks_channel, KS_OVERFLOW_TABLE_OFFSET);
    uint ks_size =
        ks_table ? ks_load_verified(ks_channel, KS_OVERFLOW_POOL_CAPACITY) / KS_OVERFLOW_POOL_WORDS_PER_ENTRY : 0;
    uint ks_program = (ks_allocation >> KS_ALLOCATION_PROGRAM_SHIFT) % KS_MAX_TRACED_PROGRAMS;
    uint ks_key = 1 + ks_program * KS_MAX_SITES + ks_head % KS_MAX_SITES;
    uint ks_index = ks_find_key_index(ks_channel + ks_table, ks_size, ks_key * KS_HASH_MULTIPLIER >> 16, ks_key);
    if (ks_index >= ks_size) {
        uint ks_mask = ks_load_verified(ks_channel, KS_SHARD_MASK);
        ks_increment_counter(ks_get_home_shard(ks_channel, ks_group, ks_mask) + KS_SHARD_DROPPED);
        return 0;
    }

    KS_WORDS ks_requested_words = ks_channel + (ks_table + ks_size + ks_index);
    uint ks_offset = ks_allocate_overflow(ks_channel, ks_requested_words, ks_get_record_length(ks_head));
    if (!ks_offset) ks_increment_counter(ks_channel + (ks_table + ks_get_drop_counter(ks_size, ks_index, ks_group)));
    return ks_offset;
}

KS_QUALIFIERS_TRACE uint ks_open_trace(KS_WORDS ks_channel, uint4 ks_launch, uint ks_head, uint ks_types, ulong ks_item,
                                       uint ks_group, ulong ks_x, uint ks_y, uint ks_z) {
    if (!ks_channel) return 0;
    ks_head = ks_widen_head(ks_head, ks_item, ks_x, ks_y, ks_z);
    uint ks_probe_distance = 0,
         ks_offset = ks_allocate_trace(ks_channel, ks_group, ks_get_record_length(ks_head), &ks_probe_distance);
    if (KS_UNLIKELY(!ks_offset)) {
        ks_offset = ks_overflow_trace(ks_channel, ks_launch.x, ks_head, ks_group);
        ks_probe_distance = KS_OVERFLOW_PROBE_DISTANCE;
    }
    return ks_open_record(ks_channel, ks_launch, ks_offset, ks_head | ks_probe_distance << KS_HEAD_PROBE_DISTANCE_SHIFT,
                          ks_types, ks_item, ks_x, ks_y, ks_z);
}

/* The hint is in an argument, which lets a compiler keep a version of the kernel's loop that has no trace in it. */
KS_HOT int ks_is_stage_selected(KS_WORDS ks_channel, uint4 ks_launch, uint ks_stage) {
    return (ks_launch.x >> (KS_ALLOCATION_HINTS_SHIFT + ks_stage % KS_STAGE_HINTS) & 1) &&
           (ks_channel[KS_STAGE_BITS + ks_stage / 32] >> ks_stage % 32 & 1);
}

KS_HOT int ks_are_asserts_enabled(KS_WORDS ks_channel) { return ks_channel && ks_channel[KS_ASSERTS_ENABLED]; }

KS_HOT int ks_has_error(KS_WORDS ks_channel, uint4 ks_launch) {
    return ks_channel &&
           ((ks_launch.x & KS_ALLOCATION_INHERITED) || ks_channel[KS_INHERITED_ERROR_EPOCH] == ks_launch.z ||
            ks_channel[KS_PRIOR_ERROR_EPOCHS + ks_get_slot(ks_launch)] == ks_launch.z);
}

KS_HOT int ks_has_error_now(KS_WORDS ks_channel, uint4 ks_launch) {
    return ks_channel &&
           ((ks_launch.x & KS_ALLOCATION_INHERITED) || ks_load(ks_channel + KS_LAST_ERROR_EPOCH) == ks_launch.z);
}
