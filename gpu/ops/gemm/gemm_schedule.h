// The order in which persistent work-groups take the tiles of a product. Any warp can follow it by itself.
//
// Tiles are numbered matrix by matrix, or expert by expert. Within one they run down a band of BAND tiles and then to
// the right, so that those in work at one time cover about a square, and share their operands in the L2 cache.
#include "gemm_tiles.h"
#include "vendor.h"

#define BAND 16
// Of tiles that are 16 rows taller than a multiple of 64, only as many are that tall as spare one more tile.
#define LOW_HEIGHT (HEIGHT > 64 ? HEIGHT / 64 * 64 : HEIGHT)
#define WINDOW (PTX ? WARP : 1)  // the experts that are searched at once, one by each lane

typedef struct {
    uint number;  // of the next tile; in a grouped GEMM, from the window's first
    uint expert, row;  // the window's first
} Schedule;

// The rows of a matrix or an expert, and a tile's number among its own.
typedef struct {
    uint batch, start, end, number;
} Owner;

INLINE Schedule first_of_schedule(void) {
    const Schedule schedule = {get_group_id(0), 0, 0};
    return schedule;
}

INLINE uint from_lane(uint value, uint lane) { return PTX ? shuffle_from(value, lane, 0) : value; }

INLINE uint count_lanes(bool is_counted) {
    uint lanes = is_counted;
#if PTX
    __asm__ volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; vote.sync.ballot.b32 %0, p, 0xffffffff; }" : "+r"(lanes));
#endif
    return popcount(lanes);
}

// The spare rows count as one more expert. False past them.
INLINE bool find_expert(Owner *owner, Schedule *at, const GemmArgs *args, Source offsets) {
    const uint lane = get_local_id(0) % WINDOW;
    ROLLED for (; at->expert <= args->offsets.count; at->expert += WINDOW) {
        const uint expert = at->expert + lane;
        const long given = expert < args->offsets.count ? offset_at(offsets, args->offsets, expert) : args->rows;
        const uint end = scan_lanes(true, clamp(given, (long)at->row, (long)args->rows));
        const uint end_before = from_lane(end, lane - 1), start = lane ? end_before : at->row;
        const uint own = (end - start + HEIGHT - 1) / HEIGHT * args->column_tiles.value, tiles = scan_lanes(false, own);
        const uint found = count_lanes(tiles <= at->number);
        if (found < WINDOW) {
            owner->batch = at->expert + found, owner->number = at->number - from_lane(tiles - own, found);
            owner->start = from_lane(start, found), owner->end = from_lane(end, found);
            return true;
        }
        at->number -= from_lane(tiles, WINDOW - 1), at->row = from_lane(end, WINDOW - 1);
    }
    return false;
}

// False if the work-group has no tile left.
INLINE bool next_tile(Tile *tile, Schedule *at, const GemmArgs *args, Source offsets) {
    const uint across = args->column_tiles.value;
    Owner owner = {quotient(quotient(at->number, args->column_tiles), args->row_tiles), 0, args->rows, 0};
    owner.number = at->number - owner.batch * args->row_tiles.value * across;
    if (offsets && !find_expert(&owner, at, args, offsets)) return false;
    at->number += get_num_groups(0);
    UNROLL for (int axis = BATCH_RANK - 1; axis >= 0; axis--) {
        tile->batch[axis] = take_digit(&owner.batch, args->batch[axis]);
    }
    tile->is_spare = owner.batch;  // it lies past the last matrix

    const uint above = quotient(owner.number, args->column_tiles) / BAND * BAND, within = owner.number - above * across;
    const uint down = (owner.end - owner.start + HEIGHT - 1) / HEIGHT, band = min(down - above, (uint)BAND);
    const uint column = band > 1 ? within / band : within;
    tile->column = column * WIDTH;
    const uint number = above + within - column * band, rows = owner.end - owner.start;
    const uint tall = (max(rows, down * LOW_HEIGHT) - down * LOW_HEIGHT + 15) / 16;
    tile->row = owner.start + number * LOW_HEIGHT + min(number, tall) * 16;
    tile->rows = min(owner.end - tile->row, number < tall ? HEIGHT : (uint)LOW_HEIGHT);
    if (!CODE_BITS && !offsets)
        tile->row = number * args->tile_rows, tile->rows = min(rows - tile->row, args->tile_rows);
    return offsets || !tile->is_spare;
}
