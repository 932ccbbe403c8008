/* Reporting where no source pass has numbered the sites: in CUDA, HIP and on host threads.
 *
 * A site registers itself in the channel when it is first reached, and so does each launch. No thread waits for
 * another: all that find an entry missing write the same words to the same address. The result is cached, so only a
 * site's first hits in a launch search the hash tables.
 *
 * Besides what channel.h requires, a back end defines:
 *   KS_SCRATCH               the qualifier of the slow path's state
 *   KS_FENCE()               makes earlier stores visible to the host before later ones
 *   ks_as_global(pointer)       the pointer, marked as pointing to global memory
 *   ks_load64, ks_load_volatile, ks_store, ks_store64  a load as ks_load, one that bypasses caches, and stores
 *   ks_compare_exchange      a 64-bit compare-and-swap that returns the old value
 *   struct ks_thread         with ks_get_root, ks_get_launch_key and ks_get_group
 *   ks_get_grid_size(axis), ks_get_block_size(axis) */

/* The state of the slow path. On a GPU it is volatile and in local memory, so that each statement needs few registers:
 * a kernel's register count includes paths that it never takes. */
struct ks_search {
    /* Inputs. The shape has the site's kind, the number of its values, and its record's length. */
    ks_u32 *channel;
    const char *text, *function;
    ks_u64 code, epoch_key, cache_tag;
    ks_u32 shape;
    /* The key that is being inserted, which is the site's at first, and the state of that insertion. */
    ks_u64 key, latched;
    ks_u32 index, probes, is_new;
    ks_u32 site, slot, *address, *source;
    /* Positions in a text and in a glob, and where both resume after the glob's last star. */
    ks_u32 position, atom, end, backtrack_position, backtrack_atom;
};
#define KS_SEARCH KS_SCRATCH struct ks_search *

/* A lookup result is 0 if the registry is full. Otherwise it has these flags and an index: a counter's for an error,
 * and a site's for a stage. A traced stage has its launch's slot too, in the bits where a record has it. */
#define KS_LOOKUP_VALID KS_MAX_SITES
#define KS_LOOKUP_SELECTED (2 * KS_MAX_SITES)

KS_HOT ks_u32 ks_get_kind(ks_u32 ks_shape) { return ks_shape % (1 << KS_SHAPE_VALUES_SHIFT); }

KS_HOT KS_WORDS ks_get_word(KS_SEARCH ks_search, ks_u32 ks_offset) {
    return ks_as_global(ks_search->channel) + ks_offset;
}

/* Returns the address of a word in the host's copy of the channel, which survives a device fault. */
KS_HOT KS_WORDS ks_get_host_word(KS_WORDS ks_channel, ks_u32 ks_offset) {
    return ks_as_global(*(ks_u32 **)(ks_as_global(ks_channel) + KS_HOST_ADDRESS)) + ks_offset;
}

KS_HOT ks_u32 ks_hash_key(ks_u64 ks_key) { return (ks_u32)(ks_key ^ ks_key >> 32) * KS_HASH_MULTIPLIER; }

/* Finds or inserts `key` in a hash table of `ks_size` keys, probing from `index`. Returns 0 if other keys occupy the
 * first `ks_probes` entries. */
KS_HOT int ks_insert_key(KS_SEARCH ks_search, ks_u32 ks_table, ks_u32 ks_size, ks_u32 ks_probes) {
    ks_search->is_new = 0;
    ks_search->probes = ks_probes;
    KS_NO_UNROLL
    while (ks_search->probes) {
        ks_u64 *ks_entry = (ks_u64 *)ks_get_word(ks_search, ks_table + 2 * ks_search->index);
        ks_u64 ks_found = ks_load64(ks_entry);
        if (ks_found == 0) {
            ks_found = ks_compare_exchange(ks_entry, 0, ks_search->key);
            if (ks_found == 0) return ks_search->is_new = 1, 1;
        }
        if (ks_found == ks_search->key) return 1;
        ks_search->index = ks_search->index + 1 == ks_size ? 0 : ks_search->index + 1;
        ks_search->probes = ks_search->probes - 1;
    }
    return 0;
}

/* Finds or inserts the site with `key`. Returns 0 if the registry is full. */
KS_HOT int ks_find_site(KS_SEARCH ks_search) {
    ks_search->index = (ks_hash_key(ks_search->key) >> 16) % KS_REGISTRY_SITES;
    int ks_is_found = ks_insert_key(ks_search, KS_SITE_KEYS, KS_REGISTRY_SITES, KS_REGISTRY_SITES);
    if (!ks_is_found) ks_store(ks_get_host_word(ks_search->channel, KS_METADATA_OVERFLOW), 1u);
    if (!ks_is_found || ks_search->is_new) ks_store(ks_get_host_word(ks_search->channel, KS_METADATA_DIRTY), 1u);
    ks_search->site = ks_search->index;
    return ks_is_found;
}

KS_HOT void ks_append_byte(KS_SEARCH ks_search, char ks_byte) {
    volatile char *ks_texts = (char *)ks_get_host_word(ks_search->channel, KS_SITE_TEXTS);
    ks_texts[ks_search->site * 4 * KS_TEXT_WORDS + ks_search->end] = ks_byte;
    ks_search->end = ks_search->end + 1;
}

/* Writes the site's function, a newline and its text for the host, each truncated to its limit, and then its shape. */
KS_HOT void ks_describe_site(KS_SEARCH ks_search) {
    ks_search->end = 0;
    ks_search->position = 0;
    KS_NO_UNROLL
    while (ks_search->end < KS_FUNCTION_BYTES && ks_search->function[ks_search->end])
        ks_append_byte(ks_search, ks_search->function[ks_search->end]);
    ks_append_byte(ks_search, '\n');
    KS_NO_UNROLL
    while (ks_search->end < 4 * KS_TEXT_WORDS && ks_search->text[ks_search->position]) {
        ks_append_byte(ks_search, ks_search->text[ks_search->position]);
        ks_search->position = ks_search->position + 1;
    }

    KS_FENCE();
    ks_store(ks_get_host_word(ks_search->channel, KS_SITE_SHAPES + ks_search->site), ks_search->shape);
    KS_FENCE();
}

KS_HOT ks_u32 ks_get_byte(KS_SEARCH ks_search) { return (unsigned char)ks_search->text[ks_search->position]; }

/* Whether `text`, up to the end of its macro argument, matches the glob between `atom` and `end`. */
KS_HOT int ks_match_glob(KS_SEARCH ks_search) {
    ks_search->position = 0;
    ks_search->backtrack_atom = 0;
    KS_NO_UNROLL
    for (;;) {
        ks_u32 ks_byte = ks_get_byte(ks_search);
        ks_u32 ks_type = ks_search->atom < ks_search->end ? *ks_get_word(ks_search, ks_search->atom) : 0;
        if (ks_byte == ' ') {
            ks_search->position = ks_search->position + 1;
        } else if (ks_type == KS_ATOM_STAR) {
            ks_search->atom = ks_search->atom + KS_ATOM_WORDS;
            ks_search->backtrack_atom = ks_search->atom;
            ks_search->backtrack_position = ks_search->position;
        } else if (ks_byte == 0 || ks_byte == ',' || ks_byte == KS_ARGUMENT_SEPARATOR) {
            return ks_type == 0;
        } else if (ks_type && *ks_get_word(ks_search, ks_search->atom + 1 + ks_byte / 32) >> ks_byte % 32 & 1) {
            ks_search->atom = ks_search->atom + KS_ATOM_WORDS;
            KS_NO_UNROLL
            do ks_search->position = ks_search->position + 1;
            while (ks_type == KS_ATOM_CHARACTER && ks_get_byte(ks_search) >> 6 == 2);
        } else if (ks_search->backtrack_atom) {
            ks_search->atom = ks_search->backtrack_atom;
            ks_search->backtrack_position = ks_search->backtrack_position + 1;
            ks_search->position = ks_search->backtrack_position;
        } else {
            return 0;
        }
    }
}

/* Whether a glob of the list at `ks_list` matches the site's name. It leaves `text` at that name, which follows the
 * file and the line. */
KS_HOT int ks_match_list(KS_SEARCH ks_search, ks_u32 ks_list) {
    KS_NO_UNROLL
    for (ks_u32 ks_lines = 2; ks_lines && *ks_search->text; ks_search->text = ks_search->text + 1)
        ks_lines -= *ks_search->text == '\n';

    ks_search->end = *ks_get_word(ks_search, ks_list);
    KS_NO_UNROLL
    while (*ks_get_word(ks_search, ks_search->end)) {
        ks_search->atom = ks_search->end + 1;
        ks_search->end = ks_search->atom + *ks_get_word(ks_search, ks_search->end);
        if (ks_match_glob(ks_search)) return 1;
    }
    return 0;
}

/* Whether the site's name is in the list at `ks_list`. The first threads to call this write the site's description. */
KS_HOT int ks_is_listed(KS_SEARCH ks_search, ks_u32 ks_list) {
    ks_u32 ks_state = ks_load_volatile(ks_get_word(ks_search, KS_SITE_STATES + ks_search->site));
    if (ks_state == 0) {
        ks_describe_site(ks_search);
        ks_state = ks_match_list(ks_search, ks_list) ? KS_SITE_LISTED : KS_SITE_UNLISTED;
        ks_store(ks_get_word(ks_search, KS_SITE_STATES + ks_search->site), ks_state);
    }
    return ks_state == KS_SITE_LISTED;
}

KS_HOT void ks_append_word(KS_SEARCH ks_search, ks_u32 ks_word) {
    ks_store(ks_as_global(ks_search->address), ks_word);
    ks_search->address = ks_search->address + 1;
}

KS_HOT void ks_append_shape(KS_SEARCH ks_search) {
    KS_NO_UNROLL
    for (ks_search->position = 0; ks_search->position < 3; ks_search->position = ks_search->position + 1)
        ks_append_word(ks_search, ks_get_grid_size(ks_search->position));
    KS_NO_UNROLL
    for (ks_search->position = 0; ks_search->position < 3; ks_search->position = ks_search->position + 1)
        ks_append_word(ks_search, ks_get_block_size(ks_search->position));
}

#if defined(KS_CUDA_)
/* A graph's nodes keep their grid ids, so the epoch tells its replays apart. */
KS_HOT ks_u64 ks_get_slot_key(struct ks_thread ks_thread) {
    ks_u32 ks_epoch = ks_load(&ks_get_root(ks_thread)->epoch);
    return ks_get_launch_key(ks_thread) + (ks_epoch >= KS_REPLAY_EPOCH ? (ks_u64)ks_epoch << 40 : 0);
}

/* Copies how far each stream has got, from which the stand-in driver identifies this launch. The key comes last. */
KS_HOT void ks_copy_markers(KS_SEARCH ks_search, struct ks_thread ks_thread) {
    ks_search->source = ks_get_root(ks_thread)->markers;
    if (!ks_search->source) return;
    ks_search->address = ks_get_root(ks_thread)->snapshots;
    ks_search->address = ks_search->address + (ks_search->slot * KS_SNAPSHOT_WORDS + KS_SNAPSHOT_SHAPE);
    ks_append_shape(ks_search);
    ks_search->probes = ks_load_volatile(ks_as_global(ks_search->source));
    ks_append_word(ks_search, ks_search->probes);
    KS_NO_UNROLL
    for (; ks_search->probes > 1; ks_search->probes = ks_search->probes - 1) {
        ks_search->source = ks_search->source + 1;
        ks_append_word(ks_search, ks_load_volatile(ks_as_global(ks_search->source)));
    }

    KS_FENCE();
    ks_search->source = ks_get_root(ks_thread)->snapshots;
    ks_search->address = ks_search->source + ks_search->slot * KS_SNAPSHOT_WORDS;
    ks_store64(ks_as_global(ks_search->address), ks_search->key);
    KS_FENCE();
    ks_store(ks_as_global(ks_search->source), 1u);
}
#else
#define ks_get_slot_key ks_get_launch_key
#define ks_copy_markers(search, thread) (void)0
#endif

/* Finds the launch's slot. Slot 0 is shared by the launches that find the hash table full. */
KS_HOT void ks_find_slot(KS_SEARCH ks_search, struct ks_thread ks_thread) {
    ks_search->key = ks_get_slot_key(ks_thread);
    ks_search->index = (ks_u32)(ks_search->key ^ ks_search->key >> 32) % (KS_MAX_LAUNCHES - 1);
    int ks_is_full = ks_load(ks_get_word(ks_search, KS_LAUNCH_COUNT)) >= KS_MAX_LAUNCHES - 1;
    int ks_is_found =
        ks_insert_key(ks_search, KS_LAUNCH_KEYS, KS_MAX_LAUNCHES - 1, ks_is_full ? KS_MAX_PROBES : KS_MAX_LAUNCHES - 1);
    ks_search->slot = ks_is_found ? ks_search->index + 1 : 0;
    if (!ks_search->is_new) return;

    ks_store(ks_get_host_word(ks_search->channel, KS_METADATA_DIRTY), 1u);
    ks_search->end = KS_LAUNCH_DESCRIPTORS + ks_search->slot * KS_DESCRIPTOR_WORDS;
    ks_search->address = ks_get_host_word(ks_search->channel, ks_search->end);
    ks_append_word(ks_search, (ks_u32)ks_search->key);
    ks_append_word(ks_search, (ks_u32)(ks_search->key >> 32));
    ks_append_shape(ks_search);
    ks_search->position = 1 + ks_atomic_add(ks_get_word(ks_search, KS_LAUNCH_COUNT), 1u);
    KS_FENCE();
    ks_append_word(ks_search, ks_search->position);
    ks_copy_markers(ks_search, ks_thread);
}

/* Sets `index` to the counter of this site and code in this launch. If the hash table is full, that is the site's own
 * counter, in slot 0. */
KS_HOT void ks_find_counter(KS_SEARCH ks_search, int ks_has_code) {
    ks_search->key = 0;
    if (ks_has_code) {
        KS_WORDS ks_codes = ks_get_word(ks_search, KS_CODE_TABLES + ks_search->slot * KS_MAX_CODES);
        if (ks_find_code_index(ks_codes, (ks_i64)ks_search->code) != KS_CODE_OTHER_COUNTER)
            ks_search->key = 1ull << 32 | (ks_u32)ks_search->code;
    }
    ks_u32 ks_slot_and_site = ks_search->slot * KS_REGISTRY_SITES + ks_search->site;
    ks_search->key = ks_search->key | 1ull << 63 | (ks_u64)ks_slot_and_site << KS_COUNTER_SITE_SHIFT;

    ks_search->index = (ks_hash_key(ks_search->key) >> 20) % KS_HASHED_COUNTERS;
    if (!ks_insert_key(ks_search, KS_COUNTER_KEYS, KS_HASHED_COUNTERS, KS_MAX_PROBES)) {
        ks_search->key = 1ull << 63 | (ks_u64)ks_search->site << KS_COUNTER_SITE_SHIFT;
        ks_search->index = KS_HASHED_COUNTERS + ks_search->site;
    }
    /* A fault may stop the thread that inserted the key before the host has it, so every thread stores it. */
    ks_store64((ks_u64 *)ks_get_host_word(ks_search->channel, KS_COUNTER_KEYS) + ks_search->index, ks_search->key);
}

/* The launch's key, combined with the number of times that the host has cleared the errors. */
KS_HOT ks_u64 ks_get_epoch_key(struct ks_thread ks_thread) {
    return ks_get_launch_key(ks_thread) + ((ks_u64)ks_load(&ks_get_root(ks_thread)->epoch) << 40);
}

KS_HOT ks_u64 *ks_get_latch(struct ks_thread ks_thread) {
    ks_u64 ks_key = ks_get_launch_key(ks_thread);
    return ks_get_root(ks_thread)->latches + (ks_u32)(ks_key ^ ks_key >> 32) % KS_MAX_LAUNCHES;
}

/* Returns the value of KS_HAS_ERROR: the first thread of a launch to query it or to fail latches it for the others. A
 * latch holds the launch's `epoch_key`, and the value in its lowest bit. */
KS_HOT int ks_latch_failure(KS_SEARCH ks_search, struct ks_thread ks_thread) {
    ks_search->key = ks_search->epoch_key << 1 | ks_load_volatile(&ks_get_root(ks_thread)->failed);
    ks_search->latched = 0;
    ks_search->address = (ks_u32 *)ks_get_latch(ks_thread);
    KS_NO_UNROLL
    while ((ks_search->latched ^ ks_search->key) > 1)
        ks_search->latched =
            ks_compare_exchange((ks_u64 *)ks_as_global(ks_search->address), ks_search->latched, ks_search->key);
    return (int)(ks_search->latched & 1);
}

/* Returns the value that this launch has latched, or -1. */
KS_HOT int ks_read_latch(struct ks_thread ks_thread) {
    ks_u64 ks_difference = ks_load64(ks_get_latch(ks_thread)) ^ ks_get_epoch_key(ks_thread) << 1;
    return ks_difference <= 1 ? (int)ks_difference : -1;
}

/* With the epoch in the tag, the first error after a clear sets `failed` again. */
KS_HOT ks_u64 ks_get_cache_tag(ks_u64 ks_site_key, ks_u64 ks_epoch_key) { return ks_site_key + ks_epoch_key; }

KS_HOT ks_u64 *ks_get_cache_entry(KS_WORDS ks_channel, ks_u64 ks_tag) {
    ks_u32 ks_index = ks_hash_key(ks_tag) >> (32 - KS_LOOKUP_CACHE_BITS);
    return (ks_u64 *)(ks_as_global(ks_channel) + KS_LOOKUP_CACHE) + 2 * ks_index;
}

/* The cached lookup result, or 0. An entry that two writers have torn fails the comparison. */
KS_HOT ks_u32 ks_read_cache(KS_WORDS ks_channel, ks_u64 ks_tag) {
    ks_u64 *ks_entry = ks_get_cache_entry(ks_channel, ks_tag);
    ks_u32 ks_lookup = ks_load((ks_u32 *)(ks_entry + 1));
    return (ks_load64(ks_entry) ^ ks_lookup) == ks_tag ? ks_lookup : 0;
}

KS_HOT ks_u32 ks_write_cache(KS_SEARCH ks_search, ks_u32 ks_lookup) {
    ks_u64 *ks_entry = ks_get_cache_entry(ks_search->channel, ks_search->cache_tag);
    ks_store((ks_u32 *)(ks_entry + 1), ks_lookup);
    ks_store64(ks_entry, ks_search->cache_tag ^ ks_lookup);
    return ks_lookup;
}

/* Registers an error's site, launch and counter, and returns the lookup result. */
KS_HOT ks_u32 ks_register_error(KS_SEARCH ks_search, struct ks_thread ks_thread, int ks_has_code) {
    if (!ks_find_site(ks_search)) return 0;
    int ks_is_warning = ks_is_listed(ks_search, KS_WARNING_GLOBS_OFFSET);
    if (ks_has_code) ks_is_warning = (int)ks_is_warning_code(ks_get_word(ks_search, 0), (ks_i64)ks_search->code);
    if (!ks_is_warning && !ks_load(&ks_get_root(ks_thread)->failed)) {
        ks_latch_failure(ks_search, ks_thread);
        ks_store(&ks_get_root(ks_thread)->failed, 1u);
    }

    ks_find_slot(ks_search, ks_thread);
    ks_find_counter(ks_search, ks_has_code);
    return KS_LOOKUP_VALID | ks_search->index;
}

/* Registers a stage's site, and its launch if that will write a record. Caches the lookup result, and returns it. */
KS_HOT ks_u32 ks_register_stage(KS_SEARCH ks_search, struct ks_thread ks_thread) {
    if (!ks_find_site(ks_search)) return 0;
    if (!ks_is_listed(ks_search, KS_STAGE_GLOBS_OFFSET)) return ks_write_cache(ks_search, KS_LOOKUP_VALID);

    ks_search->slot = 0;
    if (ks_get_kind(ks_search->shape) == KS_KIND_TRACE) ks_find_slot(ks_search, ks_thread);
    ks_u32 ks_lookup = ks_search->slot << KS_SLOT_SHIFT | KS_LOOKUP_SELECTED | KS_LOOKUP_VALID | ks_search->site;
    return ks_write_cache(ks_search, ks_lookup);
}

/* The lookup result for this stage and item, or 0 if the stage must be registered first. */
KS_HOT ks_u32 ks_look_up_stage(KS_WORDS ks_channel, ks_u64 ks_tag, ks_u64 ks_item) {
    ks_u32 ks_lookup = ks_read_cache(ks_channel, ks_tag);
    return ks_lookup != KS_LOOKUP_VALID && ks_is_item_selected(ks_channel, ks_item) ? ks_lookup : KS_LOOKUP_VALID;
}

KS_HOT ks_u32 ks_get_counter_group(ks_u32 ks_lookup) {
    return KS_COUNTERS + ks_lookup % KS_MAX_SITES / KS_GROUP_COUNTERS * KS_GROUP_WORDS;
}

/* The offset of the thread's shard of an error's counter. */
KS_HOT ks_u32 ks_get_counter_shard(struct ks_thread ks_thread, ks_u32 ks_lookup, int ks_has_maximum) {
    ks_u32 ks_row = 1 + ks_get_group(ks_thread) % (ks_has_maximum ? KS_MAXIMUM_SHARDS : KS_COUNTER_SHARDS);
    return ks_get_counter_group(ks_lookup) + ks_row * KS_LINE_WORDS + 2 * (ks_lookup % KS_GROUP_COUNTERS);
}

#define KS_MAXIMUM_OFFSET (KS_MAXIMUM_SHARDS * KS_LINE_WORDS)

/* Raises the maximum of the counter's shard at `ks_shard` to `ks_value`. Returns whether it was lower. */
KS_HOT int ks_raise_maximum(KS_WORDS ks_shard, ks_u64 ks_value) {
    ks_u64 *ks_maximum = (ks_u64 *)(ks_shard + KS_MAXIMUM_OFFSET);
    ks_u64 ks_expected = ks_load64(ks_maximum);
    KS_NO_UNROLL
    while (ks_expected < ks_value) {
        ks_u64 ks_found = ks_compare_exchange(ks_maximum, ks_expected, ks_value);
        if (ks_found == ks_expected) return 1;
        ks_expected = ks_found;
    }
    return 0;
}

/* Returns the offset for an error's record of `end` words, or 0 if it is not sampled. `ks_previous_count` is its
 * shard's count before this error. Unlike in ks_allocate_sample, each pool's offsets are constants, which saves
 * registers. */
KS_HOT ks_u32 ks_reserve_sample(KS_SEARCH ks_search, ks_u32 ks_lookup, ks_u32 ks_previous_count) {
    KS_WORDS ks_channel = ks_get_word(ks_search, 0);
    KS_WORDS ks_requests = ks_channel + (ks_get_counter_group(ks_lookup) + ks_lookup % KS_GROUP_COUNTERS);
    ks_u32 ks_sample_index = ks_request_sample_index(ks_channel, ks_requests, ks_previous_count);
    if (ks_sample_index == KS_NO_SAMPLE) return 0;

    ks_u32 ks_offset = 0;
    if (ks_sample_index == 0)
        ks_offset =
            ks_allocate(ks_get_word(ks_search, 0), KS_FIRST_SAMPLES_CURSOR, KS_FIRST_SAMPLES_OFFSET, 0, ks_search->end);
    return ks_offset ? ks_offset
                     : ks_allocate(ks_get_word(ks_search, 0), KS_SAMPLES_CURSOR, KS_SAMPLES_OFFSET, 0, ks_search->end);
}

/* Returns the offset for `ks_length` words of trace records of `ks_site`, or 0. Stores their probe distance in
 * `ks_distance`. */
KS_HOT ks_u32 ks_reserve_traces(KS_WORDS ks_channel, struct ks_thread ks_thread, ks_u32 ks_site, ks_u32 ks_length,
                                ks_u32 *ks_distance) {
    ks_u32 ks_group = ks_get_group(ks_thread);
    *ks_distance =
        ks_load(ks_get_home_shard(ks_channel, ks_group, ks_load_verified(ks_channel, KS_SHARD_MASK)) + KS_SHARD_HINT);
    ks_u32 ks_offset = ks_allocate_trace(ks_channel, ks_group, ks_length, ks_distance);
    if (ks_offset) return ks_offset;

    *ks_distance = KS_OVERFLOW_PROBE_DISTANCE;
    return ks_allocate_overflow(ks_channel, ks_channel + (KS_REGISTRY_OVERFLOW_TABLE + KS_REGISTRY_SITES + ks_site),
                                ks_length);
}

/* The offset of the thread's count of the records that `ks_site` dropped. */
KS_HOT ks_u32 ks_get_site_drop_counter(struct ks_thread ks_thread, ks_u32 ks_site) {
    return KS_REGISTRY_OVERFLOW_TABLE + ks_get_drop_counter(KS_REGISTRY_SITES, ks_site, ks_get_group(ks_thread));
}

/* A record's head in the narrow format. For an error, the host replaces the counter index with the site and the
 * slot. */
KS_HOT ks_u32 ks_make_head(ks_u32 ks_shape, ks_u32 ks_lookup) {
    return (ks_shape & KS_HEAD_LENGTH_MASK << KS_HEAD_LENGTH_SHIFT) | ks_lookup % KS_MAX_SITES;
}

/* Whether an error's record is in the first-sample pool, which the supervisor reads while kernels run. */
KS_HOT int ks_is_first_sample(KS_WORDS ks_channel, ks_u32 ks_offset) {
    return ks_offset < ks_channel[KS_SAMPLES_OFFSET];
}
