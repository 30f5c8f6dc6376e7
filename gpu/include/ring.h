// A ring buffer in local memory that producer warps fill and consumer warps empty, each at their own pace (sm_90).
// Each of the STAGES slots has two mbarriers, `full` and `empty`, and each lap is one phase of both.
//
// OpenCL does not promise that one item runs while another waits, so the waits have no portable bodies: elsewhere a
// kernel loads and multiplies in turn. Expects STAGES. PTX ISA: mbarrier.
#include "async_copy.h"

// Orders the warp's accesses to local memory. For the portable body, the whole work-group must call it.
INLINE void warp_barrier(void) {
#if PTX
    __asm__ volatile("bar.warp.sync 0xffffffff;" ::: "memory");
#else
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
}

// True in one lane of a whole warp, and then the compiler knows that just one runs. Portably, in the first item.
INLINE bool is_elected(void) {
    uint is_it = get_local_id(0) == 0;
#if PTX
    __asm__ volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(is_it));
#endif
    return is_it;
}

// The item arrives, and the phase lasts until bulk copies have brought this many bytes.
INLINE void arrive_expecting(local Mbarrier *full, uint bytes) {
#if PTX
    __asm__ volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                     :
                     : "r"(shared_address(full)), "r"(bytes)
                     : "memory");
#endif
}

#if PTX
typedef struct {
    Mbarrier full[STAGES], empty[STAGES];
} RingBarriers;

typedef struct {
    uint slot, lap;  // of the lap, just whether it is odd
} RingPlace;

INLINE void advance(RingPlace *place) {
    if (++place->slot == STAGES) place->slot = 0, place->lap ^= 1;
}

INLINE void skip_slots(RingPlace *place, uint count) {
    count += place->slot;
    place->slot = count % STAGES, place->lap ^= count / STAGES % 2;
}

INLINE void init_mbarrier(local Mbarrier *mbarrier, uint arrivals) {
    __asm__ volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(mbarrier)), "r"(arrivals)
                     : "memory");
}

// The whole work-group calls this. A slot is empty once that many warps have released it.
INLINE void init_ring(local RingBarriers *ring, uint producer_arrivals, uint consumer_warps) {
    if (get_local_id(0) == 0) {
        UNROLL for (int slot = 0; slot < STAGES; slot++) {
            init_mbarrier(ring->full + slot, producer_arrivals);
            init_mbarrier(ring->empty + slot, consumer_warps);
        }
        __asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

// Waits until the latest phase of this parity has ended. The phase before an mbarrier's first counts as ended.
INLINE void wait_phase(local Mbarrier *mbarrier, uint parity) {
    __asm__ volatile("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra AGAIN; }"
                     :
                     : "r"(shared_address(mbarrier)), "r"(parity)
                     : "memory");
}

INLINE void wait_until_empty(local RingBarriers *ring, RingPlace at) { wait_phase(ring->empty + at.slot, at.lap ^ 1); }

INLINE void wait_until_full(local RingBarriers *ring, RingPlace at) { wait_phase(ring->full + at.slot, at.lap); }

// One arrival for a whole warp.
INLINE void warp_arrive(local Mbarrier *mbarrier) {
    __asm__ volatile("{ .reg .pred p; setp.eq.u32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }"
                     :
                     : "r"(shared_address(mbarrier)), "r"((uint)get_local_id(0) % WARP)
                     : "memory");
}

// The item arrives once all its copy_async have ended.
INLINE void arrive_after_copies(local Mbarrier *full) {
    __asm__ volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" : : "r"(shared_address(full)) : "memory");
}

// A whole consumer warp hands a slot back.
INLINE void release_slot(local RingBarriers *ring, uint slot) { warp_arrive(ring->empty + slot); }
#endif
