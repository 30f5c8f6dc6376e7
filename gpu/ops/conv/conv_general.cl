// One output per item, in any layouts and at any size.
#include "epilogue.h"
#include "conv_volume.h"
#include "hopper.h"

typedef struct {
    long size, taps, stride, dilation, lower, tap_step;
} Window;

typedef struct {
    Volume x, weights, y, residual;
    Window windows[3];
    Index shape, written;
    long count, group_inputs, group_outputs, is_transposed, zero_point;
} GeneralConvArgs;

// In a deconvolution, only the taps of the output's stride phase count. Without any, this lies past the kernel.
INLINE long first_tap(Window w, bool is_transposed, long output) {
    long tap = 0;
    while (is_transposed && tap < w.taps && (output + w.lower - tap * w.dilation) % w.stride != 0) tap++;
    return tap;
}

INLINE long input_of(Window w, bool is_transposed, long output, long tap) {
    return is_transposed ? (output + w.lower - tap * w.dilation) / w.stride
                         : output * w.stride + tap * w.dilation - w.lower;
}

// Adds one block of features at one tap. `x_at` is negative for a padded position.
INLINE Sum add_block(
    Sum sum, const GeneralConvArgs *args, Source x, long x_at, Source weights, long tap_at, int weight_zero,
    long feature, long block
) {
    const long first_input = feature / args->group_outputs * args->group_inputs;
    HopperFactor left[16], right[16];
    ROLLED for (int k = 0; k < (HOPPER ? 16 : min(16l, args->group_inputs - block)); k++) {
        const long input = block + k;
        const bool is_real = input < args->group_inputs, is_inside = is_real && x_at >= 0;
        const long filter =
            filter_offset(&args->weights, args->is_transposed, args->group_inputs, args->group_outputs, feature, input);
        const ulong a = is_inside ? load_bits(SRC, x, x_at + axis_offset(args->x.feature, first_input + input)) : 0;
        const ulong b = is_real ? load_bits(WEIGHTS, weights, filter + tap_at) : 0;
        if (INTEGER_SUM) {
            if (is_inside)
                sum += (int)(to_integer(SRC, a) - args->zero_point) * (int)(to_integer(WEIGHTS, b) - weight_zero);
        } else if (HOPPER) {
            left[k] = hopper_factor(SRC, to_float(SRC, a)), right[k] = hopper_factor(SRC, to_float(SRC, b));
        } else {
            sum = fma(to_float(SRC, a), to_float(WEIGHTS, b), (float)sum);
        }
    }
    return HOPPER ? (Sum)hopper_add(SRC, 16, left, right, sum) : sum;
}

INLINE Sum sum_at(const GeneralConvArgs *args, Source x, Source weights, int weight_zero, const long *at) {
    const Window *w = args->windows;
    const bool transposed = args->is_transposed;
    long firsts[3];
    UNROLL for (int a = 0; a < 3; a++) firsts[a] = first_tap(w[a], transposed, at[2 + a]);
    Sum sum = 0;
    for (long block = 0; block < args->group_inputs; block += 16)
        for (long tz = firsts[0]; tz < w[0].taps; tz += w[0].tap_step)
            for (long ty = firsts[1]; ty < w[1].taps; ty += w[1].tap_step)
                for (long tx = firsts[2]; tx < w[2].taps; tx += w[2].tap_step) {
                    const long iz = input_of(w[0], transposed, at[2], tz), iy = input_of(w[1], transposed, at[3], ty);
                    const long ix = input_of(w[2], transposed, at[4], tx), *strides = args->weights.strides;
                    const bool inside = (ulong)iz < w[0].size && (ulong)iy < w[1].size && (ulong)ix < w[2].size;
                    const long x_at = inside ? position_offset(&args->x, at[0], iz, iy, ix) : -1;
                    const long tap_at = tz * strides[0] + ty * strides[1] + tx * strides[2];
                    sum = add_block(sum, args, x, x_at, weights, tap_at, weight_zero, at[1], block);
                }
    return sum;
}

INLINE long element_offset(const Volume *volume, const long *at) {
    return position_offset(volume, at[0], at[2], at[3], at[4]) + axis_offset(volume->feature, at[1]);
}

kernel GROUP_OF(GROUP) void conv_general(
    Source x, Source weights, global const int *weight_zeros, Target y, EPILOGUE_PARAMETERS,
    SPECIALIZABLE(GeneralConvArgs, args)
) {
    SPECIALIZE_EPILOGUE;
    SPECIALIZE(GeneralConvArgs, args);
    for (long flat = get_global_id(0); flat < args.count; flat += get_global_size(0)) {
        const Index index = unflatten(flat, &args.written);
        const long feature = index.at[1];
        ulong bits = 0;
        if (is_inside(&index, &args.shape)) {
            const Sum sum = sum_at(&args, x, weights, weight_zeros[feature], index.at);
            const ulong addend =
                HAS_RESIDUAL ? load_bits(RESIDUAL, residual, element_offset(&args.residual, index.at)) : 0;
            bits = finish_sum(sum, finish_load(bias, bias_at, post, feature), addend);
        }
        store_bits(DST, y, element_offset(&args.y, index.at), bits);
    }
}
