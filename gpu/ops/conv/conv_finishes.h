// The epilogues of a set of COLUMNS in local memory, from where an item takes those of RUN neighbours at a time.
#include "epilogue.h"

// What differs between the columns' epilogues, laid out for wide loads.
typedef struct __attribute__((aligned(16))) {
    uint integer_biases[COLUMNS];
    float float_biases[COLUMNS], own[POST_OWN + 1][COLUMNS];
    float shared[POST_SHARED + 1];
#ifdef POST_TABLE_ENTRY
    float table[256];
#endif
} Finishes;

// The whole work-group calls this.
INLINE void keep_table(local Finishes *finishes, PostTable post) {
#ifdef POST_TABLE_ENTRY
    post_fill_table(finishes->table, post);
#endif
}

INLINE void keep_finish(local Finishes *finishes, uint column, Finish finish, uint correction) {
    finishes->integer_biases[column] = finish.integer_bias + correction;
    finishes->float_biases[column] = finish.float_bias;
    UNROLL for (int p = 0; p < POST_OWN; p++) finishes->own[p][column] = finish.post.own[p];
    UNROLL for (int p = 0; p < POST_SHARED; p++) {
        if (column == 0) finishes->shared[p] = finish.post.shared[p];
    }
}

// The values of the RUN columns from `first` on.
INLINE void load_columns(uint *words, local const void *values, uint first) {
    UNROLL for (int i = 0; i < RUN; i += 4) {
        const Pack pack = load_local(I32, RUN < 4 ? RUN : 4, (local const uchar *)values, first + i);
        UNROLL for (int k = 0; k < (RUN < 4 ? RUN : 4); k++) words[i + k] = pack.words[k];
    }
}

// Without the integer biases, from which sums start.
INLINE void load_finishes(Finish *finishes, local const Finishes *all, uint first) {
    uint biases[RUN], own[POST_OWN + 1][RUN];
    load_columns(biases, all->float_biases, first);
    UNROLL for (int p = 0; p < POST_OWN; p++) load_columns(own[p], all->own[p], first);
    UNROLL for (int i = 0; i < RUN; i++) {
        finishes[i].integer_bias = 0, finishes[i].float_bias = as_float(biases[i]);
        UNROLL for (int p = 0; p < POST_SHARED; p++) finishes[i].post.shared[p] = all->shared[p];
        UNROLL for (int p = 0; p < POST_OWN; p++) finishes[i].post.own[p] = as_float(own[p][i]);
#ifdef POST_TABLE_ENTRY
        finishes[i].post.table = all->table;
#endif
    }
}
