/* A small read aligner: one source for OpenCL C, CUDA, HIP and host threads.
 *
 * The reference holds a repeat, so a few reads match it at more positions than their hit buffers can hold.
 * All data is generated from SEED, in integers, so every run on every device gives the same result. */
#include "kernscope.h"

#if defined(ALIGN_OPENCL)
#define STAGE void
#define DEVICE
#define MEMORY global
#elif defined(__CUDACC__) || defined(__HIPCC__)
#define STAGE __device__ void
#define DEVICE __device__
#define MEMORY
#else
#define STAGE inline void
#define DEVICE inline
#define MEMORY
#endif

enum { SEED = 2718, BASES = 16384, READS = 2048, READ_LENGTH = 48, SEED_LENGTH = 8, HIT_CAPACITY = 8 };
enum { REPEAT_LENGTH = 9, REPEAT_EVERY = 1600, MATCH = 2, MISMATCH = -3, GOOD_SCORE = 60 };

typedef struct {
    int reference[BASES];
    int bases[READS][READ_LENGTH];
    int hit_count[READS], hits[READS][HIT_CAPACITY], scores[READS][HIT_CAPACITY];
    int aligned_at[READS];
} Batch;

DEVICE int get_random_below(int stream, int index, int bound) {
    unsigned bits = (unsigned)index * 0x9e3779b1u + (unsigned)(SEED + stream) * 0x85ebca6bu;
    bits = (bits ^ bits >> 16) * 0x7feb352du;
    bits = (bits ^ bits >> 15) * 0x846ca68bu;
    return (int)((bits ^ bits >> 16) % (unsigned)bound);
}

STAGE make_reference(MEMORY Batch *batch, int position) {
    int in_period = position % REPEAT_EVERY;
    batch->reference[position] = get_random_below(0, in_period < REPEAT_LENGTH ? in_period : position, 4);
}

/* A segment of the reference, with about one base in 32 changed. */
STAGE make_read(MEMORY Batch *batch, int read) {
    int origin = get_random_below(1, read, BASES - READ_LENGTH);
    for (int offset = 0; offset < READ_LENGTH; offset++) {
        int change = get_random_below(2, read * READ_LENGTH + offset, 32) == 0 ? 1 : 0;
        batch->bases[read][offset] = (batch->reference[origin + offset] + change) % 4;
    }
}

STAGE locate_read(MEMORY Batch *batch, int read) {
    int seed = 0, window = 0, hits = 0, capacity = HIT_CAPACITY;
    for (int offset = 0; offset < SEED_LENGTH; offset++) seed = seed * 4 + batch->bases[read][offset];
    KS_TRACE(select, read, seed);
    for (int end = 0; end < BASES - READ_LENGTH + SEED_LENGTH; end++) {
        int position = end + 1 - SEED_LENGTH;
        window = (window * 4 + batch->reference[end]) % (1 << 2 * SEED_LENGTH);
        if (position < 0 || window != seed) continue;
        KS_TRACE(locate, read, hits, position);
        if (hits < capacity) batch->hits[read][hits] = position;
        hits++;
    }
    if (hits > capacity) KS_RAISE(HitOverflow, read, hits, capacity);
    batch->hit_count[read] = hits < capacity ? hits : capacity;
}

DEVICE int count_mismatches(MEMORY Batch *batch, int read, int position) {
    int mismatches = 0;
    if (!KS_CHECK(position + READ_LENGTH <= BASES, read, position)) return READ_LENGTH;
    for (int offset = 0; offset < READ_LENGTH; offset++)
        mismatches += batch->bases[read][offset] != batch->reference[position + offset];
    return mismatches;
}

STAGE score_read(MEMORY Batch *batch, int read) {
    int good = 0, hits = batch->hit_count[read];
    for (int hit = 0; hit < hits; hit++) {
        int position = batch->hits[read][hit], mismatches = count_mismatches(batch, read, position);
        int score = MATCH * (READ_LENGTH - mismatches) + MISMATCH * mismatches;
        if (score >= GOOD_SCORE)
            KS_TRACE(score, read, position, score);
        else
            KS_TRACE(score.bad, read, position, score);
        batch->scores[read][hit] = score;
        good += score >= GOOD_SCORE;
    }
    KS_TRACE(score.info, read, hits, good);
}

STAGE finish_read(MEMORY Batch *batch, int read) {
    int best = GOOD_SCORE - 1, position = -1;
    for (int hit = 0; hit < batch->hit_count[read]; hit++) {
        if (batch->scores[read][hit] <= best) continue;
        best = batch->scores[read][hit];
        position = batch->hits[read][hit];
    }
    KS_TRACE(reduce, read, position);
    if (position >= 0 && KS_SHOW(traceback, read)) {
        int edits = count_mismatches(batch, read, position);
        KS_TRACE(traceback, read, position, best, edits);
    }
    batch->aligned_at[read] = position;
}

#if defined(ALIGN_OPENCL)
kernel void reference(global Batch *batch) { make_reference(batch, get_global_id(0)); }
kernel void reads(global Batch *batch) { make_read(batch, get_global_id(0)); }
kernel void locate(global Batch *batch) { locate_read(batch, get_global_id(0)); }
kernel void score(global Batch *batch) { score_read(batch, get_global_id(0)); }
kernel void finish(global Batch *batch) { finish_read(batch, get_global_id(0)); }
#endif
