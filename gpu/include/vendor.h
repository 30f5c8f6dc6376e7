// NVIDIA's instructions, each behind a function that has a portable body too, so that any device runs the indexing of
// the kernels that use them. PTX is the compute capability, and is defined only for a PTX variant on such a device.
//
// Functions that take an Exchange move values between the 32 items of a warp. Their portable bodies go through local
// memory and barriers, so the whole work-group must call them together.
#include "memory.h"

#ifndef PTX
#define PTX 0
#endif

#define WARP 32
#define WARPGROUP 128

typedef local uint *Exchange;
#define EXCHANGE_WORDS(group_size) (PTX ? 1 : 6 * (group_size))

INLINE uint shared_address(local const void *pointer) { return (uint)(size_t)pointer; }

// The value that another lane of the warp passes.
INLINE uint shuffle_from(uint value, uint lane, Exchange exchange) {
#if PTX
    __asm__ volatile("shfl.sync.idx.b32 %0, %0, %1, 31, 0xffffffff;" : "+r"(value) : "r"(lane));
#else
    exchange[get_local_id(0)] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    value = exchange[get_local_id(0) / WARP * WARP + lane % WARP];
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    return value;
}

// A value that is the same in the whole warp. Knowing that, the compiler keeps it in one register for all lanes.
INLINE uint warp_uniform(uint value) { return PTX ? shuffle_from(value, 0, 0) : value; }

// sum plus the four products of the bytes of a and b, each I8 or U8. It wraps.
INLINE uint dot_bytes(int a_dtype, uint a, int b_dtype, uint b, uint sum) {
#if PTX
#define DP4A(types) __asm__("dp4a." types " %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b))
    if (a_dtype == I8 && b_dtype == I8) DP4A("s32.s32");
    else if (a_dtype == I8) DP4A("s32.u32");
    else if (b_dtype == I8) DP4A("u32.s32");
    else DP4A("u32.u32");
#else
    UNROLL for (int i = 0; i < 32; i += 8)
        sum += (int)to_integer(a_dtype, a >> i & 0xFF) * (int)to_integer(b_dtype, b >> i & 0xFF);
#endif
    return sum;
}

// (bits & mask) ^ flips. With two constants the compiler would take two instructions.
INLINE uint masked_and_flipped(uint bits, uint mask, uint flips) {
#if PTX
    __asm__("lop3.b32 %0, %0, %1, %2, 0x6A;" : "+r"(bits) : "r"(mask), "r"(flips));
    return bits;
#else
    return (bits & mask) ^ flips;
#endif
}

// One half of a word in both halves. In this form it costs nothing as an operand of the arithmetic below.
INLINE uint half_twice(uint word, bool is_upper) {
#if PTX
    if (is_upper) __asm__("{ .reg .b16 l, u; mov.b32 {l, u}, %0; mov.b32 %0, {u, u}; }" : "+r"(word));
    else __asm__("{ .reg .b16 l, u; mov.b32 {l, u}, %0; mov.b32 %0, {l, l}; }" : "+r"(word));
    return word;
#else
    return (is_upper ? word >> 16 : word & 0xFFFF) * 0x10001;
#endif
}

// Arithmetic on words that hold two F16 or two BF16, rounded to even. A difference must be exact in f32.
#if PTX >= 90
#define ON_PAIRS(name, operator)                                                 \
    if (dtype == F16) __asm__(name ".rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b)); \
    else __asm__(name ".rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));             \
    return a
#else
#define ON_PAIRS(name, operator)                                                             \
    return from_float(dtype, to_float(dtype, a & 0xFFFF) operator to_float(dtype, b & 0xFFFF)) | \
           from_float(dtype, to_float(dtype, a >> 16) operator to_float(dtype, b >> 16)) << 16
#endif
INLINE uint subtract_pairs(int dtype, uint a, uint b) { ON_PAIRS("sub", -); }
INLINE uint multiply_pairs(int dtype, uint a, uint b) { ON_PAIRS("mul", *); }

// 16 aligned bytes, marked to be the last that leave the L2 cache.
INLINE Pack load_lingering(global const uchar *from) {
#if PTX >= 80
    Pack pack = zero_pack();
    __asm__("{ .reg .b64 policy; createpolicy.fractional.L2::evict_last.b64 policy, 1.0;"
            "ld.global.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], policy; }"
            : "=r"(pack.words[0]), "=r"(pack.words[1]), "=r"(pack.words[2]), "=r"(pack.words[3]) : "l"(from));
    return pack;
#else
    return load_aligned(U8, 16, from, 0);
#endif
}

// Starts to copy the first `bytes` of 16, and to zero the rest. Both sides are aligned to 16 bytes.
INLINE void copy_async(local uchar *to, global const uchar *from, uint bytes) {
#if PTX >= 80
    __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(bytes)
                     : "memory");
#else
    store_local(U8, 16, to, 0, load_pack(U8, 16, from, 0, bytes));
#endif
}

// Closes the item's current batch of copies.
INLINE void commit_copies(void) {
#if PTX >= 80
    __asm__ volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits until at most `pending` of the item's batches, up to 4, are unfinished. Other items need a barrier as well.
INLINE void await_copies(int pending) {
#if PTX >= 80
    if (pending <= 0) __asm__ volatile("cp.async.wait_group 0;" ::: "memory");
    else if (pending == 1) __asm__ volatile("cp.async.wait_group 1;" ::: "memory");
    else if (pending == 2) __asm__ volatile("cp.async.wait_group 2;" ::: "memory");
    else if (pending == 3) __asm__ volatile("cp.async.wait_group 3;" ::: "memory");
    else __asm__ volatile("cp.async.wait_group 4;" ::: "memory");
#endif
}

// Counts finished bulk copies. Item 0 opens it, and a barrier comes before any wait.
typedef ulong Arrival;

INLINE void open_arrivals(local Arrival *arrivals, int count) {
#if PTX >= 90
    UNROLL for (int i = 0; i < count; i++)
        __asm__ volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(arrivals + i)) : "memory");
    __asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// The whole work-group starts one copy of a multiple of 16 bytes, which the copy engine then makes alone.
INLINE void copy_bulk(local uchar *to, global const uchar *from, uint bytes, local Arrival *arrival) {
#if PTX >= 90
    if (get_local_id(0)) return;
    __asm__ volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(arrival)), "r"(bytes)
                     : "memory");
    if (bytes)
        __asm__ volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                         ::"r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(arrival)) : "memory");
#else
    for (uint at = 16 * get_local_id(0); at < bytes; at += 16 * get_local_size(0)) copy_async(to + at, from + at, 16);
#endif
}

// Waits for the arrival's copy of this number, counted from 0. Call await_copies and a barrier too.
INLINE void await_bulk(local Arrival *arrival, uint number) {
#if PTX >= 90
    uint is_done = 0;
    while (!is_done)
        __asm__ volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                         : "=r"(is_done) : "r"(shared_address(arrival)), "r"(number & 1) : "memory");
#endif
}

// Four matrices of 8 rows of 16 bytes. Lane 8m + r names row r of matrix m by its offset in `tiles`, and lane l
// receives word l % 4 of row l / 4 of each matrix.
INLINE void load_matrices(uint *words, local const uchar *tiles, uint offset, Exchange exchange) {
#if PTX >= 75
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "r"(shared_address(tiles) + offset) : "memory");
#else
    const uint item = get_local_id(0), lane = item % WARP;
    exchange[item] = offset;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int m = 0; m < 4; m++)
        words[m] = ((local const uint *)(tiles + exchange[item - lane + 8 * m + lane / 4]))[lane % 4];
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
}

// Tensor cores, for a program that defines MMA_A and MMA_B: both F16, both BF16, or each I8 or U8. One step adds the
// products of 32 bytes of k to each sum. Sums are held as bits: those of an f32, or of an i32 that wraps.
#ifdef MMA_A

#if IS_FLOAT(MMA_A) && !PTX
#include "hopper.h"
#endif

#if MMA_A == F16
#define MMA_OPERANDS ".f16.f16"
#elif MMA_A == BF16
#define MMA_OPERANDS ".bf16.bf16"
#elif MMA_A == I8 && MMA_B == I8
#define MMA_OPERANDS ".s8.s8"
#elif MMA_A == I8
#define MMA_OPERANDS ".s8.u8"
#elif MMA_B == I8
#define MMA_OPERANDS ".u8.s8"
#else
#define MMA_OPERANDS ".u8.u8"
#endif

#if IS_FLOAT(MMA_A)
#define MMA_NAME "mma.sync.aligned.m16n8k16.row.col.f32" MMA_OPERANDS ".f32"
#define WGMMA_NAME(n) "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32" MMA_OPERANDS
#else
#define MMA_NAME "mma.sync.aligned.m16n8k32.row.col.s32" MMA_OPERANDS ".s32"
#define WGMMA_NAME(n) "wgmma.mma_async.sync.aligned.m64n" #n "k32.s32" MMA_OPERANDS
#endif

#if !PTX
static uint emulate_step(uint sum, Pack a, Pack b) {
#if IS_FLOAT(MMA_A)
    // Most of a small problem's tile is zeros. Times finite factors, they leave the sum as it is.
    const uint field = MMA_A == F16 ? 0x7C007C00u : 0x7F807F80u, unit = field & ~(field << 1);
    uint in_a = 0, in_b = 0, carries = 0;
    for (int w = 0; w < 8; w++) {
        in_a |= a.words[w], in_b |= b.words[w];
        carries |= ((a.words[w] & field) + unit) | ((b.words[w] & field) + unit);
    }
    if (!(in_a && in_b) && !(carries & 0x80008000u)) return sum;
    return as_uint(hopper_step(MMA_A, as_float(sum), a, b));
#else
    for (int w = 0; w < 8; w++) sum = dot_bytes(MMA_A, a.words[w], MMA_B, b.words[w], sum);
    return sum;
#endif
}

// Row r of a warp's 16 by 32 bytes, whose lanes left their four words at `words`, six words apart.
INLINE Pack exchanged_row(Exchange words, uint r) {
    Pack row;
    for (int w = 0; w < 8; w++) row.words[w] = words[6 * (r % 8 * 4 + w % 4) + w / 4 * 2 + r / 8];
    return row;
}
#endif

// One step on a warp's 16 by 8 sums. With g = lane / 4 and t = lane % 4: a[i] is word t + i / 2 * 4 of row
// g + i % 2 * 8, b[i] is word t + 4i of column g, and sums[i] lies in row g + i / 2 * 8 and column 2t + i % 2.
INLINE void warp_mma(uint *sums, const uint *a, const uint *b, Exchange exchange) {
#if PTX
    __asm__(MMA_NAME " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
    const uint item = get_local_id(0), lane = item % WARP;
    for (int i = 0; i < 6; i++) exchange[6 * item + i] = i < 4 ? a[i] : b[i - 4];
    barrier(CLK_LOCAL_MEM_FENCE);
    const Exchange words = exchange + 6 * (item - lane);
    _Pragma("unroll 1") for (int i = 0; i < 4; i++) {
        Pack column;
        for (int w = 0; w < 8; w++) column.words[w] = words[6 * ((lane % 4 * 2 + i % 2) * 4 + w % 4) + 4 + w / 4];
        sums[i] = emulate_step(sums[i], exchanged_row(words, lane / 4 + i / 2 * 8), column);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
}

// Where rows of 32 bytes lie in `tiles`, a local array that is aligned to 1024 bytes. Adding bytes / 16 moves it.
typedef ulong Operand;

// Eight rows keep their first 16 bytes side by side, and their second 16 bytes `half_step` further on. The next eight
// rows follow after `group_step`. All three numbers are multiples of 16.
INLINE Operand split_operand(local const uchar *tiles, uint offset, uint half_step, uint group_step) {
    return upsample(group_step / 16, (((PTX ? shared_address(tiles) : 0) + offset) / 16 & 0x3FFF) + (half_step << 12));
}

// Rows lie 128 bytes apart from a multiple of 1024 on, and hold four steps. Their bytes lie where `swizzled` says.
INLINE Operand swizzled_operand(local const uchar *tiles, uint offset) {
    return split_operand(tiles, offset, 16, 1024) | 1ul << 62;
}

// The same as an addition, but cheaper: no carry reaches the upper word.
INLINE Operand moved_operand(Operand operand, uint chunks) {
    return upsample((uint)(operand >> 32), (uint)operand + chunks);
}

INLINE uint swizzled(uint offset) { return offset ^ (offset >> 3 & 0x70); }

INLINE uint operand_offset(local const uchar *tiles, Operand operand, uint row, uint second_half) {
    const uint start = ((uint)operand & 0x3FFF) * 16, half_step = ((uint)operand >> 16) * 16;
    const uint group = start + row / 8 * ((uint)(operand >> 32) & 0x3FFF) * 16 + second_half * half_step;
    return (operand >> 62 ? swizzled(group + row % 8 * 128) : group + row % 8 * 16) - (PTX ? shared_address(tiles) : 0);
}

// wgmma needs the target sm_90a, which no build option selects. gpu/runtime/programs.py removes this comment mark from the PTX
// text and builds that. Where this fails it defines WGMMA as 0, and mma.sync does the same work.
#ifndef WGMMA
#define WGMMA (PTX == 90)
#endif
#define SM_90A "\n//sm_90a "

#define SUMS_4(i) "+r"(sums[i]), "+r"(sums[i + 1]), "+r"(sums[i + 2]), "+r"(sums[i + 3])
#define SUMS_8(i) SUMS_4(i), SUMS_4(i + 4)
#define SUMS_16(i) SUMS_8(i), SUMS_8(i + 8)
#define SUMS_32(i) SUMS_16(i), SUMS_16(i + 16)
#define SUMS_64(i) SUMS_32(i), SUMS_32(i + 32)
#define SUMS_48(i) SUMS_32(i), SUMS_16(i + 32)
#define SUMS_72(i) SUMS_64(i), SUMS_8(i + 64)
#define TEN(d) ",%" #d "0,%" #d "1,%" #d "2,%" #d "3,%" #d "4,%" #d "5,%" #d "6,%" #d "7,%" #d "8,%" #d "9"
#define NAMES_10 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9"
#define NAMES_30 NAMES_10 TEN(1) TEN(2)
#define NAMES_60 NAMES_30 TEN(3) TEN(4) TEN(5)
#define WGMMA_FOR_EACH_N(issue)                                                                               \
    if (n == 8) issue(8, "%0,%1,%2,%3", SUMS_4(0), "%4", "%5", "%5,%6,%7,%8");                                \
    if (n == 16) issue(16, "%0,%1,%2,%3,%4,%5,%6,%7", SUMS_8(0), "%8", "%9", "%9,%10,%11,%12");               \
    if (n == 32) issue(32, NAMES_10 ",%10,%11,%12,%13,%14,%15", SUMS_16(0), "%16", "%17", "%17,%18,%19,%20"); \
    if (n == 64) issue(64, NAMES_30 ",%30,%31", SUMS_32(0), "%32", "%33", "%33,%34,%35,%36");                 \
    if (n == 96)                                                                                              \
        issue(96, NAMES_30 TEN(3) ",%40,%41,%42,%43,%44,%45,%46,%47", SUMS_48(0), "%48", "%49",               \
              "%49,%50,%51,%52");                                                                             \
    if (n == 128) issue(128, NAMES_60 ",%60,%61,%62,%63", SUMS_64(0), "%64", "%65", "%65,%66,%67,%68");       \
    if (n == 144)                                                                                             \
        issue(144, NAMES_60 TEN(6) ",%70,%71", SUMS_72(0), "%72", "%73", "%73,%74,%75,%76")
#if IS_FLOAT(MMA_A)
#define WGMMA_LOCAL_FLAGS ", 1, 1, 1, 0, 0;\n"
#define WGMMA_HELD_FLAGS ", 1, 1, 1, 0;\n"
#else
#define WGMMA_LOCAL_FLAGS ", 1;\n"
#define WGMMA_HELD_FLAGS ", 1;\n"
#endif
#define WGMMA_LOCAL(n, names, outputs, b_name, a_name, a_names)                                                 \
    __asm__ volatile(SM_90A WGMMA_NAME(n) " {" names "}, " a_name ", " b_name WGMMA_LOCAL_FLAGS \
                     : outputs : "l"(b), "l"(a))
#define WGMMA_HELD(n, names, outputs, b_name, a_name, a_names)                                                     \
    __asm__ volatile(SM_90A WGMMA_NAME(n) " {" names "}, {" a_names "}, " b_name WGMMA_HELD_FLAGS \
                     : outputs : "l"(b), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))

// Call this between writing operands to local memory, by stores or by copy_async, and the barrier before their use.
INLINE void publish_operands(void) {
#if WGMMA
    __asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// Warpgroup steps run in the background, in batches: begin_steps, the steps, commit_steps, and later await_steps.
INLINE void begin_steps(void) {
#if WGMMA
    __asm__ volatile(SM_90A "wgmma.fence.sync.aligned;\n" ::: "memory");
#endif
}

INLINE void commit_steps(void) {
#if WGMMA
    __asm__ volatile(SM_90A "wgmma.commit_group.sync.aligned;\n" ::: "memory");
#endif
}

// Waits until at most `pending` batches, up to 2, are unfinished.
INLINE void await_steps(int pending) {
#if WGMMA
    if (pending == 0) __asm__ volatile(SM_90A "wgmma.wait_group.sync.aligned 0;\n" ::: "memory");
    else if (pending == 1) __asm__ volatile(SM_90A "wgmma.wait_group.sync.aligned 1;\n" ::: "memory");
    else __asm__ volatile(SM_90A "wgmma.wait_group.sync.aligned 2;\n" ::: "memory");
#endif
}

// Keeps the compiler from moving a use of these registers across the begin_steps or await_steps beside it.
INLINE void pin_registers(int count, uint *words) {
#if WGMMA
    UNROLL for (int i = 0; i < count; i++) __asm__ volatile("" : "+r"(words[i])::"memory");
#endif
}

#if !PTX
static Pack operand_row(local const uchar *tiles, Operand operand, uint row) {
    Pack pack;
    for (int w = 0; w < 8; w++)
        pack.words[w] = ((local const uint *)(tiles + operand_offset(tiles, operand, row, w / 4)))[w % 4];
    return pack;
}
#endif

// As warpgroup_mma, with each warp's 16 rows of a held in registers as for warp_mma.
INLINE void warpgroup_mma_held(
    int n, uint *sums, const uint *a, local const uchar *tiles, Operand b, Exchange exchange
) {
    const uint item = get_local_id(0), lane = item % WARP;
#if WGMMA
    WGMMA_FOR_EACH_N(WGMMA_HELD);
#elif PTX
    UNROLL for (int column = 0; column < n; column += 16) {
        uint words[4];
        load_matrices(words, tiles, operand_offset(tiles, b, (column + lane / 16 * 8 + lane % 8) % n, lane / 8 % 2), 0);
        warp_mma(sums + column / 2, a, words, 0);
        if (n > 8) warp_mma(sums + column / 2 + 4, a, words + 2, 0);
    }
#else
    for (int i = 0; i < 4; i++) exchange[6 * item + i] = a[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    _Pragma("unroll 1") for (int i = 0; i < n / 2; i++) {
        const Pack row = exchanged_row(exchange + 6 * (item - lane), lane / 4 + i / 2 % 2 * 8);
        sums[i] = emulate_step(sums[i], row, operand_row(tiles, b, i / 4 * 8 + lane % 4 * 2 + i % 2));
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
}

// One step on the 64 by n sums of 128 neighbouring items; n is in WGMMA_FOR_EACH_N, and b has a row for each
// column. Warp w holds rows 16w to 16w + 15, and sums[4j] to sums[4j + 3] are those of warp_mma for columns from 8j on.
INLINE void warpgroup_mma(int n, uint *sums, local const uchar *tiles, Operand a, Operand b) {
    const uint lane = get_local_id(0) % WARP, first_row = get_local_id(0) % WARPGROUP / WARP * 16;
#if WGMMA
    WGMMA_FOR_EACH_N(WGMMA_LOCAL);
#elif PTX
    uint words[4];
    load_matrices(words, tiles, operand_offset(tiles, a, first_row + lane % 16, lane / 16), 0);
    warpgroup_mma_held(n, sums, words, tiles, b, 0);
#else
    _Pragma("unroll 1") for (int i = 0; i < n / 2; i++) {
        const Pack row = operand_row(tiles, a, first_row + lane / 4 + i / 2 % 2 * 8);
        sums[i] = emulate_step(sums[i], row, operand_row(tiles, b, i / 4 * 8 + lane % 4 * 2 + i % 2));
    }
#endif
}

#endif
