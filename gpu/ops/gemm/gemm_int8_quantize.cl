// Quantizes the activations for the kernels of gemm_int8_operands.h. Four items share a run.
#include "gemm_int8_operands.h"

#define PART 8
#define PARTS (RUN / PART)

kernel GROUP_OF(GROUP) void gemm_int8_quantize(
    Source a, Target quantized, SPECIALIZABLE(GemmArgs, args), Divisor runs, Divisor rows, uint count
) {
    SPECIALIZE(GemmArgs, args);
    local uint4 maxima[GROUP / PARTS], sums[GROUP / PARTS];
    const uint item = get_local_id(0), wanted = get_group_id(0) * (GROUP / PARTS) + item / PARTS;
    uint number = min(wanted, count - 1);
    const uint run = take_digit(&number, runs), k = run * RUN + item % PARTS * PART;
    Target row = quantized + number * quantized_row_bytes(runs.value);
    Tile tile;
    tile.row = take_digit(&number, rows);
    UNROLL for (int axis = BATCH_RANK - 1; axis >= 0; axis--) tile.batch[axis] = take_digit(&number, args.batch[axis]);

    const long at = matrix_offset(&args.a, &tile, tile.row, k);
    Pack given = zero_pack();
    if (args.a.column == 1 && k + PART <= args.depth) given = load_whole(A_TYPE, PART, a, at);
    else {
        ROLLED for (int i = PART - 1; i >= 0; i--)
            pack_push(A_TYPE, PART, &given, k + i < args.depth ? load_bits(A_TYPE, a, at + i * args.a.column) : 0);
    }
    float x[PART];
    uint largest = 0;
    UNROLL for (int i = 0; i < PART; i++) {
        x[i] = to_float(A_TYPE, pack_get(A_TYPE, &given, i));
        largest = max(largest, magnitude_bits(x[i]));
    }
    ((local uint *)maxima)[item] = largest;
    barrier(CLK_LOCAL_MEM_FENCE);

    const uint4 each = maxima[item / PARTS];
    const float scale = run_scale(max(max(each.x, each.y), max(each.z, each.w)));
    Pack codes = zero_pack();
    int sum = 0;
    UNROLL for (int i = 0; i < PART; i++) {
        const int code = run_code(x[i], scale);
        pack_put(I8, &codes, CODE_BITS == 4 ? i % 2 * 4 + i / 2 : i, code & 0xFF);
        sum += code;
    }
    ((local uint *)sums)[item] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);

    if (wanted >= count) return;
    store_aligned(I8, PART, row, k, codes);
    const uint4 parts = sums[item / PARTS];
    if (item % PARTS == 0) {
        global uint2 *summaries = (global uint2 *)(row + (long)runs.value * RUN);
        summaries[run] = (uint2)(as_uint(scale), -(parts.x + parts.y + parts.z + parts.w));
    }
}
