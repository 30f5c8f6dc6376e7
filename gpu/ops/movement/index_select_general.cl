// One element per item, in any layouts.
#include "index_select.h"

#define IN_PADS -1
#define OUTSIDE -2

// An output index becomes an input index through the table at `listed`, or if that is negative by first and step.
typedef struct {
    Index listed, first, step, length;
} IndexMaps;

// Indices come in the output's memory order: the host permutes every struct alike.
kernel GROUP_OF(GROUP) void index_select_general(
    Source x, Target y, PostTable post, global const int *restrict lists, IndexMaps maps, Placement from, Placement to,
    Placement feature_at, Index shape, Index written, long count, ulong fill
) {
    for (long flat = get_global_id(0); flat < count; flat += get_global_size(0)) {
        const Index index = unflatten(flat, &written);
        ulong bits = 0;
        if (is_inside(&index, &shape)) {
            Index source;
            long least = 0;
            UNROLL for (int a = 0; a < MAX_RANK; a++) {
                long at = maps.first.at[a] + maps.step.at[a] * index.at[a];
                if (at >= maps.length.at[a]) at = (ulong)at % (ulong)maps.length.at[a];
                source.at[a] = maps.listed.at[a] < 0 ? at : lists[maps.listed.at[a] + index.at[a]];
                least = min(least, source.at[a]);
            }
            bits = least == OUTSIDE ? fill : least == IN_PADS ? 0 : load_bits(SRC, x, offset_of(&from, &source));
            bits = finish_selected(bits, post, offset_of(&feature_at, &index));
        }
        store_bits(DST, y, offset_of(&to, &index), bits);
    }
}
