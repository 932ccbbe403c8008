// How an invocation writes to a channel: the WGSL port of channel.h. Records are read only after their dispatch has
// completed, so they are not marked as done.

struct KsLaunch {
    // The slot, packed with the stripe mask and the stage hints. `offset` and `stride` locate the counters.
    slot: u32,
    offset: u32,
    // Never 0. In a shader that uses KS_HAS_ERROR, it is unique to the dispatch.
    id: u32,
    stride: u32,
    // A copy of the channel's first words, which is faster to read from a uniform buffer.
    settings: array<vec4<u32>, 4>,
}

@group(KS_GROUP) @binding(0) var<storage, read_write> ks_channel: array<atomic<u32>>;
// The id of the first dispatch to fail since the host last cleared, or 0.
@group(KS_GROUP) @binding(1) var<storage, read_write> ks_failed: atomic<u32>;
@group(KS_GROUP) @binding(2) var<uniform> ks_launch: KsLaunch;
var<private> ks_id: vec3<u32>;

fn ks_initialize_invocation(id: vec3<u32>) {
    // Keeps the bind group in an automatic layout, whichever instrumentation macros the entry point reaches.
    _ = &ks_channel;
    _ = &ks_failed;
    _ = &ks_launch;
    ks_id = id;
}

fn ks_get_setting(offset: u32) -> u32 {
    return ks_launch.settings[offset / 4u][offset % 4u];
}

fn ks_load_word(offset: u32) -> u32 {
    return atomicLoad(&ks_channel[offset]);
}

fn ks_store(offset: u32, word: u32) {
    atomicStore(&ks_channel[offset], word);
}

fn ks_get_group() -> u32 {
    return ks_id.x / 256u + ks_id.y / 8u + ks_id.z;
}

fn ks_sign_extend(value: i32) -> vec2<u32> {
    return vec2(u32(value), u32(value >> 31u));
}

fn ks_increment_counter(offset: u32) -> u32 {
    let previous_count = atomicAdd(&ks_channel[offset], 1u);
    if previous_count == 0xffffffffu {
        atomicAdd(&ks_channel[offset + 1u], 1u);
    }
    return previous_count;
}

// Allocates `length` words from the pool at offset `pool`. Returns their offset, or 0 if it is full.
fn ks_allocate(cursor: u32, pool: u32, capacity: u32, length: u32) -> u32 {
    let offset = atomicAdd(&ks_channel[cursor], length);
    if offset == 0u {
        ks_store(KS_DIRTY, 1u);
    }
    if offset + length <= capacity {
        return pool + offset;
    }
    atomicMin(&ks_channel[cursor], capacity);
    for (var padding_offset = offset; padding_offset < min(capacity, offset + length); padding_offset++) {
        ks_store(pool + padding_offset, 0u);
    }
    return 0u;
}

// As ks_allocate, but it returns a remainder that is too short to the pool, and so needs no loop to zero it. Lavapipe
// would count that loop against its iteration limit at every check, and end the shader's own loops early.
fn ks_allocate_sample(cursor: u32, pool: u32, capacity: u32, length: u32) -> u32 {
    let offset = atomicAdd(&ks_channel[cursor], length);
    if offset + length <= capacity {
        return pool + offset;
    }
    // No allocation can succeed until the one that crossed the capacity has restored its offset.
    atomicMin(&ks_channel[cursor], offset);
    return 0u;
}

fn ks_widen_head(head: u32, key: vec2<u32>) -> u32 {
    return head + select(0u, (KS_RECORD_TRAILER_WORDS << KS_HEAD_LENGTH_SHIFT) + KS_HEAD_WIDE, (key.y | ks_id.y | ks_id.z) != 0u);
}

fn ks_get_record_length(head: u32) -> u32 {
    return (head >> KS_HEAD_LENGTH_SHIFT) & KS_HEAD_LENGTH_MASK;
}

fn ks_begin_record(offset: u32, head: u32, types: u32, key: vec2<u32>) {
    ks_store(offset, head);
    ks_store(offset + 1u, ((ks_launch.slot & KS_ALLOCATION_SLOT_MASK) << KS_SLOT_SHIFT) | types);
    ks_store(offset + 2u, key.x);
    ks_store(offset + 3u, ks_id.x);
    if (head & KS_HEAD_WIDE) != 0u {
        let trailer = offset + ks_get_record_length(head) - KS_RECORD_TRAILER_WORDS;
        ks_store(trailer, key.y);
        ks_store(trailer + 1u, 0u);
        ks_store(trailer + 2u, ks_id.y);
        ks_store(trailer + 3u, ks_id.z);
    }
}

// Returns the offset of a counter in the invocation's stripe.
fn ks_get_counter(counter_index: u32) -> u32 {
    let stripe = ks_get_group() & (ks_launch.slot >> KS_ALLOCATION_STRIPES_SHIFT) & (KS_MAX_STRIPES - 1u);
    return ks_launch.offset + ks_launch.stride * (1u + stripe) + 2u * counter_index;
}

// Counts an error and opens its record. Returns 0 if the error is not sampled.
fn ks_open_error(narrow_head: u32, types: u32, counter_index: u32, is_warning: bool, code: vec2<u32>) -> u32 {
    let previous_count = ks_increment_counter(ks_get_counter(counter_index));
    if previous_count > ks_get_setting(KS_SAMPLE_LIMIT) {
        return 0u;
    }
    if previous_count == 0u {
        ks_store(KS_ERROR_FLAGS + (ks_launch.slot & KS_ALLOCATION_SLOT_MASK), 1u);
        ks_store(KS_DIRTY, 1u);
    }
    // All invocations of one dispatch store the same value here.
    if !is_warning && atomicLoad(&ks_failed) == 0u {
        atomicStore(&ks_failed, ks_launch.id);
    }
    if previous_count == ks_get_setting(KS_SAMPLE_LIMIT) || ks_load_word(ks_launch.offset + counter_index) >= ks_get_setting(KS_SAMPLE_LIMIT) {
        return 0u;
    }
    let sample_index = atomicAdd(&ks_channel[ks_launch.offset + counter_index], 1u);
    if sample_index >= ks_get_setting(KS_SAMPLE_LIMIT) {
        return 0u;
    }
    let head = ks_widen_head(narrow_head, code);
    var offset = 0u;
    if sample_index == 0u {
        offset = ks_allocate_sample(KS_FIRST_SAMPLES_CURSOR, ks_get_setting(KS_FIRST_SAMPLES_OFFSET), ks_get_setting(KS_FIRST_SAMPLES_CAPACITY), ks_get_record_length(head));
    }
    if offset == 0u {
        offset = ks_allocate_sample(KS_SAMPLES_CURSOR, ks_get_setting(KS_SAMPLES_OFFSET), ks_get_setting(KS_SAMPLES_CAPACITY), ks_get_record_length(head));
    }
    if offset != 0u {
        ks_begin_record(offset, head, types, code);
    }
    return offset;
}

// Stores the nonzero `key` in the hash table's entry at `offset` if that is free. Returns the entry's key, or 0 if the
// exchange failed spuriously. Callers bound their attempts, because a fragment helper invocation never succeeds.
fn ks_claim_entry(offset: u32, key: u32) -> u32 {
    var stored_key = ks_load_word(offset);
    if stored_key == 0u {
        let exchange = atomicCompareExchangeWeak(&ks_channel[offset], 0u, key);
        stored_key = select(exchange.old_value, key, exchange.exchanged);
    }
    return stored_key;
}

const KS_MAX_CLAIM_ATTEMPTS = 4u * KS_MAX_CODES;

fn ks_find_code_index(code: vec2<u32>) -> u32 {
    let key = code.x ^ KS_CODE_SALT;
    if code.y != 0u && any(code != ks_sign_extend(i32(code.x))) {
        return KS_CODE_OTHER_COUNTER;
    }
    if key == 0u {
        return KS_CODE_SALT_COUNTER;
    }
    var probe = 0u;
    for (var attempt = 0u; probe < KS_MAX_CODES && attempt < KS_MAX_CLAIM_ATTEMPTS; attempt++) {
        let index = (code.x + probe) % KS_MAX_CODES;
        let stored_key = ks_claim_entry(ks_launch.offset - KS_MAX_CODES + index, key);
        if stored_key == key {
            return index;
        }
        probe += u32(stored_key != 0u);
    }
    return KS_CODE_OTHER_COUNTER;
}

fn ks_open_coded_error(head: u32, types: u32, first_counter_index: u32, code: vec2<u32>) -> u32 {
    let index = ks_find_code_index(code);
    var is_warning = false;
    for (var warning_index = 0u; index != KS_CODE_OTHER_COUNTER && warning_index < ks_get_setting(KS_WARNING_COUNT); warning_index++) {
        is_warning |= ks_load_word(ks_get_setting(KS_WARNINGS_OFFSET) + warning_index) == code.x;
    }
    return ks_open_error(head, types, first_counter_index + index, is_warning, code);
}

fn ks_get_overflow_table_size() -> u32 {
    return ks_get_setting(KS_OVERFLOW_POOL_CAPACITY) / KS_OVERFLOW_POOL_WORDS_PER_ENTRY;
}

// Allocates `length` words from the overflow pool for the site whose table entry is at `index`, or counts a dropped
// record and returns 0. The pool cannot fill, as its capacity per entry exceeds the quota by more than any record.
fn ks_overflow_trace(index: u32, length: u32) -> u32 {
    let table = ks_get_setting(KS_OVERFLOW_TABLE_OFFSET);
    let size = ks_get_overflow_table_size();
    if ks_load_word(table + size + index) < KS_OVERFLOW_QUOTA_WORDS {
        if atomicAdd(&ks_channel[table + size + index], length) < KS_OVERFLOW_QUOTA_WORDS {
            return ks_get_setting(KS_OVERFLOW_POOL_OFFSET) + atomicAdd(&ks_channel[KS_OVERFLOW_POOL_CURSOR], length);
        }
    }
    ks_increment_counter(table + 2u * (size * (1u + ks_get_group() % KS_COUNTER_SHARDS) + index));
    return 0u;
}

fn ks_open_trace(narrow_head: u32, types: u32, item: vec2<u32>) -> u32 {
    let mask = ks_get_setting(KS_SHARD_MASK);
    let capacity = ks_get_setting(KS_SHARD_CAPACITY);
    let home_shard = KS_SHARD_STATES + (ks_get_group() & mask) * KS_LINE_WORDS;
    let head = ks_widen_head(narrow_head, item);
    var probe_distance = 0u;
    var table_probe = 0u;
    var offset = 0u;
    // One loop probes the shards and then the overflow table. Lavapipe ends a shader's loops after 65,535 iterations in
    // total, and counts one even for a loop in a branch that is not taken.
    for (var attempt = 0u; ; attempt++) {
        if probe_distance <= mask {
            let shard = (ks_get_group() + probe_distance) & mask;
            offset = ks_allocate(KS_SHARD_STATES + shard * KS_LINE_WORDS, ks_get_setting(KS_TRACES_OFFSET) + shard * capacity, capacity, ks_get_record_length(head));
            if offset != 0u {
                break;
            }
            probe_distance = max(probe_distance + 1u, atomicMax(&ks_channel[home_shard + KS_SHARD_HINT], probe_distance + 1u));
        }
        if probe_distance > mask {
            let size = ks_get_overflow_table_size();
            if table_probe >= size || attempt >= KS_MAX_CLAIM_ATTEMPTS {
                ks_increment_counter(home_shard + KS_SHARD_DROPPED);
                break;
            }
            let program = (ks_launch.slot >> KS_ALLOCATION_PROGRAM_SHIFT) % KS_MAX_TRACED_PROGRAMS;
            let key = 1u + program * KS_MAX_SITES + head % KS_MAX_SITES;
            let index = (((key * KS_HASH_MULTIPLIER) >> 16u) + table_probe) & (size - 1u);
            let stored_key = ks_claim_entry(ks_get_setting(KS_OVERFLOW_TABLE_OFFSET) + index, key);
            if stored_key == key {
                offset = ks_overflow_trace(index, ks_get_record_length(head));
                probe_distance = KS_OVERFLOW_PROBE_DISTANCE;
                break;
            }
            table_probe += u32(stored_key != 0u);
        }
    }
    if offset != 0u {
        ks_begin_record(offset, head | (probe_distance << KS_HEAD_PROBE_DISTANCE_SHIFT), types, item);
    }
    return offset;
}

fn ks_is_less(left: vec2<u32>, right: vec2<u32>) -> bool {
    return select(left.y < right.y, left.x < right.x, left.y == right.y);
}

// Sites call this first, in a separate `if`, which is a stage's only cost while nothing is traced.
fn ks_can_select_stage(stage: u32) -> bool {
    return ((ks_launch.slot >> (KS_ALLOCATION_HINTS_SHIFT + stage % KS_STAGE_HINTS)) & 1u) != 0u;
}

fn ks_is_stage_and_item_selected(stage: u32, item: vec2<u32>) -> bool {
    if ((ks_load_word(KS_STAGE_BITS + stage / 32u) >> (stage % 32u)) & 1u) == 0u {
        return false;
    }
    if (ks_launch.slot & KS_ALLOCATION_ALL_ITEMS) != 0u {
        return true;
    }
    var low = 0u;
    var high = ks_get_setting(KS_RANGE_COUNT);
    while low < high {
        let middle = (low + high) / 2u;
        let range = ks_get_setting(KS_RANGES_OFFSET) + 4u * middle;
        if ks_is_less(item, vec2(ks_load_word(range), ks_load_word(range + 1u))) {
            high = middle;
        } else if ks_is_less(vec2(ks_load_word(range + 2u), ks_load_word(range + 3u)), item) {
            low = middle + 1u;
        } else {
            return true;
        }
    }
    return false;
}

fn ks_has_error(includes_current_dispatch: bool) -> bool {
    let first_failed_id = atomicLoad(&ks_failed);
    return first_failed_id != 0u && (includes_current_dispatch || first_failed_id != ks_launch.id);
}
