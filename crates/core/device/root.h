typedef unsigned ks_u32;
typedef unsigned long long ks_u64;
typedef long long ks_i64;

/* Where a thread finds the current channel. */
struct ks_root {
    /* No item outside these bounds is selected. */
    ks_u64 first_item, last_item;
    ks_u32 *channel;
    /* The launch that host threads currently report under, or 0. */
    ks_u64 phase;
    ks_u32 asserts, epoch, failed;
    /* On the host, this changes whenever `channel`, `phase` or `epoch` does. */
    ks_u32 generation;
    ks_u64 latches[KS_MAX_LAUNCHES];
    /* Only on a GPU, and null without the stand-in driver. The first marker is the number of those to copy. */
    ks_u32 *markers, *snapshots;
};
