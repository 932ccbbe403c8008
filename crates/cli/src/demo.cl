#line 1 "histogram.cl"
kernel void clear(global uint *bins) { bins[get_global_id(0)] = 0; }

kernel void histogram(global uint *bins) {
    uint percent = get_global_id(0) % 101;
    atomic_inc(&bins[percent * 16 / 100]);
}
