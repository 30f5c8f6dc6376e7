// Copies from global to local memory that run in the background. vendor.h has the ground rules.
//
// cp.async (sm_80) moves 16 bytes for one item, which commits its copies in groups and waits for its own groups.
// A bulk copy (sm_90) moves any length for the work-group, and reports to an mbarrier, for which any item can wait.
// PTX ISA: cp.async, cp.async.bulk, mbarrier and createpolicy.
#include "vendor.h"

// 16 aligned bytes, marked to be the last that leave the L2 cache.
INLINE Pack load_evict_last(global const uchar *from) {
#if PTX >= 80
    Pack pack = zero_pack();
    __asm__(
        "{ .reg .b64 policy; createpolicy.fractional.L2::evict_last.b64 policy, 1.0;"
        "ld.global.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], policy; }"
        : "=r"(pack.words[0]), "=r"(pack.words[1]), "=r"(pack.words[2]), "=r"(pack.words[3])
        : "l"(from)
    );
    return pack;
#else
    return load_aligned(U8, 16, from, 0);
#endif
}

INLINE void prefetch_to_l2(global const uchar *address) {
#if PTX
    __asm__ volatile("prefetch.global.L2 [%0];" : : "l"(address));
#endif
}

// Any multiple of 16 aligned bytes, from sm_90 on.
INLINE void prefetch_bulk_to_l2(global const uchar *address, uint bytes) {
#if PTX >= 90
    __asm__ volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" : : "l"(address), "r"(bytes));
#endif
}

INLINE void prefetch_to_l1(global const uchar *address) {
#if PTX
    __asm__ volatile("prefetch.global.L1 [%0];" : : "l"(address));
#endif
}

// Starts to copy the first `bytes` of 16, and to zero the rest. Both sides are aligned to 16 bytes.
INLINE void copy_async(local uchar *to, global const uchar *from, uint bytes) {
#if PTX >= 80
    __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                     :
                     : "r"(shared_address(to)), "l"(from), "r"(bytes)
                     : "memory");
#else
    store_local(U8, 16, to, 0, load_pack(U8, 16, from, 0, bytes));
#endif
}

// Closes the item's current group of copies.
INLINE void commit_copies(void) {
#if PTX >= 80
    __asm__ volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits until at most `pending` of the item's groups are unfinished. Other items need a barrier as well.
INLINE void wait_copies(int pending) {
#if PTX >= 80
    if (pending <= 0) __asm__ volatile("cp.async.wait_group 0;" ::: "memory");
    else if (pending == 1) __asm__ volatile("cp.async.wait_group 1;" ::: "memory");
    else if (pending == 2) __asm__ volatile("cp.async.wait_group 2;" ::: "memory");
    else if (pending == 3) __asm__ volatile("cp.async.wait_group 3;" ::: "memory");
    else if (pending < 6) __asm__ volatile("cp.async.wait_group 4;" ::: "memory");
    else __asm__ volatile("cp.async.wait_group 6;" ::: "memory");
#endif
}

// A barrier in local memory, each of whose phases ends with one bulk copy. Item 0 initializes it, and a work-group
// barrier comes before any wait.
typedef ulong Mbarrier;

INLINE void init_mbarriers(local Mbarrier *mbarriers, int count) {
#if PTX >= 90
    UNROLL for (int i = 0; i < count; i++) {
        __asm__ volatile("mbarrier.init.shared::cta.b64 [%0], 1;" : : "r"(shared_address(mbarriers + i)) : "memory");
    }
    __asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// The whole work-group starts one copy of a multiple of 16 bytes, which the copy engine then makes alone.
INLINE void copy_bulk(local uchar *to, global const uchar *from, uint bytes, local Mbarrier *mbarrier) {
#if PTX >= 90
    if (get_local_id(0)) return;
    __asm__ volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                     :
                     : "r"(shared_address(mbarrier)), "r"(bytes)
                     : "memory");
    if (bytes)
        __asm__ volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                         :
                         : "r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(mbarrier))
                         : "memory");
#else
    for (uint at = 16 * get_local_id(0); at < bytes; at += 16 * get_local_size(0)) copy_async(to + at, from + at, 16);
#endif
}

// Waits for this phase, counted from 0, to end. Call wait_copies and a barrier too.
INLINE void wait_mbarrier(local Mbarrier *mbarrier, uint phase) {
#if PTX >= 90
    uint is_done = 0;
    while (!is_done)
        __asm__ volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                         : "=r"(is_done)
                         : "r"(shared_address(mbarrier)), "r"(phase & 1)
                         : "memory");
#endif
}
