/* Valid code, in which no check may report anything or change a result. */
typedef struct node {
    char tag;
    int values[2];
    union {
        float real;
        uint bits[1];
    };
} node;
typedef struct __attribute__((packed)) {
    char tag;
    int4 lanes;
} packed_node;
enum { WIDTH = 8 / 2, HEIGHT };
constant int weights[][2] = {{1, 2}, {3, 12 / WIDTH}};

int pop(int *count) { return --*count; }
__attribute__((overloadable)) int get_first(global const int *values) { return *values; }
__attribute__((overloadable)) int get_first(int value) { return value; }
int sum_row(int (*rows)[WIDTH], int row, global int *optional) {
    int total = optional ? *optional : 0;
#pragma unroll
    for (int column = 0; column < WIDTH; column++) total += rows[row][column];
    return total;
}
void fill_tile(local node tile[], int id) {
    tile[id].tag = id;
    tile[id].values[0] = tile[id].values[1] = id;
    tile[id].real = 1.0f;
}

kernel void k(global int *out, int n) {
    local node tile[WIDTH];
    local int counter;
    const int id = get_local_id(0), size = 8 / WIDTH;
    fill_tile(tile, id);
    if (id == 0) counter = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_add(&counter, id);
    barrier(CLK_LOCAL_MEM_FENCE);

    global int *row = out + 16 * id, *one_based = row - 1, *end = &row[16], *none = 0;
    for (global int *next = row; next != end;) *next++ = n;
    node copy = tile[WIDTH - 1 - id];
    one_based[1] = copy.values[1] + counter + (int)sizeof(out[1 << 30]) + (n < 0 && out[-1]) + (none == 0);
    copy.real = 2.0f;
    row[1] = copy.bits[id / 4] >> 23;

    int rows[size][WIDTH] = {{1, 2, 3, n}, {[2] = id}}, count = 2;
    row[2] = sum_row(rows, 0, 0) + sum_row(rows, 1, row);
    row[3] = pop(&count) + get_first(row) + get_first(n) + 1 [row] + weights[id % 2][1];
    row[4] = row[5]++ + --row[6];

    global float *reals = (global float *)row;
    float factor = 1.0f + (n + id) * 0x1p-13f;
    reals[7] = -1.0f;
    reals[7] += factor * factor;
    ((global int4 *)row)[2].yw = (int4)(id, n, 3, 4).xy / (int2)(1, n);

    packed_node packed[2];
    packed[id % 2].lanes = (int4)(n);
    uchar bytes[2] = {255, 1};
    row[12] = packed[id % 2].lanes.z + clz(bytes[id % 2]) + (bytes[id % 2] += 2);
    float whole;
    row[13] = 4 * fract(n / 4.0f, &whole) + whole;
    switch (id) {
    case 4 / 2: row[14] /= 2; break;
    default: row[14] = ({ int twice = 2 * row[14]; twice; });
    }
}
