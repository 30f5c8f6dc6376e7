// Copies of whole tiles by the tensor memory accelerator (TMA) of sm_90, with tensor maps that the kernel makes itself.
// So they need nothing of the driver. vendor.h has the ground rules.
//
// A map holds a matrix's shape and not its address. It starts at its own address, since a start that is not mapped
// faults, and two more axes reach all 2^64 addresses from there, in steps of 16 bytes and of 32 GiB. So one map serves
// every launch of a plan and every matrix of a batch, and only the first launch has to make it.
// PTX ISA: tensormap.replace, tensormap.cp_fenceproxy and cp.async.bulk.tensor.
#include "mma_sm90.h"
#include "ring.h"

#define TENSOR_MAP_BYTES 128  // and their alignment
#define FAR_BITS 35

// A matrix of 16-bit elements. A tile is 64 neighbouring elements of `tile_lines` lines, and arrives swizzled.
typedef struct {
    uchar opaque[TENSOR_MAP_BYTES];
    long line_bytes;
    uint length, lines, tile_lines, is_made;
    uchar padding[104];
} TensorMap;

#define SET_FIELD(field, value) SM_90A "tensormap.replace.tile." field ".shared::cta.b1024." value ";\n"

#if PTX
// A whole warp calls this. Work-groups that do so at the same time all write the same bytes.
INLINE void make_tensor_map(global TensorMap *map, local uchar *draft) {
    ((local uint *)draft)[get_local_id(0) % WARP] = 0;
    warp_barrier();
    // clang-format off
    if (get_local_id(0) % WARP == 0)
        __asm__ volatile(
            SET_FIELD("global_address", "b64 [%0], %1") SET_FIELD("rank", "b32 [%0], 3")
            SET_FIELD("box_dim", "b32 [%0], 0, 64") SET_FIELD("box_dim", "b32 [%0], 1, %5")
            SET_FIELD("box_dim", "b32 [%0], 2, 1") SET_FIELD("box_dim", "b32 [%0], 3, 1")
            SET_FIELD("global_dim", "b32 [%0], 0, %3") SET_FIELD("global_dim", "b32 [%0], 1, %4")
            SET_FIELD("global_dim", "b32 [%0], 2, %7") SET_FIELD("global_dim", "b32 [%0], 3, %9")
            SET_FIELD("global_stride", "b64 [%0], 0, %2") SET_FIELD("global_stride", "b64 [%0], 1, %6")
            SET_FIELD("global_stride", "b64 [%0], 2, %8")
            SET_FIELD("element_stride", "b32 [%0], 0, 1") SET_FIELD("element_stride", "b32 [%0], 1, 1")
            SET_FIELD("element_stride", "b32 [%0], 2, 1") SET_FIELD("element_stride", "b32 [%0], 3, 1")
            SET_FIELD("elemtype", "b32 [%0], 1") SET_FIELD("interleave_layout", "b32 [%0], 0")
            SET_FIELD("swizzle_mode", "b32 [%0], 3") SET_FIELD("fill_mode", "b32 [%0], 0")
            :
            : "r"(shared_address(draft)), "l"(map), "l"(map->line_bytes), "r"(map->length), "r"(map->lines),
              "r"(map->tile_lines), "l"(16l), "r"(1u << (FAR_BITS - 4)), "l"(1l << FAR_BITS),
              "r"(1u << (64 - FAR_BITS))
            : "memory");
    // clang-format on
    warp_barrier();
    __asm__ volatile(SM_90A
                     "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned "
                     "[%0], [%1], 128;\n"
                     :
                     : "l"(map), "r"(shared_address(draft))
                     : "memory");
}

// A whole warp calls this before it uses the maps. It needs room for as many `drafts`.
INLINE void acquire_tensor_maps(int count, global TensorMap *maps, local uchar *drafts) {
    uint is_made;
    __asm__ volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(is_made) : "l"(&maps->is_made) : "memory");
    if (!warp_uniform(is_made)) {
        ROLLED for (int i = 0; i < count; i++) make_tensor_map(maps + i, drafts + i * TENSOR_MAP_BYTES);
        __asm__ volatile(SM_90A "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;\n" ::: "memory");
        warp_barrier();
        __asm__ volatile("st.release.gpu.global.u32 [%0], 1;" : : "l"(&maps->is_made) : "memory");
    }
    UNROLL for (int i = 0; i < count; i++) {
        __asm__ volatile(SM_90A "fence.proxy.tensormap::generic.acquire.gpu [%0], 128;\n" : : "l"(maps + i) : "memory");
    }
    // ptxas does not wait for the fences, so an empty group of copies does.
    __asm__ volatile(SM_90A "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;\n" ::: "memory");
    UNROLL for (int i = 0; i < count; i++) __asm__ volatile("prefetch.tensormap [%0];" : : "l"(maps + i) : "memory");
}
#endif

// One item starts the copy of a tile, with zeros for what lies past the matrix, which starts at a multiple of 16 bytes.
INLINE void copy_tile(
    local uchar *to, global const TensorMap *map, global const uchar *matrix, uint element, uint line,
    local Mbarrier *mbarrier
) {
#if !PTX
    ROLLED for (uint i = 0; i < 64 * map->tile_lines; i++) {
        const uint x = element + i % 64, y = line + i / 64;
        const bool is_inside = x < map->length && y < map->lines;
        *(local ushort *)(to + swizzled(2 * i)) = is_inside ? load_bits(F16, matrix + y * map->line_bytes, x) : 0;
    }
#else
    const ulong distance = (size_t)matrix - (size_t)map;
    __asm__ volatile(SM_90A
                     "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
                     "[%0], [%1, {%2, %3, %4, %5}], [%6];\n"
                     :
                     : "r"(shared_address(to)), "l"(map), "r"(element), "r"(line),
                       "r"((uint)(distance % (1ul << FAR_BITS) / 16)), "r"((uint)(distance >> FAR_BITS)),
                       "r"(shared_address(mbarrier))
                     : "memory");
#endif
}

// The same for a run of bytes, which needs no map. Its start and its length are multiples of 16.
INLINE void copy_run(local uchar *to, global const uchar *from, uint bytes, local Mbarrier *mbarrier) {
#if PTX
    __asm__ volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                     :
                     : "r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(mbarrier))
                     : "memory");
#else
    ROLLED for (uint at = 0; at < bytes; at += 16) store_local(U8, 16, to, at, load_aligned(U8, 16, from, at));
#endif
}
