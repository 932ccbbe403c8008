/* How a GPU thread writes a trace record: from registers, in vectors of 16 bytes, with no fence.
 *
 * A record's length is a constant once its values are packed, so every loop over its words unrolls. */

template <class ks_packed> struct ks_trace {
    ks_packed payload;
    ks_u32 head, slot_bits;
    ks_u64 item;
};

/* The trailer of a narrow record is all zeros, so it serves as padding. */
template <class ks_packed> KS_HOT ks_u32 ks_get_record_word(const ks_trace<ks_packed> &ks_trace, ks_u32 ks_index) {
    const ks_u32 ks_trailer = ks_get_record_length(ks_trace.payload.shape);
    if (ks_index == 0) return ks_trace.head;
    if (ks_index == 1) return ks_trace.slot_bits | ks_trace.payload.words[0];
    if (ks_index == 2) return (ks_u32)ks_trace.item;
    if (ks_index == 3) return (ks_u32)ks_get_x();
    if (ks_index < ks_trailer)
        return ks_trace.payload.words[(ks_index + 1 - KS_RECORD_HEADER_WORDS) % ks_packed::capacity];
    if (ks_index == ks_trailer) return (ks_u32)(ks_trace.item >> 32);
    if (ks_index == ks_trailer + 1) return (ks_u32)(ks_get_x() >> 32);
    if (ks_index == ks_trailer + 2) return ks_get_y();
    return ks_index == ks_trailer + 3 ? ks_get_z() : 0;
}

KS_HOT ks_u32 ks_count_vectors(ks_u32 ks_shape, int ks_is_wide) {
    return (ks_get_record_length(ks_shape) + 3) / 4 + ks_is_wide;
}

/* One thread stores its record. As for an error, the head is stored first and is marked as done last. */
template <class ks_packed>
KS_HOT void ks_store_trace(ks_u32 *ks_address, const ks_trace<ks_packed> &ks_trace, int ks_is_wide) {
    KS_UNROLL
    for (ks_u32 ks_index = 0; ks_index < ks_packed::max_record_words; ks_index += 4) {
        if (ks_index / 4 > ks_count_vectors(ks_trace.payload.shape, 0)) continue;
        if (ks_index / 4 == ks_count_vectors(ks_trace.payload.shape, 0) && !ks_is_wide) continue;
        const ks_u32 ks_words[4] = {ks_get_record_word(ks_trace, ks_index), ks_get_record_word(ks_trace, ks_index + 1),
                                    ks_get_record_word(ks_trace, ks_index + 2),
                                    ks_get_record_word(ks_trace, ks_index + 3)};
        ks_store_vector(ks_address + ks_index, ks_words);
    }
    ks_store(ks_address, ks_trace.head | KS_HEAD_DONE);
}

/* Word `ks_column` of vector `ks_vector`. It selects among constant indices, so that the record stays in registers. */
template <int ks_is_wide, class ks_packed>
KS_HOT ks_u32 ks_select_record_word(const ks_trace<ks_packed> &ks_trace, ks_u32 ks_vector, ks_u32 ks_column) {
    const ks_u32 ks_length = ks_get_record_length(ks_trace.payload.shape) + ks_is_wide * KS_RECORD_TRAILER_WORDS;
    ks_u32 ks_word = 0;
    KS_UNROLL
    for (ks_u32 ks_row = 0; ks_row < ks_packed::max_record_words / 4; ks_row++)
        if (ks_row == ks_vector && 4 * ks_row + ks_column < ks_length)
            ks_word = ks_get_record_word(ks_trace, 4 * ks_row + ks_column);
    return ks_word;
}

/* A full warp stores its records, transposed so that adjacent lanes store adjacent vectors. Each store instruction
 * writes whole records, so a fault leaves none torn. */
template <int ks_is_wide, class ks_packed>
KS_HOT void ks_store_warp_traces(ks_u32 *ks_address, ks_trace<ks_packed> ks_trace) {
    const ks_u32 ks_vector_count = ks_count_vectors(ks_trace.payload.shape, ks_is_wide);
    const ks_u32 ks_records_per_store = KS_WARP_SIZE / ks_vector_count;
    ks_trace.head |= KS_HEAD_DONE;
    ks_address += 4 * ks_get_lane();
    KS_NO_UNROLL
    for (ks_u32 ks_owner = ks_get_lane() / ks_vector_count, ks_first = 0; ks_first < KS_WARP_SIZE;
         ks_first += ks_records_per_store) {
        const ks_u32 ks_lane_vector = ks_get_lane() % ks_vector_count;
        ks_u32 ks_words[4] = {};
        KS_NO_UNROLL
        for (ks_u32 ks_vector = 0; ks_vector < ks_vector_count; ks_vector++) {
            KS_UNROLL
            for (ks_u32 ks_column = 0; ks_column < 4; ks_column++) {
                ks_u32 ks_word = ks_select_record_word<ks_is_wide>(ks_trace, ks_vector, ks_column);
                ks_word = ks_shuffle(~(ks_lane_mask)0, ks_word, (ks_first + ks_owner) % KS_WARP_SIZE);
                if (ks_vector == ks_lane_vector) ks_words[ks_column] = ks_word;
            }
        }
        if (ks_owner < ks_records_per_store && ks_first + ks_owner < KS_WARP_SIZE)
            ks_store_vector(ks_address, ks_words);
        ks_address += 4 * ks_records_per_store * ks_vector_count;
    }
}

/* Whether to reserve space for the wide format. Apart from `ks_item`, the inputs are constant within a launch. */
KS_HOT int ks_may_be_wide(ks_u64 ks_item) {
    return (ks_item | (ks_u64)gridDim.x * blockDim.x) >> 32 || (gridDim.y | gridDim.z | blockDim.y | blockDim.z) > 1;
}

/* The address is null for a record that is dropped. */
struct ks_reservation {
    ks_u32 *address, distance;
};

/* One atomic reserves the records of all lanes that have the same site and need the same length. `ks_request` has the
 * site, and above it the length in vectors, so that both take one register. */
KS_COLD ks_reservation ks_reserve_warp_traces(ks_u32 *ks_channel, ks_u32 ks_request) {
    ks_channel = ks_as_global(ks_channel);
    const ks_u32 ks_vector_count = ks_request / KS_REGISTRY_SITES;
    const ks_u32 ks_site = ks_request % KS_REGISTRY_SITES;
    const ks_lane_mask ks_peers = ks_get_peers((ks_u64)ks_channel + ks_request);
    ks_u32 ks_offset = 0, ks_distance = 0;
    if (ks_is_leader(ks_peers)) {
        ks_u32 ks_length = 4 * ks_vector_count * ks_count_lanes(ks_peers);
        ks_offset = ks_reserve_traces(ks_channel, ks_thread(), ks_site, ks_length, &ks_distance);
        if (!ks_offset)
            ks_add_mirrored(ks_channel, ks_get_site_drop_counter(ks_thread(), ks_site), ks_count_lanes(ks_peers));
    }
    ks_offset = ks_broadcast(ks_peers, ks_offset);
    if (!ks_offset) return {};

    ks_offset += 4 * ks_vector_count * ks_get_rank(ks_peers);
    return {KS_RECORDS(ks_channel) + ks_offset, ks_broadcast(ks_peers, ks_distance)};
}

/* `ks_lookup` has the record's probe distance in the bits between its site and its slot. */
template <class ks_item_type, class... ks_type>
KS_COLD void ks_write_trace(ks_u32 *ks_address, ks_u32 ks_lookup, ks_item_type ks_item, ks_type... ks_value) {
    ks_trace<ks_payload<ks_type...>> ks_trace = {ks_pack_values(KS_KIND_TRACE, ks_value...), 0,
                                                 ks_lookup >> KS_SLOT_SHIFT << KS_SLOT_SHIFT, (ks_u64)ks_item};
    ks_trace.head = ks_make_head(ks_trace.payload.shape, ks_lookup);
    ks_trace.head |= ks_lookup / KS_MAX_SITES % KS_MAX_SHARDS << KS_HEAD_PROBE_DISTANCE_SHIFT;
    const int ks_is_wide = ks_may_be_wide(ks_trace.item);
    if (ks_is_wide) ks_trace.head = ks_widen_head(ks_trace.head, ks_trace.item, ks_get_x(), ks_get_y(), ks_get_z());

    /* It is the same for all lanes only if their records are adjacent and of one length. */
    ks_u32 *ks_warp_address = ks_address - 4 * ks_count_vectors(ks_trace.payload.shape, ks_is_wide) * ks_get_lane();
    if (ks_count_lanes(ks_get_peers((ks_u64)ks_warp_address + ks_is_wide)) < KS_WARP_SIZE)
        ks_store_trace(ks_address, ks_trace, ks_is_wide);
    else if (ks_is_wide)
        ks_store_warp_traces<1>(ks_warp_address, ks_trace);
    else
        ks_store_warp_traces<0>(ks_warp_address, ks_trace);
}

template <class ks_item_type>
KS_COLD ks_u32 ks_look_up_cached_stage(ks_u32 *ks_channel, ks_u64 ks_site_key, ks_item_type ks_item) {
    ks_u64 ks_tag = ks_get_cache_tag(ks_site_key, ks_get_epoch_key(ks_thread()));
    return ks_look_up_stage(ks_as_global(ks_channel), ks_tag, (ks_u64)ks_item);
}

/* The slow path, for a stage's first hits in a launch. */
KS_COLD ks_u32 ks_look_up_uncached_stage(ks_u32 *ks_channel, ks_u64 ks_site_key, const char *ks_text,
                                         const char *ks_function, ks_u32 ks_shape) {
    volatile ks_search ks_search;
    ks_keep_in_memory(&ks_search);
    ks_search.channel = ks_channel;
    ks_search.key = ks_site_key;
    ks_search.text = ks_text;
    ks_search.function = ks_function;
    ks_search.shape = ks_shape;
    ks_search.cache_tag = ks_get_cache_tag(ks_search.key, ks_get_epoch_key(ks_thread()));
    ks_lane_mask ks_peers = ks_get_peers(ks_search.cache_tag ^ (ks_u64)ks_search.channel);
    return ks_broadcast(ks_peers, ks_is_leader(ks_peers) ? ks_register_stage(&ks_search, ks_thread()) : 0);
}

/* Returns whether the stage and the item are selected. `ks_module_root` must not be null. As for an error, the kernel
 * calls each step directly. */
template <ks_u32 ks_kind, class ks_item_type, class... ks_type>
KS_HOT int ks_report_stage(ks_u64 ks_site_key, const char *ks_text, const char *ks_function, ks_item_type ks_item,
                           ks_type... ks_value) {
    const ks_u32 ks_shape = ks_pack_values(ks_kind, ks_value...).shape;
    ks_u32 *ks_channel = ks_get_root(ks_thread())->channel;
    if (!ks_channel) return 0;
    ks_u32 ks_lookup = ks_look_up_cached_stage(ks_channel, ks_site_key, ks_item);
    if (!ks_lookup) ks_lookup = ks_look_up_uncached_stage(ks_channel, ks_site_key, ks_text, ks_function, ks_shape);
    if (!(ks_lookup & KS_LOOKUP_SELECTED)) return 0;

    if constexpr (ks_kind == KS_KIND_TRACE) {
        ks_u32 ks_vector_count = ks_count_vectors(ks_shape, ks_may_be_wide((ks_u64)ks_item));
        ks_reservation ks_reserved =
            ks_reserve_warp_traces(ks_channel, ks_vector_count * KS_REGISTRY_SITES | ks_lookup % KS_REGISTRY_SITES);
        ks_lookup = (ks_lookup & ~(KS_LOOKUP_VALID | KS_LOOKUP_SELECTED)) | ks_reserved.distance * KS_MAX_SITES;
        if (ks_reserved.address) ks_write_trace(ks_reserved.address, ks_lookup, ks_item, ks_value...);
    }
    return 1;
}
