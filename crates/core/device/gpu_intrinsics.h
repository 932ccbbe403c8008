/* What differs between CUDA and HIP. A lane mask has a bit for each thread of a warp. */

#define KS_HOT static __device__ inline __attribute__((always_inline, unused))
#define KS_COLD static __device__ __attribute__((noinline, unused))
#define KS_NO_UNROLL _Pragma("unroll 1")
#define KS_UNROLL _Pragma("unroll")

#if defined(KS_HIP_)
typedef ks_u64 ks_lane_mask;
#define KS_WARP_SIZE ((ks_u32)warpSize)
extern "C" __device__ ks_u64 ks_get_dispatch_id() __asm("llvm.amdgcn.dispatch.id");
/* A dispatch id is unique only within its queue, so the key has the address of the dispatch's 64-byte packet too. The
 * queue's own address is not available under code object version 5. */
KS_HOT ks_u64 ks_get_grid_key() { return (ks_get_dispatch_id() + 1) ^ (ks_u64)__builtin_amdgcn_dispatch_ptr() << 15; }
KS_HOT ks_u32 ks_get_lane() { return __lane_id(); }
KS_HOT ks_lane_mask ks_get_active_lanes() { return __ballot(1); }
KS_HOT ks_u32 ks_count_lanes(ks_lane_mask ks_lanes) { return __popcll(ks_lanes); }
KS_HOT ks_u32 ks_get_first_lane(ks_lane_mask ks_lanes) { return __ffsll(ks_lanes) - 1; }
KS_HOT ks_u32 ks_get_rank(ks_lane_mask ks_lanes) { return __popcll(ks_lanes & ((1ull << __lane_id()) - 1)); }
KS_HOT ks_u32 ks_shuffle(ks_lane_mask, ks_u32 ks_value, ks_u32 ks_lane) { return __shfl(ks_value, (int)ks_lane); }
/* Lanes with the first lane's value form one group, and each other lane forms its own. */
KS_HOT ks_lane_mask ks_match_lanes(ks_lane_mask ks_lanes, ks_u64 ks_value) {
    int ks_is_same = ks_value == __shfl(ks_value, (int)ks_get_first_lane(ks_lanes));
    ks_lane_mask ks_matching = __ballot(ks_is_same);
    return ks_is_same ? ks_matching : 1ull << __lane_id();
}
KS_HOT void ks_store_vector(ks_u32 *ks_address, const ks_u32 *ks_words) {
    typedef ks_u32 ks_vector __attribute__((vector_size(16)));
    *(volatile ks_vector *)ks_address = ks_vector{ks_words[0], ks_words[1], ks_words[2], ks_words[3]};
}
#define ks_as_global(pointer) (pointer)
#define ks_keep_in_memory(pointer) (void)(pointer)
#else
#define KS_CUDA_
typedef ks_u32 ks_lane_mask;
#define KS_WARP_SIZE 32u
/* Each `asm` is volatile so that its result is not kept in a register from one step to the next. */
KS_HOT ks_u64 ks_get_grid_key() {
    ks_u64 ks_grid_id;
    asm volatile("mov.u64 %0, %%gridid;" : "=l"(ks_grid_id));
    return ks_grid_id + 1;
}
KS_HOT ks_u32 ks_get_lane() {
    ks_u32 ks_lane;
    asm volatile("mov.u32 %0, %%laneid;" : "=r"(ks_lane));
    return ks_lane;
}
KS_HOT ks_lane_mask ks_get_lower_lanes() {
    ks_lane_mask ks_lanes;
    asm volatile("mov.u32 %0, %%lanemask_lt;" : "=r"(ks_lanes));
    return ks_lanes;
}
KS_HOT ks_lane_mask ks_get_active_lanes() { return __activemask(); }
KS_HOT ks_u32 ks_count_lanes(ks_lane_mask ks_lanes) { return __popc(ks_lanes); }
KS_HOT ks_u32 ks_get_first_lane(ks_lane_mask ks_lanes) { return __ffs((int)ks_lanes) - 1; }
KS_HOT ks_u32 ks_get_rank(ks_lane_mask ks_lanes) { return __popc(ks_lanes & ks_get_lower_lanes()); }
KS_HOT ks_u32 ks_shuffle(ks_lane_mask ks_lanes, ks_u32 ks_value, ks_u32 ks_lane) {
    return __shfl_sync(ks_lanes, ks_value, (int)ks_lane);
}
KS_HOT ks_lane_mask ks_match_lanes(ks_lane_mask ks_lanes, ks_u64 ks_value) {
#if __CUDA_ARCH__ >= 700
    return __match_any_sync(ks_lanes, ks_value);
#else
    return (void)ks_lanes, (void)ks_value, ks_get_lower_lanes() + 1;
#endif
}
KS_HOT void ks_store_vector(ks_u32 *ks_address, const ks_u32 *ks_words) {
    asm volatile("st.volatile.global.v4.u32 [%0], {%1, %2, %3, %4};"
                 :
                 : "l"(ks_address), "r"(ks_words[0]), "r"(ks_words[1]), "r"(ks_words[2]), "r"(ks_words[3])
                 : "memory");
}
/* nvcc 13.0 moves even a volatile variable to registers unless its address escapes. */
KS_HOT void ks_keep_in_memory(volatile void *ks_variable) { asm volatile("" : : "l"(ks_variable) : "memory"); }
/* An atomic on a generic pointer compiles to several times as much code. */
template <class ks_type> KS_HOT ks_type *ks_as_global(ks_type *ks_pointer) {
    __builtin_assume(__isGlobal(ks_pointer));
    return ks_pointer;
}
#endif
