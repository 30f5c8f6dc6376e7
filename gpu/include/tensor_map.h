// Copies of whole tiles by the tensor memory accelerator (TMA) of sm_90, with tensor maps that the kernel makes itself.
// So they need nothing of the driver. vendor.h has the ground rules.
// PTX ISA: tensormap.replace, tensormap.cp_fenceproxy and cp.async.bulk.tensor.
#include "mma_sm90.h"
#include "ring.h"

#define TENSOR_MAP_BYTES 128  // and their alignment
#define MATRIX_STEPS (1 << 30)

// Matrices of 16-bit elements. A tile is 64 neighbouring elements of `tile_lines` lines, and arrives swizzled.
typedef struct {
    global const uchar *start;
    long line_bytes;
    uint length, lines, tile_lines;
} MappedMatrix;

#define SET_FIELD(field, value) SM_90A "tensormap.replace.tile." field ".shared::cta.b1024." value ";\n"

// A whole warp writes `count` maps by way of `drafts`, one for the matrix of each of its first lanes. A third axis, in
// steps of 16 bytes, leads to a batch's other matrices.
INLINE void make_tensor_maps(int count, global uchar *maps, local uchar *drafts, MappedMatrix matrix) {
    const uint lane = get_local_id(0) % WARP;
#if !PTX
    if (get_local_id(0) < count) *(global MappedMatrix *)(maps + lane * TENSOR_MAP_BYTES) = matrix;
    barrier(CLK_GLOBAL_MEM_FENCE);
#else
    UNROLL for (int i = 0; i < count; i++)((local uint *)(drafts + i * TENSOR_MAP_BYTES))[lane] = 0;
    warp_barrier();
    // clang-format off
    if (lane < count)
        __asm__ volatile(
            SET_FIELD("global_address", "b64 [%0], %1") SET_FIELD("rank", "b32 [%0], 2")
            SET_FIELD("box_dim", "b32 [%0], 0, 64") SET_FIELD("box_dim", "b32 [%0], 1, %5")
            SET_FIELD("box_dim", "b32 [%0], 2, 1")
            SET_FIELD("global_dim", "b32 [%0], 0, %3") SET_FIELD("global_dim", "b32 [%0], 1, %4")
            SET_FIELD("global_dim", "b32 [%0], 2, %7")
            SET_FIELD("global_stride", "b64 [%0], 0, %2") SET_FIELD("global_stride", "b64 [%0], 1, %6")
            SET_FIELD("element_stride", "b32 [%0], 0, 1") SET_FIELD("element_stride", "b32 [%0], 1, 1")
            SET_FIELD("element_stride", "b32 [%0], 2, 1")
            SET_FIELD("elemtype", "b32 [%0], 1") SET_FIELD("interleave_layout", "b32 [%0], 0")
            SET_FIELD("swizzle_mode", "b32 [%0], 3") SET_FIELD("fill_mode", "b32 [%0], 0")
            :
            : "r"(shared_address(drafts + lane * TENSOR_MAP_BYTES)), "l"(matrix.start), "l"(matrix.line_bytes),
              "r"(matrix.length), "r"(matrix.lines), "r"(matrix.tile_lines), "l"(16l), "r"(MATRIX_STEPS)
            : "memory");
    // clang-format on
    warp_barrier();
    UNROLL for (int i = 0; i < count; i++) {
        __asm__ volatile(SM_90A
                         "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned "
                         "[%0], [%1], 128;\n"
                         :
                         : "l"(maps + i * TENSOR_MAP_BYTES), "r"(shared_address(drafts + i * TENSOR_MAP_BYTES))
                         : "memory");
    }
#endif
}

#if PTX
// The same warp calls this before it uses them. ptxas does not wait for the fences, so an empty group of copies does.
INLINE void acquire_tensor_maps(int count, global const uchar *maps) {
    UNROLL for (int i = 0; i < count; i++) {
        __asm__ volatile(SM_90A "fence.proxy.tensormap::generic.acquire.gpu [%0], 128;\n"
                         :
                         : "l"(maps + i * TENSOR_MAP_BYTES)
                         : "memory");
    }
    __asm__ volatile(SM_90A "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;\n" ::: "memory");
}
#endif

#define COPY_TILE "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
#define TILE_OPERANDS \
    "r"(shared_address(to)), "l"(map), "r"(element), "r"(line), "r"(matrix), "r"(shared_address(mbarrier))

// One item starts the copy of a tile, with zeros for what lies past the matrix. `matrix` is an offset, in 16 bytes.
// A multicast goes to the same place in each work-group of the cluster, and reports to each one's mbarrier.
INLINE void copy_tile(
    local uchar *to, global const uchar *map, uint element, uint line, uint matrix, local Mbarrier *mbarrier,
    bool is_multicast
) {
#if !PTX
    const MappedMatrix from = *(global const MappedMatrix *)map;
    ROLLED for (uint i = 0; i < 64 * from.tile_lines; i++) {
        const uint x = element + i % 64, y = line + i / 64;
        const bool is_inside = x < from.length && y < from.lines;
        *(local ushort *)(to + swizzled(2 * i)) =
            is_inside ? load_bits(F16, from.start + 16l * matrix + y * from.line_bytes, x) : 0;
    }
#else
    if (is_multicast)
        __asm__ volatile(SM_90A COPY_TILE ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;\n"
                         :
                         : TILE_OPERANDS, "h"((ushort)((1 << CLUSTER) - 1))
                         : "memory");
    else __asm__ volatile(SM_90A COPY_TILE " [%0], [%1, {%2, %3, %4}], [%5];\n" : : TILE_OPERANDS : "memory");
#endif
}
