// Lets a kernel start while those before it still run. PTX ISA: griddepcontrol.
//
// The CUDA driver turns these marks into instructions on sm_90 and later, and gives a kernel that lacks them its own at
// the top: see gpu/drivers/ptx.py. Anywhere else they do nothing.
#include "vendor.h"

// Until an item has called this, it writes no global memory and reads only the arguments in its launch's `reads_early`.
// A prefetch into the L2 cache is no read, nor is a load past the L1 cache that only steers one.
// In each work-group, at least one item calls it.
INLINE void wait_for_earlier_kernels(void) {
#if PTX >= 90
    __asm__ volatile("//dependent griddepcontrol.wait;" ::: "memory");
#endif
}

// The next kernel may start once every work-group has called this or ended. It is a hint, and safe at any place.
INLINE void let_next_kernel_start(void) {
#if PTX >= 90
    __asm__ volatile("//dependent griddepcontrol.launch_dependents;");
#endif
}

// For the short kernels that are bound by memory, once they have worked out their addresses. The next one does likewise.
INLINE void begin_reading(void) {
    wait_for_earlier_kernels();
    let_next_kernel_start();
}

// The same for a kernel that usually stands between two products. The next one takes whole multiprocessors, so it cannot
// crowd into a few, and may start as soon as the last has left them.
INLINE void begin_reading_between_products(void) {
    let_next_kernel_start();
    wait_for_earlier_kernels();
}

// Before that, the first work-groups ask the L2 cache for the whole of a small input. launch.py gives its `bytes`, or 0.
// PTX ISA: cp.async.bulk.prefetch.
INLINE void fetch_ahead(Source data, uint bytes) {
#if PTX >= 90
    const uint shift = min(31 - clz((uint)get_num_groups(0)), 7u), share = ((bytes >> shift) + 128) & -128;
    const uint first = min((uint)get_group_id(0), 128u) * share, count = min(share, bytes - first);
    if (get_local_id(0) == 0 && first < bytes)
        __asm__ volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" : : "l"(data + first), "r"(count));
#endif
}
