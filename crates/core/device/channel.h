/* How a work item writes to a channel. It never waits, locks or returns from the kernel.
 *
 * A back end first defines:
 *   ks_u32, ks_u64, ks_i64   integers
 *   KS_WORDS                 the type of a pointer to the channel's words
 *   KS_RECORD                the same for a record, whose stores must stay in order
 *   KS_RECORDS(channel)      the base address of records: the channel, or other memory with the same offsets
 *   KS_HOT                   the qualifiers of an inlined function
 *   KS_NO_UNROLL             the pragma for a loop that rarely runs
 *   ks_atomic_add, ks_atomic_min, ks_atomic_max, ks_atomic_cas  relaxed atomics that return the old value
 *   ks_load(word)            a load of a word that atomics change
 *
 * Each back end composes these steps: count an error, allocate the record, write its header, store its
 * values, and mark it as done. */

/* Loads an offset or length that the host wrote. Returns 0 if a kernel has overwritten it. */
KS_HOT ks_u32 ks_load_verified(KS_WORDS ks_channel, ks_u32 ks_word) {
    ks_u32 ks_value = ks_channel[ks_word];
    return (ks_value ^ ks_channel[KS_HEADER_GUARDS + ks_word]) == KS_GUARD_PATTERN ? ks_value : 0;
}

/* Allocates `ks_length` words from a partition of a pool. Returns their offset, or 0 if it is full. Word `ks_pool`
 * holds the pool's offset, and the next word the capacity of each partition. */
KS_HOT ks_u32 ks_allocate(KS_WORDS ks_channel, ks_u32 ks_cursor, ks_u32 ks_pool, ks_u32 ks_partition,
                          ks_u32 ks_length) {
    ks_u32 ks_offset = ks_atomic_add(ks_channel + ks_cursor, ks_length),
           ks_capacity = ks_load_verified(ks_channel, ks_pool + 1);
    ks_u32 ks_start = ks_load_verified(ks_channel, ks_pool) + ks_partition * ks_capacity;
    if (ks_offset == 0) ks_atomic_max(ks_channel + KS_DIRTY, 1u);
    if ((ks_u64)ks_offset + ks_length <= ks_capacity) return ks_start + ks_offset;
    /* Clamps the cursor so that it cannot wrap, and zeroes the remainder that no record fits in. */
    ks_atomic_min(ks_channel + ks_cursor, ks_capacity);
    KS_NO_UNROLL
    for (; ks_offset < ks_capacity; ks_offset++) KS_RECORDS(ks_channel)[ks_start + ks_offset] = 0;
    return 0;
}

/* Converts `ks_head` to the wide format if the key or the work item id requires it. */
KS_HOT ks_u32 ks_widen_head(ks_u32 ks_head, ks_u64 ks_key, ks_u64 ks_x, ks_u32 ks_y, ks_u32 ks_z) {
    if (((ks_u32)((ks_key | ks_x) >> 32) | ks_y | ks_z) == 0) return ks_head;
    return ks_head + (KS_RECORD_TRAILER_WORDS << KS_HEAD_LENGTH_SHIFT) + KS_HEAD_WIDE;
}

KS_HOT ks_u32 ks_get_record_length(ks_u32 ks_head) { return (ks_head >> KS_HEAD_LENGTH_SHIFT) & KS_HEAD_LENGTH_MASK; }

KS_HOT void ks_begin_record(KS_RECORD ks_record, ks_u32 ks_head, ks_u32 ks_slot, ks_u32 ks_types, ks_u32 ks_key,
                            ks_u32 ks_x) {
    ks_record[0] = ks_head;
    ks_record[1] = ks_slot << KS_SLOT_SHIFT | ks_types;
    ks_record[2] = ks_key;
    ks_record[3] = ks_x;
}

KS_HOT void ks_put_trailer(KS_RECORD ks_record, ks_u32 ks_head, ks_u64 ks_key, ks_u64 ks_x, ks_u32 ks_y, ks_u32 ks_z) {
    ks_record += ks_get_record_length(ks_head) - KS_RECORD_TRAILER_WORDS;
    ks_record[0] = (ks_u32)(ks_key >> 32);
    ks_record[1] = (ks_u32)(ks_x >> 32);
    ks_record[2] = ks_y;
    ks_record[3] = ks_z;
}

/* Signals to the host that the launch in `ks_slot` has reported an error. */
KS_HOT void ks_set_error_flag(KS_WORDS ks_channel, ks_u32 ks_slot) {
    ks_atomic_max(ks_channel + (KS_ERROR_FLAGS + ks_slot), 1u);
    ks_atomic_max(ks_channel + KS_DIRTY, 1u);
}

/* Increments a 64-bit counter, and returns its previous low word. */
KS_HOT ks_u32 ks_increment_counter(KS_WORDS ks_counter) {
    ks_u32 ks_previous_count = ks_atomic_add(ks_counter, 1u);
    if (ks_previous_count == 0xffffffffu) ks_atomic_add(ks_counter + 1, 1u);
    return ks_previous_count;
}

/* Returns an error's index among its counter's samples, or KS_NO_SAMPLE beyond the sample limit. `ks_previous_count` is
 * the count of its stripe before this error. */
#define KS_NO_SAMPLE 0xffffffffu
KS_HOT ks_u32 ks_request_sample_index(KS_WORDS ks_channel, KS_WORDS ks_request_count, ks_u32 ks_previous_count) {
    ks_u32 ks_sample_index;
    /* All stripes share this word, and reading it is much cheaper than adding to it. */
    if (ks_previous_count >= ks_channel[KS_SAMPLE_LIMIT] || ks_load(ks_request_count) >= ks_channel[KS_SAMPLE_LIMIT])
        return KS_NO_SAMPLE;
    ks_sample_index = ks_atomic_add(ks_request_count, 1u);
    return ks_sample_index < ks_channel[KS_SAMPLE_LIMIT] ? ks_sample_index : KS_NO_SAMPLE;
}

/* Allocates a sample record. Returns its offset, or 0. Sample 0 tries the first-sample pool before the sample pool. */
KS_HOT ks_u32 ks_allocate_sample(KS_WORDS ks_channel, ks_u32 ks_sample_index, ks_u32 ks_length) {
    ks_u32 ks_offset = 0;
    KS_NO_UNROLL
    for (ks_u32 ks_pool = ks_sample_index != 0; ks_pool < 2 && !ks_offset; ks_pool++)
        ks_offset = ks_allocate(ks_channel, KS_FIRST_SAMPLES_CURSOR + ks_pool, KS_FIRST_SAMPLES_OFFSET + 2 * ks_pool, 0,
                                ks_length);
    return ks_offset;
}

KS_HOT int ks_is_32_bit_code(ks_i64 ks_code) {
    return ks_code >= -(ks_i64)0x80000000u && ks_code <= (ks_i64)0xffffffffu;
}

/* Finds or inserts the nonzero `ks_key` in a hash table whose `ks_size` is a power of two, and returns its index.
 * Returns `ks_size` + 1 if the table is full. */
KS_HOT ks_u32 ks_find_key_index(KS_WORDS ks_keys, ks_u32 ks_size, ks_u32 ks_hash, ks_u32 ks_key) {
    KS_NO_UNROLL
    for (ks_u32 ks_probe = 0; ks_probe < ks_size; ks_probe++) {
        ks_u32 ks_index = (ks_hash + ks_probe) & (ks_size - 1);
        KS_WORDS ks_entry = ks_keys + ks_index;
        ks_u32 ks_stored_key = ks_load(ks_entry);
        if (ks_stored_key == 0) ks_stored_key = ks_atomic_cas(ks_entry, 0u, ks_key);
        if (ks_stored_key == 0 || ks_stored_key == ks_key) return ks_index;
    }
    return ks_size + 1;
}

/* Returns which of a site's counters counts `ks_code`: its index in the launch's code table, or
 * KS_CODE_OTHER_COUNTER. */
KS_HOT ks_u32 ks_find_code_index(KS_WORDS ks_codes, ks_i64 ks_code) {
    ks_u32 ks_key = (ks_u32)ks_code ^ KS_CODE_SALT;
    if (!ks_is_32_bit_code(ks_code)) return KS_CODE_OTHER_COUNTER;
    if (ks_key == 0) return KS_CODE_SALT_COUNTER;
    return ks_find_key_index(ks_codes, KS_MAX_CODES, (ks_u32)ks_code, ks_key);
}

KS_HOT ks_u32 ks_is_warning_code(KS_WORDS ks_channel, ks_i64 ks_code) {
    ks_u32 ks_warning_index, ks_is_found = 0;
    KS_NO_UNROLL
    for (ks_warning_index = 0; ks_warning_index < ks_load_verified(ks_channel, KS_WARNING_COUNT); ks_warning_index++)
        ks_is_found |=
            ks_channel[ks_load_verified(ks_channel, KS_WARNINGS_OFFSET) + ks_warning_index] == (ks_u32)ks_code;
    return ks_is_found && ks_is_32_bit_code(ks_code);
}

KS_HOT KS_WORDS ks_get_home_shard(KS_WORDS ks_channel, ks_u32 ks_group, ks_u32 ks_mask) {
    return ks_channel + (KS_SHARD_STATES + (ks_group & ks_mask) * KS_LINE_WORDS);
}

/* Allocates a trace record. Returns its offset, or 0. A work group fills its home shard and then the next, so nothing
 * is dropped while any shard has space. `ks_probe_distance` is the distance from the home shard: of the first shard to
 * try on entry, and of the allocation on return. */
KS_HOT ks_u32 ks_allocate_trace(KS_WORDS ks_channel, ks_u32 ks_group, ks_u32 ks_length, ks_u32 *ks_probe_distance) {
    ks_u32 ks_mask = ks_load_verified(ks_channel, KS_SHARD_MASK);
    while (*ks_probe_distance <= ks_mask) {
        ks_u32 ks_shard = (ks_group + *ks_probe_distance) & ks_mask;
        ks_u32 ks_offset =
            ks_allocate(ks_channel, KS_SHARD_STATES + ks_shard * KS_LINE_WORDS, KS_TRACES_OFFSET, ks_shard, ks_length);
        if (ks_offset) return ks_offset;
        ks_u32 ks_hinted_distance =
            ks_atomic_max(ks_get_home_shard(ks_channel, ks_group, ks_mask) + KS_SHARD_HINT, ++*ks_probe_distance);
        if (ks_hinted_distance > *ks_probe_distance) *ks_probe_distance = ks_hinted_distance;
    }
    return 0;
}

/* Allocates a trace record for which no shard has space, if its site is within its quota. Returns its offset, or 0.
 * `ks_requested_words` is in the site's entry of the overflow table. */
KS_HOT ks_u32 ks_allocate_overflow(KS_WORDS ks_channel, KS_WORDS ks_requested_words, ks_u32 ks_length) {
    /* All work groups share this word, so a site that is over its quota only reads it. */
    if (ks_load(ks_requested_words) >= KS_OVERFLOW_QUOTA_WORDS ||
        ks_atomic_add(ks_requested_words, ks_length) >= KS_OVERFLOW_QUOTA_WORDS)
        return 0;
    return ks_allocate(ks_channel, KS_OVERFLOW_POOL_CURSOR, KS_OVERFLOW_POOL_OFFSET, 0, ks_length);
}

/* The offset, in an overflow table of `ks_size` entries, of a work group's count of the records that a site dropped. */
KS_HOT ks_u32 ks_get_drop_counter(ks_u32 ks_size, ks_u32 ks_index, ks_u32 ks_group) {
    return 2 * (ks_size * (1 + ks_group % KS_COUNTER_SHARDS) + ks_index);
}

KS_HOT int ks_is_item_selected(KS_WORDS ks_channel, ks_u64 ks_item) {
    ks_u32 ks_low = 0, ks_high = ks_channel ? ks_load_verified(ks_channel, KS_RANGE_COUNT) : 0;
    while (ks_low < ks_high) {
        ks_u32 ks_middle = (ks_low + ks_high) / 2;
        KS_WORDS ks_range = ks_channel + (ks_load_verified(ks_channel, KS_RANGES_OFFSET) + 4 * ks_middle);
        if (ks_item < (ks_range[0] | (ks_u64)ks_range[1] << 32))
            ks_high = ks_middle;
        else if (ks_item > (ks_range[2] | (ks_u64)ks_range[3] << 32))
            ks_low = ks_middle + 1;
        else
            return 1;
    }
    return 0;
}
