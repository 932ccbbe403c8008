// The workloads of workloads.h. The host replaces each PROBE with a probe.
@group(0) @binding(0) var<storage, read> source: array<u32>;
@group(0) @binding(1) var<storage, read_write> to: array<u32>;
@group(0) @binding(2) var<storage, read_write> errors: array<atomic<u32>>;

fn count_in_shared_counter(value: u32) {
    if value >= limit {
        let slot = atomicAdd(&errors[0], 1u);
        if slot < 255u {
            atomicStore(&errors[4u * slot + 1u], 1u);
            atomicStore(&errors[4u * slot + 2u], value);
            atomicStore(&errors[4u * slot + 3u], limit);
            atomicStore(&errors[4u * slot + 4u], count);
        }
    }
}

fn tiny(item: u32) {
    let value = item;
    PROBE;
}

fn streaming(item: u32) {
    let value = source[item];
    PROBE;
    to[item] = 3u * value + 1u;
}

fn gather(item: u32) {
    let value = source[item];
    PROBE;
    to[item] = source[value];
}

fn heavy(item: u32) {
    var value = source[item];
    for (var round = 0; round < 64; round++) {
        value = (value ^ (value >> 15u)) * 0x846ca68bu + item;
    }
    value %= count;
    PROBE;
    to[item] = value;
}

var<private> limit: u32;
var<private> count: u32;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    _ = &errors;
    _ = &to;
    count = arrayLength(&source) - 1u;
    limit = source[count];
    WORKLOAD(id.x);
}
