// The ground rules for NVIDIA's instructions, and the warp shuffle. The other instructions are sorted by job:
//
//     dp4a.h          the dot product of bytes, with other vendors' instructions too
//     packed_math.h   lop3, and arithmetic on two 16-bit floats
//     warp.h          exchanges and barriers among a few neighbouring items
//     async_copy.h    cp.async, bulk copies and mbarriers
//     mma_sm80.h      ldmatrix and mma.sync: the tensor cores of one warp
//     mma_sm90.h      matrix descriptors and wgmma: those of a warpgroup
//     ring.h          a ring buffer between producer and consumer warps
//     tensor_map.h    copies of whole tiles by the tensor memory accelerator
//     dependent_launch.h   starting before the previous kernel has ended
//
// Each stands behind a function that has a portable body too, so that any device runs the indexing of the kernels that
// use it. PTX is the compute capability, and is defined only for a PTX variant on such a device. "PTX ISA" names a
// section of https://docs.nvidia.com/cuda/parallel-thread-execution/. Its "shared memory" is OpenCL's local memory.
//
// Functions that take an Exchange move values between the 32 items of a warp. Their portable bodies go through local
// memory and barriers, so the whole work-group must call them together.
#include "memory.h"

#ifndef PTX
#define PTX 0
#endif

#define WARP 32
#define WARPGROUP 128

typedef local uint *Exchange;
#define EXCHANGE_WORDS(group_size) (PTX ? 1 : 6 * (group_size))

INLINE uint shared_address(local const void *pointer) { return (uint)(size_t)pointer; }

// The value that another lane of the warp passes. PTX ISA: shfl.sync.
INLINE uint shuffle_from(uint value, uint lane, Exchange exchange) {
#if PTX
    __asm__ volatile("shfl.sync.idx.b32 %0, %0, %1, 31, 0xffffffff;" : "+r"(value) : "r"(lane));
#else
    exchange[get_local_id(0)] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    value = exchange[get_local_id(0) / WARP * WARP + lane % WARP];
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    return value;
}

// A value that is the same in the whole warp. Knowing that, the compiler keeps it in one register for all lanes.
INLINE uint warp_uniform(uint value) { return PTX ? shuffle_from(value, 0, 0) : value; }
