/* The workloads, for OpenCL, CUDA and host threads. Each has one probe, which fails if `value >= limit`.
 * The includer defines PROBE, WORKLOAD (a function's signature) and `item`. */

WORKLOAD(tiny) { PROBE(item, limit, count); }

WORKLOAD(streaming) {
    unsigned value = from[item];
    PROBE(value, limit, count);
    to[item] = 3 * value + 1;
}

WORKLOAD(blend) {
    unsigned value = from[item];
    PROBE(value, limit, count);
    to[item] = (to[item] + value) / 2;
}

WORKLOAD(gather) {
    unsigned value = from[item];
    PROBE(value, limit, count);
    to[item] = from[value];
}

WORKLOAD(heavy) {
    unsigned value = from[item];
    for (int round = 0; round < 64; round++) value = (value ^ value >> 15) * 0x846ca68bu + item;
    value %= count;
    PROBE(value, limit, count);
    to[item] = value;
}

/* An element of the product of a matrix of 256 columns and one of 256 rows, with a probe for each tile of 16. */
WORKLOAD(matrix) {
    unsigned sum = 0;
    for (unsigned tile = 0; tile < 256; tile += 16) {
        unsigned start = item / 256 * 256 + tile;
        PROBE(start, limit, count);
        for (unsigned step = 0; step < 16; step++)
            sum += from[start + step] * from[((tile + step) * 256 + item % 256) & (count - 1)];
    }
    to[item] = sum;
}
