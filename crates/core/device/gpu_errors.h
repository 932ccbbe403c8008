/* How a GPU thread reports an error.
 *
 * The kernel calls each function directly, and none calls another: ptxas adds a callee's registers to its caller's. */

/* Below this count, every addition to a shard is mirrored to host memory. Above it, one for each 1/16 of growth. */
#define KS_EXACT_MIRROR_LIMIT 1024u

KS_HOT int ks_is_mirror_due(ks_u32 ks_previous_count, ks_u32 ks_amount) {
    return (ks_previous_count ^ (ks_previous_count + ks_amount)) > ks_previous_count / 16;
}

/* Adds to the 64-bit count at `ks_offset`. As it grows, it is mirrored to host memory, which survives a fault. */
KS_HOT void ks_add_mirrored(ks_u32 *ks_channel, ks_u32 ks_offset, ks_u32 ks_amount) {
    ks_u64 ks_previous_count = atomicAdd((ks_u64 *)(ks_as_global(ks_channel) + ks_offset), (ks_u64)ks_amount);
    if (ks_is_mirror_due((ks_u32)ks_previous_count, ks_amount))
        ks_store64(ks_get_host_word(ks_channel, ks_offset), ks_previous_count + ks_amount);
}

/* Distinguishes the codes of a KS_RAISE_CODE site in the cache. */
KS_HOT ks_u64 ks_mix_code(ks_u64 ks_site_key, ks_u64 ks_code) { return ks_site_key ^ ks_code * 0x9e3779b97f4a7c15ull; }

/* The host's copy is for after a fault, when it is a lower bound. */
KS_HOT void ks_raise_mirrored(ks_u32 *ks_channel, ks_u32 ks_offset, ks_u64 ks_value) {
    if (ks_raise_maximum(ks_as_global(ks_channel) + ks_offset, ks_value))
        ks_store64(ks_get_host_word(ks_channel, ks_offset + KS_MAXIMUM_OFFSET), ks_value);
}

/* The hot path for frequent errors: one cached lookup and one atomic for each warp. An error is cached once it needs no
 * more samples. Returns 0, without counting, if it is not cached. Only KS_RAISE_MAX passes a `ks_maximum`. */
template <class... ks_type> KS_COLD int ks_count_cached_error(ks_u64 ks_site_key, ks_type... ks_maximum) {
    if (!ks_module_root) return 1;
    ks_u32 *ks_channel = ks_get_root(ks_thread())->channel;
    if (!ks_channel) return 1;
    ks_u32 ks_lookup = ks_read_cache(ks_channel, ks_get_cache_tag(ks_site_key, ks_get_epoch_key(ks_thread())));
    if (!ks_lookup) return 0;

    ks_u32 ks_offset = ks_get_counter_shard(ks_thread(), ks_lookup, sizeof...(ks_type));
    ks_lane_mask ks_peers = ks_get_peers((ks_u64)(ks_channel + ks_offset));
    if (ks_is_leader(ks_peers)) ks_add_mirrored(ks_channel, ks_offset, ks_count_lanes(ks_peers));
    (ks_raise_mirrored(ks_channel, ks_offset, ks_maximum), ...);
    return 1;
}

/* The state of an error that is not cached. */
struct ks_error {
    struct ks_search search;
    ks_lane_mask peers;
    ks_u32 lookup, previous_count, offset;
};

/* Mirrors the shard at `index`. Stores of several warps can arrive in any order, so a small count is stored until it
 * no longer changes. */
KS_HOT void ks_mirror_shard(KS_SEARCH ks_search) {
    ks_search->key = 0;
    KS_NO_UNROLL
    for (;;) {
        ks_u64 ks_count = *(volatile ks_u64 *)ks_get_word(ks_search, ks_search->index);
        if (ks_count == ks_search->key) return;
        ks_search->key = ks_count;
        ks_store64(ks_get_host_word(ks_search->channel, ks_search->index), ks_search->key);
        if (ks_search->key >= KS_EXACT_MIRROR_LIMIT) return;
        KS_FENCE();
    }
}

/* The leader registers the error, and counts it for all its peers. */
KS_HOT void ks_count_for_peers(volatile ks_error *ks_error, int ks_has_code, int ks_has_maximum) {
    KS_SEARCH ks_search = &ks_error->search;
    ks_error->lookup = ks_register_error(ks_search, ks_thread(), ks_has_code);
    if (!ks_error->lookup) return;

    ks_search->index = ks_get_counter_shard(ks_thread(), ks_error->lookup, ks_has_maximum);
    ks_search->end = ks_count_lanes(ks_error->peers);
    ks_error->previous_count =
        (ks_u32)atomicAdd((ks_u64 *)ks_get_word(ks_search, ks_search->index), (ks_u64)ks_search->end);
    if (ks_error->previous_count < KS_EXACT_MIRROR_LIMIT || ks_is_mirror_due(ks_error->previous_count, ks_search->end))
        ks_mirror_shard(ks_search);
    if (ks_error->previous_count >= KS_EXACT_MIRROR_LIMIT &&
        ks_error->previous_count >= *ks_get_word(ks_search, KS_SAMPLE_LIMIT))
        ks_write_cache(ks_search, ks_error->lookup);
}

/* Completes `ks_record`, which has its values, and stores it if a sample is due. The head is stored first and is marked
 * as done last, so a record that a fault truncates is detected. */
KS_HOT void ks_store_sample(volatile ks_error *ks_error, volatile ks_u32 *ks_record, int ks_has_code) {
    KS_SEARCH ks_search = &ks_error->search;
    ks_u64 ks_code = ks_has_code ? ks_search->code : 0;
    ks_record[0] =
        ks_widen_head(ks_make_head(ks_search->shape, ks_error->lookup), ks_code, ks_get_x(), ks_get_y(), ks_get_z());
    ks_record[2] = (ks_u32)ks_code;
    ks_record[3] = (ks_u32)ks_get_x();
    if (ks_record[0] & KS_HEAD_WIDE)
        ks_put_trailer(ks_record, ks_record[0], ks_code, ks_get_x(), ks_get_y(), ks_get_z());
    KS_NO_UNROLL
    for (ks_search->end = ks_get_record_length(ks_record[0]); ks_search->end % 4; ks_search->end = ks_search->end + 1)
        ks_record[ks_search->end] = 0;
    ks_error->offset = ks_reserve_sample(ks_search, ks_error->lookup, ks_error->previous_count);
    if (!ks_error->offset) return;

    ks_search->address = KS_RECORDS(ks_get_word(ks_search, 0)) + ks_error->offset;
    KS_NO_UNROLL
    for (ks_search->position = 0; ks_search->position < ks_search->end; ks_search->position = ks_search->position + 4) {
        volatile ks_u32 *ks_source = ks_record + ks_search->position;
        const ks_u32 ks_words[4] = {ks_source[0], ks_source[1], ks_source[2], ks_source[3]};
        ks_store_vector(ks_search->address, ks_words);
        ks_search->address = ks_search->address + 4;
    }

    int ks_is_first = ks_is_first_sample(ks_get_word(ks_search, 0), ks_error->offset);
    if (ks_is_first) KS_FENCE();
    ks_store(ks_as_global(ks_search->address) - ks_search->end, ks_record[0] | KS_HEAD_DONE);
    if (!ks_is_first) return;
    KS_FENCE();
    ks_store(ks_get_host_word(ks_search->channel, KS_METADATA_CHANGE), ks_error->offset);
}

/* The slow path, for an error's first hits in a launch. As printf does, it moves the values out of registers. */
template <ks_u32 ks_kind, class... ks_type>
KS_COLD void ks_report_uncached_error(ks_u64 ks_site_key, const char *ks_text, const char *ks_function, ks_u64 ks_code,
                                      ks_type... ks_value) {
    constexpr int ks_has_code = ks_kind == KS_KIND_RAISE_CODE, ks_has_maximum = ks_kind == KS_KIND_RAISE_MAX;
    const auto ks_packed = ks_pack_values(ks_kind, ks_value...);
    volatile ks_error ks_error;
    volatile ks_u32 ks_record[ks_packed.max_record_words];
    KS_SEARCH ks_search = &ks_error.search;
    ks_keep_in_memory(&ks_error);
    ks_search->key = ks_site_key;
    ks_search->text = ks_text;
    ks_search->function = ks_function;
    if (ks_has_code || ks_has_maximum) ks_search->code = ks_code;
    ks_record[1] = ks_packed.words[0];
    KS_UNROLL
    for (ks_u32 ks_index = 1; ks_index != ks_packed.capacity; ks_index++)
        if (KS_RECORD_HEADER_WORDS - 1 + ks_index < ks_get_record_length(ks_packed.shape))
            ks_record[KS_RECORD_HEADER_WORDS - 1 + ks_index] = ks_packed.words[ks_index];
    ks_search->shape = ks_packed.shape;
    /* This branch also keeps ptxas from starting the loads below while the arguments hold their registers. */
    if (!ks_module_root) return;
    ks_search->channel = ks_get_root(ks_thread())->channel;
    if (!ks_search->channel) return;

    ks_search->epoch_key = ks_get_epoch_key(ks_thread());
    ks_search->cache_tag =
        ks_get_cache_tag(ks_mix_code(ks_search->key, ks_has_code ? ks_search->code : 0), ks_search->epoch_key);
    ks_error.peers = ks_get_peers(ks_search->cache_tag ^ (ks_u64)ks_search->channel);
    ks_error.lookup = 0;
    ks_error.previous_count = 0;
    if (ks_is_leader(ks_error.peers)) ks_count_for_peers(&ks_error, ks_has_code, ks_has_maximum);
    ks_error.lookup = ks_broadcast(ks_error.peers, ks_error.lookup);
    ks_error.previous_count = ks_broadcast(ks_error.peers, ks_error.previous_count) + ks_get_rank(ks_error.peers);
    if (ks_has_maximum && ks_error.lookup)
        ks_raise_mirrored(ks_search->channel, ks_get_counter_shard(ks_thread(), ks_error.lookup, 1), ks_search->code);
    if (ks_error.lookup && ks_error.previous_count < *ks_get_word(ks_search, KS_SAMPLE_LIMIT))
        ks_store_sample(&ks_error, ks_record, ks_has_code);
}

/* For KS_RAISE_MAX, `ks_code` is the value. */
template <ks_u32 ks_kind, class... ks_type>
KS_HOT void ks_report_error(ks_u64 ks_site_key, const char *ks_text, const char *ks_function, ks_u64 ks_code,
                            ks_type... ks_value) {
    int ks_is_counted;
    if constexpr (ks_kind == KS_KIND_RAISE_MAX)
        ks_is_counted = ks_count_cached_error(ks_site_key, ks_code);
    else
        ks_is_counted = ks_count_cached_error(ks_mix_code(ks_site_key, ks_code));
    if (!ks_is_counted) ks_report_uncached_error<ks_kind>(ks_site_key, ks_text, ks_function, ks_code, ks_value...);
}

/* Returns the value of KS_HAS_ERROR. `ks_module_root` must not be null. */
KS_COLD int ks_has_earlier_error() {
    int ks_latched_value = ks_read_latch(ks_thread());
    if (ks_latched_value >= 0) return ks_latched_value;

    volatile ks_search ks_search;
    ks_keep_in_memory(&ks_search);
    ks_search.epoch_key = ks_get_epoch_key(ks_thread());
    ks_lane_mask ks_peers = ks_get_peers(0);
    return (int)ks_broadcast(ks_peers, ks_is_leader(ks_peers) && ks_latch_failure(&ks_search, ks_thread()));
}
