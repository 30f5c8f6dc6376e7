// Loads and stores of single elements and of packs: up to 32 bytes of neighbouring elements, held in registers.
// Buffers start on a 16-byte boundary and are a whole number of 16 bytes long. `dtype` and `n` must be constants.
#include "numeric.h"

typedef global const uchar *restrict Source;
typedef global uchar *restrict Target;

INLINE ulong load_bits(int dtype, Source data, long index) {
    if (SIZE_OF(dtype) == 1) return data[index];
    if (SIZE_OF(dtype) == 2) return ((global const ushort *)data)[index];
    if (SIZE_OF(dtype) == 4) return ((global const uint *)data)[index];
    return ((global const ulong *)data)[index];
}

INLINE void store_bits(int dtype, Target data, long index, ulong bits) {
    if (SIZE_OF(dtype) == 1) data[index] = (uchar)bits;
    else if (SIZE_OF(dtype) == 2) ((global ushort *)data)[index] = (ushort)bits;
    else if (SIZE_OF(dtype) == 4) ((global uint *)data)[index] = (uint)bits;
    else ((global ulong *)data)[index] = bits;
}

typedef struct {
    uint words[8];
} Pack;

INLINE Pack zero_pack(void) {
    const Pack pack = {{0, 0, 0, 0, 0, 0, 0, 0}};
    return pack;
}

INLINE ulong pack_get(int dtype, const Pack *pack, int i) {
    if (SIZE_OF(dtype) == 8) return upsample(pack->words[2 * i + 1], pack->words[2 * i]);
    return low_bits(dtype, pack->words[i * SIZE_OF(dtype) / 4] >> (i * SIZE_OF(dtype) % 4 * 8));
}

// Element i must still be zero.
INLINE void pack_put(int dtype, Pack *pack, int i, ulong bits) {
    pack->words[i * SIZE_OF(dtype) / 4] |= (uint)bits << (i * SIZE_OF(dtype) % 4 * 8);
    if (SIZE_OF(dtype) == 8) pack->words[2 * i + 1] = (uint)(bits >> 32);
}

// A pack of n elements. Compilers turn these vector casts into byte permutes, which shifts and masks hide from them.
INLINE Pack pack_of(int dtype, int n, const ulong *each) {
    Pack pack = zero_pack();
    UNROLL for (int i = 0; i < n; i++) {
        if (SIZE_OF(dtype) >= 4 || n * SIZE_OF(dtype) < 4) pack_put(dtype, &pack, i, each[i]);
        else if (SIZE_OF(dtype) == 2 && i % 2 == 1) pack.words[i / 2] = as_uint((ushort2)(each[i - 1], each[i]));
        else if (SIZE_OF(dtype) == 1 && i % 4 == 3)
            pack.words[i / 4] = as_uint((uchar4)(each[i - 3], each[i - 2], each[i - 1], each[i]));
    }
    return pack;
}

// Moves every element up by one, and makes `bits` element 0.
INLINE void pack_push(int dtype, int n, Pack *pack, ulong bits) {
    UNROLL for (int w = (n * SIZE_OF(dtype) - 1) / 4; w >= 0; w--) {
        if (SIZE_OF(dtype) == 8) pack->words[w] = w >= 2 ? pack->words[w - 2] : 0;
        else pack->words[w] = upsample(pack->words[w], w ? pack->words[w - 1] : 0u) >> (32 - 8 * SIZE_OF(dtype));
    }
    pack_put(dtype, pack, 0, bits);
}

// Takes element 0, and moves the others down by one.
INLINE ulong pack_pop(int dtype, int n, Pack *pack) {
    const ulong bits = pack_get(dtype, pack, 0);
    const int words = (n * SIZE_OF(dtype) + 3) / 4;
    UNROLL for (int w = 0; w < words; w++) {
        if (SIZE_OF(dtype) == 8) pack->words[w] = w + 2 < words ? pack->words[w + 2] : 0;
        else pack->words[w] = upsample(w + 1 < words ? pack->words[w + 1] : 0u, pack->words[w]) >> 8 * SIZE_OF(dtype);
    }
    return bits;
}

// Zeroes the elements from `count` on.
INLINE void pack_truncate(int dtype, int n, Pack *pack, int count) {
    UNROLL for (int w = 0; w < (n * SIZE_OF(dtype) + 3) / 4; w++) {
        const int bytes = count * SIZE_OF(dtype) - 4 * w;
        pack->words[w] &= bytes >= 4 ? ~0u : bytes <= 0 ? 0u : (1u << 8 * bytes) - 1;
    }
}

// OpenCL C 1.2 has no generic pointers, so the aligned moves are written once for both address spaces.
#define READ_ALIGNED(space, bytes, pack, from)                              \
    if ((bytes) >= 16) {                                                    \
        UNROLL for (int part = 0; part < (bytes) / 16; part++) {            \
            const uint4 v = ((space const uint4 *)(from))[part];            \
            pack.words[4 * part] = v.x, pack.words[4 * part + 1] = v.y;     \
            pack.words[4 * part + 2] = v.z, pack.words[4 * part + 3] = v.w; \
        }                                                                   \
    } else if ((bytes) == 8) {                                              \
        const uint2 v = *(space const uint2 *)(from);                       \
        pack.words[0] = v.x, pack.words[1] = v.y;                           \
    } else if ((bytes) == 4) pack.words[0] = *(space const uint *)(from);   \
    else pack.words[0] = (bytes) == 2 ? *(space const ushort *)(from) : *(from)

#define WRITE_ALIGNED(space, bytes, pack, to)                                              \
    if ((bytes) >= 16) {                                                                   \
        UNROLL for (int part = 0; part < (bytes) / 16; part++) {                           \
            const uint *w = pack.words + 4 * part;                                         \
            ((space uint4 *)(to))[part] = (uint4)(w[0], w[1], w[2], w[3]);                 \
        }                                                                                  \
    } else if ((bytes) == 8) *(space uint2 *)(to) = (uint2)(pack.words[0], pack.words[1]); \
    else if ((bytes) == 4) *(space uint *)(to) = pack.words[0];                            \
    else if ((bytes) == 2) *(space ushort *)(to) = (ushort)pack.words[0];                  \
    else *(to) = (uchar)pack.words[0]

INLINE bool is_aligned(int dtype, int n, long index) {
    return ((uint)index * SIZE_OF(dtype) & (min(n * SIZE_OF(dtype), 16) - 1)) == 0;
}

INLINE Pack load_aligned(int dtype, int n, Source data, long index) {
    Pack pack = zero_pack();
    READ_ALIGNED(global, n * SIZE_OF(dtype), pack, data + index * SIZE_OF(dtype));
    return pack;
}

INLINE void store_aligned(int dtype, int n, Target data, long index, Pack pack) {
    WRITE_ALIGNED(global, n * SIZE_OF(dtype), pack, data + index * SIZE_OF(dtype));
}

INLINE Pack load_local(int dtype, int n, local const uchar *data, int index) {
    Pack pack = zero_pack();
    READ_ALIGNED(local, n * SIZE_OF(dtype), pack, data + index * SIZE_OF(dtype));
    return pack;
}

INLINE void store_local(int dtype, int n, local uchar *data, int index, Pack pack) {
    WRITE_ALIGNED(local, n * SIZE_OF(dtype), pack, data + index * SIZE_OF(dtype));
}

// n elements at any alignment. A misaligned pack is cut out of the aligned words that hold it.
INLINE Pack load_whole(int dtype, int n, Source data, long index) {
    if (is_aligned(dtype, n, index)) return load_aligned(dtype, n, data, index);
    const int bytes = n * SIZE_OF(dtype), words = (bytes + 3) / 4;
    const uint skipped = (uint)index * SIZE_OF(dtype) & 3;
    global const uint *from = (global const uint *)data + (index * SIZE_OF(dtype) >> 2);
    Pack pack = zero_pack();
    uint lower = from[0];
    UNROLL for (int w = 0; w < words; w++) {
        const uint upper = w + 1 < words || skipped + bytes > 4 * words ? from[w + 1] : 0;
        pack.words[w] = (uint)(upsample(upper, lower) >> 8 * skipped);
        lower = upper;
    }
    return pack;
}

// Reads only the first `count` elements; the rest are zero.
INLINE Pack load_pack(int dtype, int n, Source data, long index, int count) {
    if (count >= n) return load_whole(dtype, n, data, index);
    Pack pack = zero_pack();
    UNROLL for (int i = 0; i < n - 1; i++) {
        if (i < count) pack_put(dtype, &pack, i, load_bits(dtype, data, index + i));
    }
    return pack;
}

// Writes only the first `count` elements.
INLINE void store_pack(int dtype, int n, Target data, long index, int count, Pack pack) {
    if (count >= n && is_aligned(dtype, n, index)) {
        store_aligned(dtype, n, data, index, pack);
        return;
    }
    UNROLL for (int i = 0; i < n; i++) {
        if (i < count) store_bits(dtype, data, index + i, pack_get(dtype, &pack, i));
    }
}
