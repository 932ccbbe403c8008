//! Constants shared by device code and the host. Offsets and lengths are in 32-bit words.
//!
//! Device code gets each as `KS_<NAME>` from [`CONSTANTS`]. `docs/formats.md` describes the layout.

macro_rules! constants {
    ($($(#[$doc:meta])* $name:ident = $value:expr;)*) => {
        $($(#[$doc])* pub const $name: u32 = $value;)*
        /// Every constant by name, for generating device code.
        pub const CONSTANTS: &[(&str, u32)] = &[$((stringify!($name), $name)),*];
    };
}

constants! {
    /// Shared by `kernscope.h`, the library and the command. Raise it with any change to this layout, to the calls
    /// that the header makes, or to a message between a process and its supervisor. An addition that leaves existing
    /// programs working needs no new version.
    PROTOCOL_VERSION = 5;

    // Written by the host, and only read by the device.
    SAMPLE_LIMIT = 0;
    /// Each pool's offset is followed by its capacity, or by the capacity of each of its shards.
    FIRST_SAMPLES_OFFSET = 1;
    FIRST_SAMPLES_CAPACITY = 2;
    SAMPLES_OFFSET = 3;
    SAMPLES_CAPACITY = 4;
    TRACES_OFFSET = 5;
    SHARD_CAPACITY = 6;
    SHARD_MASK = 7;
    ASSERTS_ENABLED = 8;
    /// Selected items: sorted ranges of four words, the first item then the last, low word first.
    RANGES_OFFSET = 9;
    RANGE_COUNT = 10;
    /// The low words of the codes whose catalog severity is `warning`.
    WARNINGS_OFFSET = 11;
    WARNING_COUNT = 12;
    /// The pool for the trace records that a site keeps once every shard is full.
    OVERFLOW_POOL_OFFSET = 13;
    OVERFLOW_POOL_CAPACITY = 14;
    OVERFLOW_TABLE_OFFSET = 15;
    /// A copy of each word above, XOR `GUARD_PATTERN`, so that the device detects an offset that a kernel overwrote.
    HEADER_GUARDS = 16;
    GUARD_PATTERN = 0x5ea1_ab1e;
    /// Only in a channel with a registry: the offsets of its globs, and two 64-bit addresses.
    STAGE_GLOBS_OFFSET = 32;
    WARNING_GLOBS_OFFSET = 33;
    RECORDS_ADDRESS = 34;
    HOST_ADDRESS = 36;
    /// A bit per stage number.
    STAGE_BITS = 2 * LINE_WORDS;
    MAX_STAGES = 4096;

    // Written by the device, and zeroed after each readback.
    /// Nonzero once anything was reported. It is the only word that the host reads after a clean launch.
    DIRTY = STAGE_BITS + MAX_STAGES / 32;
    FIRST_SAMPLES_CURSOR = DIRTY + 1;
    SAMPLES_CURSOR = DIRTY + 2;
    OVERFLOW_POOL_CURSOR = DIRTY + 3;
    /// Per trace shard: its cursor, the probe distance below which shards are full, and a 64-bit count of the dropped
    /// records whose site has no entry in the overflow table.
    SHARD_STATES = DIRTY + LINE_WORDS;
    SHARD_HINT = 1;
    SHARD_DROPPED = 2;
    MAX_SHARDS = 64;
    /// Per launch: nonzero if it reported an error.
    ERROR_FLAGS = SHARD_STATES + MAX_SHARDS * LINE_WORDS;
    MAX_LAUNCHES = 1024;

    // Epochs, which implement `KS_HAS_ERROR`. They only increase, so they are never zeroed.
    /// The last epoch that had an error.
    LAST_ERROR_EPOCH = ERROR_FLAGS + MAX_LAUNCHES;
    /// `LAST_ERROR_EPOCH` of the queue's previous channel.
    INHERITED_ERROR_EPOCH = LAST_ERROR_EPOCH + 1;
    /// Per launch: the last epoch in which an earlier launch had an error.
    PRIOR_ERROR_EPOCHS = LAST_ERROR_EPOCH + LINE_WORDS;
    FIXED_WORDS = PRIOR_ERROR_EPOCHS + MAX_LAUNCHES;

    /// Two cache lines, since processors fetch them in pairs.
    LINE_WORDS = 32;
    MAX_STRIPES = 64;
    /// For Fibonacci hashing.
    HASH_MULTIPLIER = 0x9e37_79b1;

    // The overflow table has an entry per trace site. Its rows are: the keys, the words that each site has requested
    // from the overflow pool, then 64-bit counts of dropped records for each of `COUNTER_SHARDS` stripes.
    OVERFLOW_ENTRY_WORDS = 2 + 2 * COUNTER_SHARDS;
    /// A site allocates from the overflow pool until it has requested this many words.
    OVERFLOW_QUOTA_WORDS = 128;
    /// The pool's capacity per table entry. It exceeds the quota, as a site's last allocation may.
    OVERFLOW_POOL_WORDS_PER_ENTRY = 2 * OVERFLOW_QUOTA_WORDS;
    /// The probe distance of a record in the overflow pool, which sorts it after those in the shards.
    OVERFLOW_PROBE_DISTANCE = MAX_SHARDS - 1;

    // The first word of a launch's counter allocation.
    ALLOCATION_SLOT_MASK = MAX_LAUNCHES - 1;
    /// The index of the launch's program among those that trace into the channel.
    ALLOCATION_PROGRAM_SHIFT = 10;
    MAX_TRACED_PROGRAMS = 64;
    ALLOCATION_STRIPES_SHIFT = 16;
    /// One bit per stage number modulo `STAGE_HINTS`, which is clear if no such stage is selected.
    ALLOCATION_HINTS_SHIFT = 22;
    STAGE_HINTS = 8;
    ALLOCATION_ALL_ITEMS = 1 << 30;
    ALLOCATION_INHERITED = 1 << 31;

    // A `KS_RAISE_CODE` site has one counter per entry of its launch's code table, and two more.
    MAX_CODES = 256;
    /// Codes are stored XOR this, as zero marks a free entry.
    CODE_SALT = 0x9e37_79b9;
    /// The counter index of the code that equals `CODE_SALT`.
    CODE_SALT_COUNTER = MAX_CODES;
    CODE_OTHER_COUNTER = MAX_CODES + 1;
    CODE_COUNTER_COUNT = MAX_CODES + 2;

    // A record: head word, slot and types, key, x, extra type words, values, and a wide record's trailer.
    MAX_SITES = 1 << 15;
    HEAD_LENGTH_SHIFT = 15;
    HEAD_LENGTH_MASK = 0x1ff;
    HEAD_PROBE_DISTANCE_SHIFT = 24;
    /// The record ends with the high words of its key and x, then y and z.
    HEAD_WIDE = 1 << 30;
    HEAD_DONE = 1 << 31;
    SLOT_SHIFT = 21;
    TYPE_BITS = 7;
    RECORD_HEADER_WORDS = 4;
    RECORD_TRAILER_WORDS = 4;
    MAX_VALUES = 12;

    // The site registry, which follows the fixed words. Its hash tables have 64-bit keys, and 0 marks a free entry.
    REGISTRY_SITES = 4096;
    /// Per site: 0 until it is described, then whether it is listed as a selected stage or as a warning.
    SITE_STATES = FIXED_WORDS;
    SITE_UNLISTED = 1;
    SITE_LISTED = 2;
    SITE_KEYS = SITE_STATES + REGISTRY_SITES;
    /// From here to `METADATA`, the registry is zeroed after each readback.
    LAUNCH_KEYS = SITE_KEYS + 2 * REGISTRY_SITES;
    /// The maximum probe distance for a launch or a counter.
    MAX_PROBES = 64;
    LAUNCH_COUNT = LAUNCH_KEYS + 2 * MAX_LAUNCHES;
    /// Direct-mapped. An entry has two 64-bit words: its tag XOR its lookup result, then that result.
    LOOKUP_CACHE = LAUNCH_COUNT + LINE_WORDS;
    LOOKUP_CACHE_BITS = 10;
    /// A counter's key contains a code, a bit that marks the code as valid, the slot and the site.
    COUNTER_KEYS = LOOKUP_CACHE + (4 << LOOKUP_CACHE_BITS);
    COUNTER_SITE_SHIFT = 33;
    /// Each site also has an overflow counter, used when the hash table is full.
    HASHED_COUNTERS = 4096;
    REGISTRY_COUNTERS = HASHED_COUNTERS + REGISTRY_SITES;
    /// In groups, each laid out like a launch's counter allocation: sample requests, then a line of counts per shard.
    COUNTERS = COUNTER_KEYS + 2 * REGISTRY_COUNTERS;
    COUNTER_SHARDS = 32;
    /// A `KS_RAISE_MAX` site counts in only this many shards, and keeps each one's maximum this many lines later.
    MAXIMUM_SHARDS = COUNTER_SHARDS / 2;
    GROUP_COUNTERS = LINE_WORDS / 2;
    GROUP_WORDS = LINE_WORDS * (1 + COUNTER_SHARDS);
    CODE_TABLES = COUNTERS + REGISTRY_COUNTERS / GROUP_COUNTERS * GROUP_WORDS;
    /// It is indexed by site, so its keys are not used.
    REGISTRY_OVERFLOW_TABLE = CODE_TABLES + MAX_CODES * MAX_LAUNCHES;

    // Host metadata. It is in host memory under either transport.
    METADATA = REGISTRY_OVERFLOW_TABLE + OVERFLOW_ENTRY_WORDS * REGISTRY_SITES;
    /// Nonzero once anything was registered. It is the only word that a clean wait reads.
    METADATA_DIRTY = METADATA;
    /// Changes with each new kind of error.
    METADATA_CHANGE = METADATA + 1;
    /// Nonzero if a site could not register because the registry was full.
    METADATA_OVERFLOW = METADATA + 2;
    /// Per slot: its key, its grid and its block, then its position in the order of registration, from 1.
    LAUNCH_DESCRIPTORS = METADATA + LINE_WORDS;
    DESCRIPTOR_SHAPE = 2;
    DESCRIPTOR_POSITION = 8;
    DESCRIPTOR_WORDS = 9;
    /// Per site: its kind, the number of its values, and its length as in a record's head.
    SITE_SHAPES = LAUNCH_DESCRIPTORS + DESCRIPTOR_WORDS * MAX_LAUNCHES;
    SHAPE_VALUES_SHIFT = 4;
    SITE_TEXTS = SITE_SHAPES + REGISTRY_SITES;
    TEXT_WORDS = 256;
    FUNCTION_BYTES = 128;
    /// Separates a description's arguments where commas would be ambiguous.
    ARGUMENT_SEPARATOR = 0x1f;
    REGISTRY_END = SITE_TEXTS + TEXT_WORDS * REGISTRY_SITES;

    // An atom of a glob: its kind, then one bit for each byte value that it matches.
    ATOM_STAR = 1;
    ATOM_BYTE = 2;
    ATOM_CHARACTER = 3;
    ATOM_WORDS = 9;

    // Between a GPU and the stand-in driver. Each launch slot has a snapshot, and slot 0's first word is a dirty flag.
    /// A snapshot has the launch's key, its grid and block sizes, and then the context's first markers.
    SNAPSHOT_SHAPE = 2;
    SNAPSHOT_MARKERS = 8;
    SNAPSHOT_WORDS = 64;
    /// While a graph runs, the root's epoch is at least this, and differs between replays.
    REPLAY_EPOCH = 1 << 23;
}

/// Whether the header that the host wrote at the start of `words` matches its guard words.
pub fn is_header_intact(words: &[u32]) -> bool {
    (0..HEADER_GUARDS as usize)
        .all(|index| words[index] ^ words[HEADER_GUARDS as usize + index] == GUARD_PATTERN)
}

/// The number of type words after a record's header, which holds the first three type codes.
pub const fn count_extra_type_words(value_count: usize) -> usize {
    value_count / 4
}

/// The word index and bit shift of the type code of value `index` in a record.
pub const fn get_type_position(index: usize) -> (usize, u32) {
    match index {
        0..3 => (1, index as u32 * TYPE_BITS),
        _ => (RECORD_HEADER_WORDS as usize + (index - 3) / 4, (index as u32 - 3) % 4 * TYPE_BITS),
    }
}

/// The selection bits of a counter allocation's first word, computed from the settings in `words`.
pub fn get_selection_hints(words: &[u32]) -> u32 {
    let bits = words[STAGE_BITS as usize..DIRTY as usize].iter().fold(0, |all, word| all | word);
    let stages = (0..u32::BITS).step_by(STAGE_HINTS as usize).fold(0, |hints, shift| hints | bits >> shift);
    let selects_all_items = words[RANGE_COUNT as usize] == 1
        && words[FIXED_WORDS as usize..].starts_with(&[0, 0, u32::MAX, u32::MAX]);
    (stages % (1 << STAGE_HINTS)) << ALLOCATION_HINTS_SHIFT
        | if selects_all_items { ALLOCATION_ALL_ITEMS } else { 0 }
}
