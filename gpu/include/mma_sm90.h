// The tensor cores of a warpgroup, which is four warps: wgmma, on sm_90. Elsewhere mma_sm80.h does the same work, and
// it lists the macros that both expect. vendor.h has the ground rules.
//
// wgmma reads B, and may read A, straight from local memory. As in CUTLASS, `ss` has both there, and `rs` has A in
// registers. PTX ISA: Asynchronous Warpgroup Level Matrix Multiply-Accumulate Instructions; Matrix Descriptor Format.
#include "mma_sm80.h"

// Where an operand's rows of 32 bytes lie in `tiles`, a local array that is aligned to 1024 bytes. In units of 16
// bytes, bits 0 to 13 hold the start, 16 to 29 the leading byte offset, and 32 to 45 the stride byte offset. The top two
// bits select a swizzle: 1 that of 128 bytes, and 3 that of 32.
typedef ulong MatrixDescriptor;

// A core matrix is the first 16 bytes of eight rows, side by side. Their second 16 bytes lie `leading_bytes` further
// on, and the next eight rows after `stride_bytes`. All three numbers are multiples of 16.
INLINE MatrixDescriptor
unswizzled_descriptor(local const uchar *tiles, uint offset, uint leading_bytes, uint stride_bytes) {
    const uint start = ((PTX ? shared_address(tiles) : 0) + offset) / 16 & 0x3FFF;
    return upsample(stride_bytes / 16, start + (leading_bytes << 12));
}

// Rows lie 128 bytes apart from a multiple of 1024 on, and hold four steps. Their bytes lie where `swizzled` says.
INLINE MatrixDescriptor swizzled_descriptor(local const uchar *tiles, uint offset) {
    return unswizzled_descriptor(tiles, offset, 16, 1024) | 1ul << 62;
}

// Rows lie 32 bytes apart from any multiple of 32 on, and the next eight after `stride_bytes`. Their bytes lie where
// `swizzled_32` says. cp.async fills this form twice as fast as core matrices, which part the halves of a sector.
INLINE MatrixDescriptor swizzled_32_descriptor(local const uchar *tiles, uint offset, uint stride_bytes) {
    return unswizzled_descriptor(tiles, offset, 16, stride_bytes) | 3ul << 62;
}

// Moves the start on by `chunks` of 16 bytes. It is cheaper than a 64-bit addition: no carry reaches the upper word.
INLINE MatrixDescriptor advance_descriptor(MatrixDescriptor descriptor, uint chunks) {
    return upsample((uint)(descriptor >> 32), (uint)descriptor + chunks);
}

INLINE uint swizzled(uint offset) { return offset ^ (offset >> 3 & 0x70); }

INLINE uint swizzled_32(uint offset) { return offset ^ (offset >> 3 & 0x10); }

INLINE uint descriptor_offset(local const uchar *tiles, MatrixDescriptor descriptor, uint row, uint second_half) {
    const uint start = ((uint)descriptor & 0x3FFF) * 16, leading_bytes = ((uint)descriptor >> 16) * 16;
    const uint group = start + row / 8 * ((uint)(descriptor >> 32) & 0x3FFF) * 16 + second_half * leading_bytes;
    const uint origin = PTX ? shared_address(tiles) : 0;
    if (descriptor >> 62 == 3) return swizzled_32(group + row % 8 * 32) - origin;
    return (descriptor >> 62 ? swizzled(group + row % 8 * 128) : group + row % 8 * 16) - origin;
}

// wgmma needs the target sm_90a, which no build option selects. The driver removes this comment mark from the PTX text
// and builds that. Where its probe fails, WGMMA is 0, and mma.sync does the same work.
#ifndef WGMMA
#define WGMMA (PTX == 90)
#endif
#define SM_90A "\n//sm_90a "

#if IS_FLOAT(MMA_A)
#define WGMMA_NAME(n) "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32" MMA_OPERANDS
#else
#define WGMMA_NAME(n) "wgmma.mma_async.sync.aligned.m64n" #n "k32.s32" MMA_OPERANDS
#endif

#define SUMS_4(i) "+r"(sums[i]), "+r"(sums[i + 1]), "+r"(sums[i + 2]), "+r"(sums[i + 3])
#define SUMS_8(i) SUMS_4(i), SUMS_4(i + 4)
#define SUMS_16(i) SUMS_8(i), SUMS_8(i + 8)
#define SUMS_32(i) SUMS_16(i), SUMS_16(i + 16)
#define SUMS_64(i) SUMS_32(i), SUMS_32(i + 32)
#define SUMS_48(i) SUMS_32(i), SUMS_16(i + 32)
#define SUMS_72(i) SUMS_64(i), SUMS_8(i + 64)
#define SUMS_128(i) SUMS_64(i), SUMS_64(i + 64)
#define TEN(d) ",%" #d "0,%" #d "1,%" #d "2,%" #d "3,%" #d "4,%" #d "5,%" #d "6,%" #d "7,%" #d "8,%" #d "9"
#define NAMES_10 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9"
#define NAMES_30 NAMES_10 TEN(1) TEN(2)
#define NAMES_60 NAMES_30 TEN(3) TEN(4) TEN(5)
#define NAMES_120 NAMES_60 TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11)
#define WGMMA_FOR_EACH_N(issue)                                                                                     \
    if (n == 8) issue(8, "%0,%1,%2,%3", SUMS_4(0), "%4", "%5", "%5,%6,%7,%8");                                      \
    if (n == 16) issue(16, "%0,%1,%2,%3,%4,%5,%6,%7", SUMS_8(0), "%8", "%9", "%9,%10,%11,%12");                     \
    if (n == 32) issue(32, NAMES_10 ",%10,%11,%12,%13,%14,%15", SUMS_16(0), "%16", "%17", "%17,%18,%19,%20");       \
    if (n == 64) issue(64, NAMES_30 ",%30,%31", SUMS_32(0), "%32", "%33", "%33,%34,%35,%36");                       \
    if (n == 96)                                                                                                    \
        issue(96, NAMES_30 TEN(3) ",%40,%41,%42,%43,%44,%45,%46,%47", SUMS_48(0), "%48", "%49", "%49,%50,%51,%52"); \
    if (n == 128) issue(128, NAMES_60 ",%60,%61,%62,%63", SUMS_64(0), "%64", "%65", "%65,%66,%67,%68");             \
    if (n == 144) issue(144, NAMES_60 TEN(6) ",%70,%71", SUMS_72(0), "%72", "%73", "%73,%74,%75,%76");              \
    if (n == 256)                                                                                                   \
    issue(256, NAMES_120 ",%120,%121,%122,%123,%124,%125,%126,%127", SUMS_128(0), "%128", "%129", "%129,%130,%131,%132")
#if IS_FLOAT(MMA_A)
#define WGMMA_SS_FLAGS ", 1, 1, 1, 0, 0;\n"
#define WGMMA_RS_FLAGS ", 1, 1, 1, 0;\n"
#else
#define WGMMA_SS_FLAGS ", 1;\n"
#define WGMMA_RS_FLAGS ", 1;\n"
#endif
#define WGMMA_SS(n, names, outputs, b_name, a_name, a_names) \
    __asm__ volatile(SM_90A WGMMA_NAME(n) " {" names "}, " a_name ", " b_name WGMMA_SS_FLAGS : outputs : "l"(b), "l"(a))
#define WGMMA_RS(n, names, outputs, b_name, a_name, a_names)                                    \
    __asm__ volatile(SM_90A WGMMA_NAME(n) " {" names "}, {" a_names "}, " b_name WGMMA_RS_FLAGS \
                     : outputs                                                                  \
                     : "l"(b), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))

// Call this between writing operands to local memory, by stores or by copy_async, and the barrier before their use.
INLINE void fence_async_proxy(void) {
#if WGMMA
    __asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// k-steps run in the background, in groups: wgmma_fence, the steps, wgmma_commit, and later wgmma_wait.
INLINE void wgmma_fence(void) {
#if WGMMA
    __asm__ volatile(SM_90A "wgmma.fence.sync.aligned;\n" ::: "memory");
#endif
}

INLINE void wgmma_commit(void) {
#if WGMMA
    __asm__ volatile(SM_90A "wgmma.commit_group.sync.aligned;\n" ::: "memory");
#endif
}

// Waits until at most `pending` groups, up to 2, are unfinished.
INLINE void wgmma_wait(int pending) {
#if WGMMA
    if (pending == 0) __asm__ volatile(SM_90A "wgmma.wait_group.sync.aligned 0;\n" ::: "memory");
    else if (pending == 1) __asm__ volatile(SM_90A "wgmma.wait_group.sync.aligned 1;\n" ::: "memory");
    else __asm__ volatile(SM_90A "wgmma.wait_group.sync.aligned 2;\n" ::: "memory");
#endif
}

// Keeps the compiler from moving a use of these registers across the wgmma_fence or wgmma_wait beside it.
INLINE void pin_registers(int count, uint *words) {
#if WGMMA
    UNROLL for (int i = 0; i < count; i++) __asm__ volatile("" : "+r"(words[i])::"memory");
#endif
}

#if !PTX
static Pack descriptor_row(local const uchar *tiles, MatrixDescriptor descriptor, uint row) {
    Pack pack;
    for (int w = 0; w < 8; w++)
        pack.words[w] = ((local const uint *)(tiles + descriptor_offset(tiles, descriptor, row, w / 4)))[w % 4];
    return pack;
}
#endif

// As wgmma_ss, with each warp's 16 rows of a held in registers as for mma_sync.
INLINE void wgmma_rs(
    int n, uint *sums, const uint *a, local const uchar *tiles, MatrixDescriptor b, Exchange exchange
) {
    const uint item = get_local_id(0), lane = item % WARP;
#if WGMMA
    WGMMA_FOR_EACH_N(WGMMA_RS);
#elif PTX
    UNROLL for (int column = 0; column < n; column += 16) {
        uint words[4];
        ldmatrix_x4(
            words, tiles, descriptor_offset(tiles, b, (column + lane / 16 * 8 + lane % 8) % n, lane / 8 % 2), 0
        );
        mma_sync(sums + column / 2, a, words, 0);
        if (n > 8) mma_sync(sums + column / 2 + 4, a, words + 2, 0);
    }
#else
    for (int i = 0; i < 4; i++) exchange[6 * item + i] = a[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    ROLLED for (int i = 0; i < n / 2; i++) {
        const Pack row = exchanged_row(exchange + 6 * (item - lane), lane / 4 + i / 2 % 2 * 8);
        sums[i] = emulate_step(sums[i], row, descriptor_row(tiles, b, i / 4 * 8 + lane % 4 * 2 + i % 2));
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
}

// One step on the 64 by n sums of 128 neighbouring items; n is in WGMMA_FOR_EACH_N, and b has a row for each
// column. Warp w holds rows 16w to 16w + 15, and sums[4j] to sums[4j + 3] are those of mma_sync for columns from 8j on.
INLINE void wgmma_ss(int n, uint *sums, local const uchar *tiles, MatrixDescriptor a, MatrixDescriptor b) {
    const uint lane = get_local_id(0) % WARP, first_row = get_local_id(0) % WARPGROUP / WARP * 16;
#if WGMMA
    WGMMA_FOR_EACH_N(WGMMA_SS);
#elif PTX
    uint words[4];
    ldmatrix_x4(words, tiles, descriptor_offset(tiles, a, first_row + lane % 16, lane / 16), 0);
    wgmma_rs(n, sums, words, tiles, b, 0);
#else
    ROLLED for (int i = 0; i < n / 2; i++) {
        const Pack row = descriptor_row(tiles, a, first_row + lane / 4 + i / 2 % 2 * 8);
        sums[i] = emulate_step(sums[i], row, descriptor_row(tiles, b, i / 4 * 8 + lane % 4 * 2 + i % 2));
    }
#endif
}
