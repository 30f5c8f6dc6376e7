// The products of conv_strips.cl, in each of its three kinds of arithmetic. A FilterLine is one line of taps for WIDTH
// features, from f32 [tap, feature]. `add_part` adds one of its PARTS to a line of ROWS by WIDTH sums.
#include "epilogue.h"

#if HOPPER
#include "mma_diagonal.h"

#define PARTS TAPS

typedef struct {
    Diagonal pairs[TAPS * WIDTH / 2];
} FilterLine;

INLINE void load_filter_line(FilterLine *line, global const float *weights) {
    UNROLL_ON_GPU for (int i = 0; i < TAPS * WIDTH / 2; i++) line->pairs[i] = load_diagonal(SRC, weights + 2 * i);
}

INLINE void add_part(Sum *sums, const Pack *inputs, const FilterLine *line, int tap) {
    UNROLL_ON_GPU for (int i = 0; i < ROWS; i += 2) {
        UNROLL_ON_GPU for (int w = 0; w < WIDTH / 2; w++) {
            const uint first = inputs[i * STRIDE + tap].words[w], second = inputs[(i + 1) * STRIDE + tap].words[w];
            float *own = sums + i * WIDTH + 2 * w;
            multiply_by_diagonal(SRC, own, own + WIDTH, first, second, line->pairs[tap * WIDTH / 2 + w]);
        }
    }
}

#elif INTEGER_SUM
#include "dp4a.h"

// WIDTH is 4. A part is four taps, of which each feature has a word.
#define PARTS ((TAPS + 3) / 4)

typedef struct {
    uint words[PARTS][WIDTH];
} FilterLine;

// Each hexadecimal digit of the constant `choice` picks one of the eight bytes of a and b. PTX ISA: prmt.
INLINE uint pick_bytes(uint a, uint b, uint choice) {
    uint picked = 0;
#if DP4A == DP4A_NVIDIA
    __asm__("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(a), "r"(b), "r"(choice));
#else
    UNROLL for (int i = 0; i < 4; i++) {
        const uint digit = choice >> 4 * i & 7;
        picked |= ((digit < 4 ? a : b) >> digit % 4 * 8 & 0xFF) << 8 * i;
    }
#endif
    return picked;
}

INLINE void load_filter_line(FilterLine *line, global const float *weights) {
    UNROLL_ON_GPU for (int part = 0; part < PARTS; part++) {
        uint4 words = 0;
        UNROLL for (int t = 0; t < 4; t++) {
            if (4 * part + t < TAPS)
                words |= (as_uint4(((global const float4 *)weights)[4 * part + t] + ROUNDER) & 0xFF) << 8 * t;
        }
        uint *own = line->words[part];
        own[0] = words.x, own[1] = words.y, own[2] = words.z, own[3] = words.w;
    }
}

// What the input's zero point adds to each sum of feature j. Padded positions are read as that zero point.
INLINE Sum sum_of_zero_points(uint zero_word, const FilterLine *filter, int j) {
    Sum sum = 0;
    UNROLL_ON_GPU for (int i = 0; i < TAPS * PARTS; i++) sum =
        dp4a(SRC, zero_word, I8, filter[i / PARTS].words[i % PARTS][j], sum);
    return sum;
}

// Byte j of `count` neighbouring inputs. What follows them meets weights of zero.
INLINE uint bytes_of_feature(const Pack *inputs, int count, int j) {
    if (count == 1) return inputs[0].words[0] >> 8 * j;
    const uint interleaved = j < 2 ? 0x5140 : 0x7362,
               lower = pick_bytes(inputs[0].words[0], inputs[1].words[0], interleaved);
    if (count == 3) return pick_bytes(lower, inputs[2].words[0], (4 + j) << 8 | (j % 2 ? 0x32 : 0x10));
    return pick_bytes(lower, pick_bytes(inputs[2].words[0], inputs[3].words[0], interleaved), j % 2 ? 0x7632 : 0x5410);
}

INLINE void add_part(Sum *sums, const Pack *inputs, const FilterLine *line, int part) {
    UNROLL_ON_GPU for (int i = 0; i < ROWS; i++) {
        UNROLL for (int j = 0; j < WIDTH; j++) {
            const uint bytes = bytes_of_feature(inputs + i * STRIDE + 4 * part, TAPS - 4 * part, j);
            sums[i * WIDTH + j] = dp4a(SRC, bytes, I8, line->words[part][j], sums[i * WIDTH + j]);
        }
    }
}

#else

#define PARTS TAPS

typedef struct {
    Pack taps[TAPS];
} FilterLine;

INLINE void load_filter_line(FilterLine *line, global const float *weights) {
    UNROLL_ON_GPU for (int tap = 0; tap < TAPS; tap++) line->taps[tap] =
        load_aligned(F32, WIDTH, (Source)weights, tap * WIDTH);
}

INLINE void add_part(Sum *sums, const Pack *inputs, const FilterLine *line, int tap) {
    UNROLL_ON_GPU for (int i = 0; i < ROWS; i++) {
        UNROLL for (int j = 0; j < WIDTH; j++) {
            const float input = to_float(SRC, pack_get(SRC, inputs + i * STRIDE + tap, j));
            sums[i * WIDTH + j] = fma(input, as_float(line->taps[tap].words[j]), sums[i * WIDTH + j]);
        }
    }
}

#endif
