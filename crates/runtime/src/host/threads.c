/* The definitions that channel.h and registry.h require, for a host thread, and the two entry points that Rust
 * calls. */
#include "constants.h"
#include "root.h"

#define KS_HOT static inline __attribute__((unused))
#define KS_WORDS ks_u32 *
#define KS_RECORD volatile ks_u32 *
#define KS_RECORDS(channel) (channel)
#define KS_SCRATCH
#define KS_NO_UNROLL
#define KS_FENCE() __atomic_thread_fence(__ATOMIC_RELEASE)

#define ks_atomic_add(word, amount) __atomic_fetch_add(word, amount, __ATOMIC_RELAXED)
#define ks_load(word) __atomic_load_n(word, __ATOMIC_ACQUIRE)
#define ks_load64 ks_load
#define ks_load_volatile ks_load
#define ks_store(word, value) __atomic_store_n(word, value, __ATOMIC_RELEASE)
#define ks_store64 ks_store
#define ks_atomic_cas __sync_val_compare_and_swap
#define ks_compare_exchange ks_atomic_cas
#define ks_as_global(pointer) (pointer)

KS_HOT ks_u32 ks_atomic_max(ks_u32 *word, ks_u32 value) {
    ks_u32 old_value = ks_load(word);
    while (old_value < value &&
           !__atomic_compare_exchange_n(word, &old_value, value, 0, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED)) {
    }
    return old_value;
}

KS_HOT void ks_atomic_min(ks_u32 *word, ks_u32 value) {
    ks_u32 old_value = ks_load(word);
    while (old_value > value &&
           !__atomic_compare_exchange_n(word, &old_value, value, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    }
}

struct ks_thread {
    struct ks_root *root;
    ks_u64 launch_key;
    ks_u32 number;
};

#define ks_get_root(thread) (thread).root
#define ks_get_launch_key(thread) (thread).launch_key
/* Threads are spaced apart, so that one that fills its trace shard does not spill into the next thread's. */
#define ks_get_group(thread) (39 * (thread).number)
#define ks_get_grid_size(axis) 0
#define ks_get_block_size(axis) 0

#include "channel.h"
#include "registry.h"

KS_HOT struct ks_thread make_thread(struct ks_root *root, ks_u32 number) {
    return (struct ks_thread){root, ks_load(&root->phase) + 1, number};
}

KS_HOT void write_record(KS_RECORD record, ks_u32 head, ks_u32 slot, ks_u64 key, ks_u32 x, const ks_u32 *payload,
                         ks_u32 shape) {
    ks_begin_record(record, head, slot, payload[0], (ks_u32)key, x);
    for (ks_u32 word = KS_RECORD_HEADER_WORDS; word < ks_get_record_length(shape); word++)
        record[word] = payload[word + 1 - KS_RECORD_HEADER_WORDS];
    if (head & KS_HEAD_WIDE) ks_put_trailer(record, head, key, x, 0, 0);
    KS_FENCE();
    record[0] = head | KS_HEAD_DONE;
}

/* Returns whether the stage and the item are selected. */
KS_HOT int report_stage(struct ks_search *search, struct ks_thread thread, ks_u64 item, const ks_u32 *payload) {
    ks_u32 *channel = search->channel;
    search->cache_tag = ks_get_cache_tag(search->key, search->epoch_key);
    ks_u32 lookup = ks_look_up_stage(channel, search->cache_tag, item);
    if (!lookup) lookup = ks_register_stage(search, thread);
    if (!(lookup & KS_LOOKUP_SELECTED)) return 0;
    if (ks_get_kind(search->shape) == KS_KIND_SHOW) return 1;

    ks_u32 head = ks_widen_head(ks_make_head(search->shape, lookup), item, 0, 0, 0);
    ks_u32 site = lookup % KS_REGISTRY_SITES;
    ks_u32 distance;
    ks_u32 offset = ks_reserve_traces(channel, thread, site, ks_get_record_length(head), &distance);
    head |= distance << KS_HEAD_PROBE_DISTANCE_SHIFT;
    if (offset)
        write_record(channel + offset, head, lookup >> KS_SLOT_SHIFT, item, thread.number, payload, search->shape);
    else
        ks_increment_counter(channel + ks_get_site_drop_counter(thread, site));
    return 1;
}

/* Returns whether the error was stored in the first-sample pool. */
KS_HOT int report_error(struct ks_search *search, struct ks_thread thread, const ks_u32 *payload, ks_u32 **counter) {
    ks_u32 *channel = search->channel;
    ks_u32 lookup = ks_register_error(search, thread, ks_get_kind(search->shape) == KS_KIND_RAISE_CODE);
    if (!lookup) return 0;
    int has_maximum = ks_get_kind(search->shape) == KS_KIND_RAISE_MAX;
    *counter = channel + ks_get_counter_shard(thread, lookup, has_maximum);
    if (has_maximum) {
        ks_raise_maximum(*counter, search->code);
        search->code = 0;
    }

    ks_u32 head = ks_widen_head(ks_make_head(search->shape, lookup), search->code, 0, 0, 0);
    search->end = ks_get_record_length(head);
    ks_u32 offset = ks_reserve_sample(search, lookup, ks_increment_counter(*counter));
    if (!offset) return 0;
    write_record(channel + offset, head, 0, search->code, thread.number, payload, search->shape);
    if (!ks_is_first_sample(channel, offset)) return 0;
    ks_store(channel + KS_METADATA_CHANGE, offset);
    return 1;
}

/* Returns whether a stage is selected, or whether an error was stored in the first-sample pool. For an error, stores
 * the address of its counter in `counter`. */
int ks_threads_report(struct ks_root *root, ks_u32 thread_number, const char *text, const char *function, ks_u32 shape,
                      ks_u64 key, const ks_u32 *payload, ks_u32 **counter) {
    struct ks_thread thread = make_thread(root, thread_number);
    /* Initialized field by field, because zeroing the whole struct would take a third of a record's time. */
    struct ks_search search;
    /* Sequentially consistent with the flag that marks this thread as writing to the channel. */
    search.channel = __atomic_load_n(&root->channel, __ATOMIC_SEQ_CST);
    if (!search.channel) return 0;
    /* A cache tag is a sum of this and the launch's key, so nearby addresses must give distant keys. */
    search.key = ((ks_u64)text << 3 | ks_get_kind(shape)) * 0x9e3779b97f4a7c15ull;
    search.text = text;
    search.function = function;
    search.shape = shape;
    search.code = key;
    search.epoch_key = ks_get_epoch_key(thread);

    if (ks_get_kind(shape) == KS_KIND_TRACE || ks_get_kind(shape) == KS_KIND_SHOW)
        return report_stage(&search, thread, key, payload);
    return report_error(&search, thread, payload, counter);
}

int ks_threads_has_earlier_error(struct ks_root *root) {
    struct ks_thread thread = make_thread(root, 0);
    int latched_value = ks_read_latch(thread);
    if (latched_value >= 0) return latched_value;

    struct ks_search search;
    search.epoch_key = ks_get_epoch_key(thread);
    return ks_latch_failure(&search, thread);
}
