// Copies an operand into dense rows of whole 16-byte vectors, with zeros at their ends. An item makes one vector.
#include "addressing.h"

#define PER_VECTOR (16 / SIZE_OF(ELEMENT))

// `shape` counts vectors in place of columns. With `rows_first`, its last two axes are swapped, so that neighbouring
// items read neighbouring rows.
kernel GROUP_OF(GROUP) void gemm_rows(
    Source from, global uint4 *to, Placement matrix, Index shape, long count, long columns, int rows_first
) {
    const long flat = get_global_id(0), inner = shape.at[MAX_RANK - 1], outer = shape.at[MAX_RANK - 2];
    if (flat >= count) return;
    Index index = unflatten(flat, &shape);
    const long fast = index.at[MAX_RANK - 1], slow = index.at[MAX_RANK - 2];
    const long first = (rows_first ? slow : fast) * PER_VECTOR;
    index.at[MAX_RANK - 2] = rows_first ? fast : slow, index.at[MAX_RANK - 1] = -matrix.axes[MAX_RANK - 1].lower;
    const long row = offset_of(&matrix, &index);
    Pack pack = zero_pack();
    UNROLL for (int i = 0; i < PER_VECTOR; i++) {
        const long at = row + axis_offset(matrix.axes[MAX_RANK - 1], first + i);
        if (first + i < columns) pack_put(ELEMENT, &pack, i, load_bits(ELEMENT, from, at));
    }
    to[rows_first ? flat - slow * inner - fast + fast * outer + slow : flat] = vload4(0, pack.words);
}
