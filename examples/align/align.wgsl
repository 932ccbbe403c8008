// The aligner of align.h, on the same reads.

const SEED = 2718;
const BASES = 16384;
const READS = 2048;
const READ_LENGTH = 48;
const SEED_LENGTH = 8;
const HIT_CAPACITY = 8;
const REPEAT_LENGTH = 9;
const REPEAT_EVERY = 1600;
const MATCH = 2;
const MISMATCH = -3;
const GOOD_SCORE = 60;

struct Batch {
    reference: array<i32, BASES>,
    bases: array<array<i32, READ_LENGTH>, READS>,
    hit_count: array<i32, READS>,
    hits: array<array<i32, HIT_CAPACITY>, READS>,
    scores: array<array<i32, HIT_CAPACITY>, READS>,
    aligned_at: array<i32, READS>,
}

@group(0) @binding(0) var<storage, read_write> batch: Batch;

fn get_random_below(stream: i32, index: i32, bound: i32) -> i32 {
    var bits = u32(index) * 0x9e3779b1u + u32(SEED + stream) * 0x85ebca6bu;
    bits = (bits ^ (bits >> 16)) * 0x7feb352du;
    bits = (bits ^ (bits >> 15)) * 0x846ca68bu;
    return i32((bits ^ (bits >> 16)) % u32(bound));
}

@compute @workgroup_size(64)
fn reference(@builtin(global_invocation_id) id: vec3<u32>) {
    let in_period = i32(id.x) % REPEAT_EVERY;
    batch.reference[id.x] = get_random_below(0, select(i32(id.x), in_period, in_period < REPEAT_LENGTH), 4);
}

@compute @workgroup_size(64)
fn reads(@builtin(global_invocation_id) id: vec3<u32>) {
    let read = i32(id.x);
    let origin = get_random_below(1, read, BASES - READ_LENGTH);
    for (var offset = 0; offset < READ_LENGTH; offset++) {
        let change = i32(get_random_below(2, read * READ_LENGTH + offset, 32) == 0);
        batch.bases[read][offset] = (batch.reference[origin + offset] + change) % 4;
    }
}

@compute @workgroup_size(64)
fn locate(@builtin(global_invocation_id) id: vec3<u32>) {
    let read = i32(id.x);
    let capacity = HIT_CAPACITY;
    var seed = 0;
    for (var offset = 0; offset < SEED_LENGTH; offset++) {
        seed = seed * 4 + batch.bases[read][offset];
    }
    KS_TRACE(select, read, seed);
    var window = 0;
    var hits = 0;
    for (var end = 0; end < BASES - READ_LENGTH + SEED_LENGTH; end++) {
        let position = end + 1 - SEED_LENGTH;
        window = (window * 4 + batch.reference[end]) % (1 << (2 * SEED_LENGTH));
        if position >= 0 && window == seed {
            KS_TRACE(locate, read, hits, position);
            if hits < capacity {
                batch.hits[read][hits] = position;
            }
            hits++;
        }
    }
    if hits > capacity {
        KS_RAISE(HitOverflow, read, hits, capacity);
    }
    batch.hit_count[read] = min(hits, capacity);
}

fn count_mismatches(read: i32, position: i32) -> i32 {
    if !KS_CHECK(position + READ_LENGTH <= BASES, read, position) {
        return READ_LENGTH;
    }
    var mismatches = 0;
    for (var offset = 0; offset < READ_LENGTH; offset++) {
        mismatches += i32(batch.bases[read][offset] != batch.reference[position + offset]);
    }
    return mismatches;
}

@compute @workgroup_size(64)
fn score(@builtin(global_invocation_id) id: vec3<u32>) {
    let read = i32(id.x);
    let hits = batch.hit_count[read];
    var good = 0;
    for (var hit = 0; hit < hits; hit++) {
        let position = batch.hits[read][hit];
        let mismatches = count_mismatches(read, position);
        let score = MATCH * (READ_LENGTH - mismatches) + MISMATCH * mismatches;
        if score >= GOOD_SCORE {
            KS_TRACE(score, read, position, score);
        } else {
            KS_TRACE(score.bad, read, position, score);
        }
        batch.scores[read][hit] = score;
        good += i32(score >= GOOD_SCORE);
    }
    KS_TRACE(score.info, read, hits, good);
}

@compute @workgroup_size(64)
fn finish(@builtin(global_invocation_id) id: vec3<u32>) {
    let read = i32(id.x);
    var best = GOOD_SCORE - 1;
    var position = -1;
    for (var hit = 0; hit < batch.hit_count[read]; hit++) {
        if batch.scores[read][hit] > best {
            best = batch.scores[read][hit];
            position = batch.hits[read][hit];
        }
    }
    KS_TRACE(reduce, read, position);
    if position >= 0 && KS_SHOW(traceback, read) {
        let edits = count_mismatches(read, position);
        KS_TRACE(traceback, read, position, best, edits);
    }
    batch.aligned_at[read] = position;
}
