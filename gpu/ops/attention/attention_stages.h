// How k, v and the queries reach local memory in attention_tensor.cl, which lists the macros.
#include "attention_mma.h"
#include "ring.h"

#define ITEMS (2 * ROWS)
#define K_PANELS ((DEPTH + PANEL - 1) / PANEL)
#define V_PANELS (WIDTH / PANEL)
#define STAGE_BYTES ((K_PANELS + V_PANELS) * PANEL_BYTES)
#define QUERIES_START (STAGES * STAGE_BYTES)
#define QUERIES_BYTES (K_PANELS * ROWS * 128)
#define ONES_START (QUERIES_START + (1 + HAS_PRODUCER) * QUERIES_BYTES)
#define COPIERS (HAS_PRODUCER ? WARPGROUP : ITEMS)
#define COPIED_ROWS (COPIERS / 8)  // at once: eight items share a row of a panel

typedef struct {
    const AttentionArgs *args;
    Tile tile;
    Keys walk;
    int blocks;
    Query queries[2];
    global const uchar *v, *mask, *next_k, *next_v;  // the last two: the item's first bytes of the next stage
    global uchar *y;
    local uchar *tiles;
    local int *cleaned;  // tells where a value that is not finite was set to 0
    Exchange exchange;
    uint queries_start;
#if HAS_PRODUCER
    local RingBarriers *ring;
#endif
} TileContext;

INLINE uint copier(void) { return (uint)get_local_id(0) % COPIERS; }

INLINE bool all_rows_see(const TileContext *job, int block) {
    return block >= job->tile.all.first && block + BLOCK <= job->tile.all.end;
}

INLINE bool may_hide_values(const TileContext *job, int round) {
    return round > 0 && (MASK_TYPE != NO_MASK || !all_rows_see(job, job->walk.first + (round - 1) * BLOCK));
}

INLINE void start_tile(TileContext *job, Source k, Source lengths, Source query_lengths, uint number) {
    const AttentionArgs *args = job->args;
    job->tile = numbered_tile(args, lengths, query_lengths, number, ROWS, WIDTH, &job->walk);
    job->blocks = max((job->walk.end - job->walk.first + BLOCK - 1) / BLOCK, 1);
    const long key = job->walk.first + copier() / 8;
    job->next_k = k + 2 * (job->tile.k + key * args->k.row) + copier() % 8 * 16;
    job->next_v = job->v + 2 * (job->tile.v + (key - BLOCK) * args->v.row + job->tile.column) + copier() % 8 * 16;
}

// How many of the item's 16 bytes of a panel's row exist.
INLINE uint bytes_in(int panel, int columns) {
    return 2 * clamp(columns - panel * PANEL - (int)get_local_id(0) % 8 * 8, 0, 8);
}

// A block of k or v, of whose keys `keys` exist. The rest are zeros.
INLINE void fetch_block(int panels, local uchar *to, global const uchar *from, long row_bytes, int keys, int columns) {
    const int item = copier();
    to += swizzled(item * 16);
#define COPY_EACH(bytes)                                                                               \
    UNROLL_ON_GPU for (int i = 0; i < BLOCK / COPIED_ROWS * panels; i++) {                             \
        const int row = i / panels * COPIED_ROWS, panel = i % panels;                                  \
        copy_async(to + panel * PANEL_BYTES + row * 128, from + row * row_bytes + panel * 128, bytes); \
    }
    if (PTX && FILLS_PANELS && keys >= BLOCK) {
        COPY_EACH(16)
    } else {
        COPY_EACH(row + item / 8 < keys ? bytes_in(panel, columns) : 0)
    }
}

// Stages must be fetched in order.
INLINE void fetch_stage(TileContext *job, int stage, uint slot) {
    const AttentionArgs *args = job->args;
    local uchar *to = job->tiles + slot * STAGE_BYTES;
    const int keys = job->walk.end - job->walk.first - stage * BLOCK;
    if (stage < job->blocks) fetch_block(K_PANELS, to, job->next_k, 2 * args->k.row, keys, args->depth);
    if (stage <= job->blocks && (stage > 0 || !PTX))
        fetch_block(
            V_PANELS, to + K_PANELS * PANEL_BYTES, job->next_v, 2 * args->v.row, stage ? keys + BLOCK : 0,
            args->width - job->tile.column
        );
    job->next_k += 2 * BLOCK * args->k.row, job->next_v += 2 * BLOCK * args->v.row;
}

INLINE void fetch_queries(const TileContext *job, Source q) {
    const uint item = copier();
    UNROLL_ON_GPU for (int row = 0; row < ROWS; row += COPIED_ROWS) {
        const Query query = query_at(job->args, &job->tile, row + item / 8);
        global const uchar *from =
            q + 2 * row_offset(&job->args->q, job->tile.batch, query.head, query.t) + item % 8 * 16;
        UNROLL_ON_GPU for (int panel = 0; panel < K_PANELS; panel++) {
            const uint bytes = FILLS_PANELS ? 16 : bytes_in(panel, job->args->depth);
            local uchar *to = job->tiles + job->queries_start + (panel * ROWS + row) * 128 + swizzled(item * 16);
            copy_async(to, from + panel * 128, query.t < job->tile.queries ? bytes : 0);
        }
    }
}

// Sets the values that are not finite to 0, among those that the item copied. Returns whether there were any.
INLINE bool clean_values(local uchar *values) {
    const uint field = V_TYPE == F16 ? 0x7C007C00u : 0x7F807F80u, unit = field & ~(field << 1);
    local uint4 *own = (local uint4 *)(values + swizzled(copier() * 16));
    uint4 carries = 0;
    UNROLL_ON_GPU for (int i = 0; i < V_PANELS * PANEL_BYTES / 16; i += COPIERS) carries |= (own[i] & field) + unit;
    if (!((carries.x | carries.y | carries.z | carries.w) & 0x80008000u)) return false;
    ROLLED for (int i = 0; i < V_PANELS * PANEL_BYTES / 16; i += COPIERS) own[i] &=
        ~((((own[i] & field) + unit) >> 15 & 0x10001u) * 0xFFFFu);
    return true;
}

#if HAS_PRODUCER
// The queries have two places. With at most four slots, the tile before last has left its own once a slot is free.
// `cleaned` has a word for each slot, and there a byte for each copying warp.
INLINE void produce_tile(TileContext *job, Source q, RingPlace *at) {
    ROLLED for (int stage = 0; stage <= job->blocks; stage++, advance(at)) {
        wait_until_empty(job->ring, *at);
        if (stage == 0) fetch_queries(job, q);
        fetch_stage(job, stage, at->slot);
        if (!may_hide_values(job, stage)) {
            arrive_after_copies(job->ring->full + at->slot);
            continue;
        }
        commit_copies(), wait_copies(0);
        uint found = clean_values(job->tiles + at->slot * STAGE_BYTES + K_PANELS * PANEL_BYTES);
        __asm__ volatile("redux.sync.or.b32 %0, %0, 0xffffffff;" : "+r"(found));
        if (copier() % WARP == 0) ((local uchar *)(job->cleaned + at->slot))[copier() / WARP] = found;
        __asm__ volatile("mbarrier.arrive.shared::cta.b64 _, [%0];"
                         :
                         : "r"(shared_address(job->ring->full + at->slot))
                         : "memory");
    }
}
#endif
