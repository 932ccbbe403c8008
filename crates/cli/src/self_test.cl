#line 1 "self_test.cl"
kernel void report(global int *data) {
    int id = get_global_id(0);
    KS_TRACE(step, id, id * 0.5f);
    if (id % 4 == 1) KS_RAISE(Expected, -id);
    data[id] = 0;
}

kernel void follow(global int *data) { data[get_global_id(0)] = KS_HAS_ERROR(); }
