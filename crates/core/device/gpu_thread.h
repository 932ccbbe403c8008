/* The definitions that channel.h and registry.h require, for a GPU thread. */

/* The host finds both by name. The second has the protocol version in its name, and is never read. */
#define KS_PROTOCOL_SYMBOL_(version) KS_JOIN_PROTOCOL_(version)
#define KS_JOIN_PROTOCOL_(version) ks_protocol_##version
#define KS_MODULE_SYMBOLS_(linkage)                                                                                    \
    linkage __constant__ struct ks_root *ks_module_root;                                                               \
    linkage __constant__ __attribute__((used)) char KS_PROTOCOL_SYMBOL_(KS_PROTOCOL_VERSION);
#if defined(KERNSCOPE_MODULE)
extern "C" {
KS_MODULE_SYMBOLS_()
}
#elif defined(__CUDACC_RDC__)
/* In relocatable code, nvcc renames a static variable. */
extern "C" {
KS_MODULE_SYMBOLS_(inline)
}
#else
KS_MODULE_SYMBOLS_(static)
#endif

#define KS_WORDS ks_u32 *
#define KS_RECORD volatile ks_u32 *
#define KS_RECORDS(channel) ks_as_global(*(ks_u32 **)((channel) + KS_RECORDS_ADDRESS))
#define KS_SCRATCH volatile
#define KS_FENCE() __threadfence_system()

#define ks_atomic_add atomicAdd
#define ks_atomic_min atomicMin
#define ks_atomic_max atomicMax
#define ks_atomic_cas atomicCAS
#define ks_compare_exchange atomicCAS
/* These may come from the L1 cache. A stale value only leads to the slow path, or to an atomic that corrects it. */
#define ks_load(word) (*(word))
#define ks_load64(word) (*(word))
#define ks_load_volatile(word) (*(volatile ks_u32 *)(word))
#define ks_store(word, value) (void)(*(volatile ks_u32 *)(word) = (value))
#define ks_store64(word, value) (void)(*(volatile ks_u64 *)(word) = (value))

/* It has no state: reading a special register again is cheaper for the kernel than keeping its value. */
struct ks_thread {};

KS_HOT struct ks_root *ks_get_root(struct ks_thread) { return ks_as_global(ks_module_root); }
KS_HOT ks_u64 ks_get_launch_key(struct ks_thread) { return ks_get_grid_key(); }
KS_HOT ks_u32 ks_get_group(struct ks_thread) { return blockIdx.x + 29 * blockIdx.y + 47 * blockIdx.z; }
KS_HOT ks_u32 ks_get_grid_size(ks_u32 ks_axis) {
    return ks_axis == 0 ? gridDim.x : ks_axis == 1 ? gridDim.y : gridDim.z;
}
KS_HOT ks_u32 ks_get_block_size(ks_u32 ks_axis) {
    return ks_axis == 0 ? blockDim.x : ks_axis == 1 ? blockDim.y : blockDim.z;
}
KS_HOT ks_u64 ks_get_x() { return (ks_u64)blockIdx.x * blockDim.x + threadIdx.x; }
KS_HOT ks_u32 ks_get_y() { return blockIdx.y * blockDim.y + threadIdx.y; }
KS_HOT ks_u32 ks_get_z() { return blockIdx.z * blockDim.z + threadIdx.z; }

/* The active lanes that have the same `ks_value`. The first of them is their leader, and acts for them all. */
KS_HOT ks_lane_mask ks_get_peers(ks_u64 ks_value) { return ks_match_lanes(ks_get_active_lanes(), ks_value); }
KS_HOT int ks_is_leader(ks_lane_mask ks_peers) { return ks_get_rank(ks_peers) == 0; }
KS_HOT ks_u32 ks_broadcast(ks_lane_mask ks_peers, ks_u32 ks_value) {
    return ks_shuffle(ks_peers, ks_value, ks_get_first_lane(ks_peers));
}
