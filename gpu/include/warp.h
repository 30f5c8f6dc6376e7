// For kernels in which a few neighbouring items work together. vendor.h has the ground rules.
// PTX ISA: shfl.sync, and bar.warp.sync.
#include "vendor.h"

#if PTX

// The value of the lane whose number differs in the bits of `mask`. Portable code meets in local memory instead.
INLINE uint swap_word(uint value, uint mask) {
    __asm__ volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, 0xffffffff;" : "+r"(value) : "r"(mask));
    return value;
}

INLINE float swap_float(float value, uint mask) { return as_float(swap_word(as_uint(value), mask)); }

#endif

// A barrier for local memory that only each `width` neighbouring items share. It is the same in the whole work-group.
INLINE void barrier_among(uint width) {
#if PTX
    if (width <= WARP) __asm__ volatile("bar.warp.sync 0xffffffff;" ::: "memory");
    else
#endif
        barrier(CLK_LOCAL_MEM_FENCE);
}
