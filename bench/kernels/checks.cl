/* Workloads for the `nan` check. The first has a loop, and a compiler can vectorize the second across work items. */

WORKLOAD(roots) {
    float value = from[item] + 1.0f;
    for (uint round = 0; round < count % 3 + 16; round++) value = sqrt(value + round) + 3.0f / value;
    ((global float *)to)[item] = value;
}

WORKLOAD(formula) {
    float value = from[item] + 1.0f;
    ((global float *)to)[item] = sqrt(value) / (value + 2.0f) + sqrt(3.0f / value);
}
