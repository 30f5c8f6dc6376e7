// f32 from bfyx to b_fs_yx_fsv16. Work-item (lane, position, block) moves one element, and blocks count over the batch.

long source_offset(int features) {
    const int blocks = (features + 15) / 16, block = get_global_id(2);
    const int batch = block / blocks, feature = block % blocks * 16 + get_global_id(0);
    return feature < features ? (long)((batch * features + feature) * get_global_size(1) + get_global_id(1)) : -1;
}

size_t target_offset(void) {
    return (get_global_id(2) * get_global_size(1) + get_global_id(1)) * 16 + get_global_id(0);
}

// The bug: the lanes past the last feature keep whatever the buffer held. Every logical value is right, so a test that
// compares arrays passes. The next kernel that sums over a whole block then meets a stale NaN.
kernel void to_fsv16_buggy(global const uint *x, global uint *y, int features) {
    const long source = source_offset(features);
    if (source >= 0) y[target_offset()] = x[source];
}

// The fix: tail lanes get zeros.
kernel void to_fsv16_fixed(global const uint *x, global uint *y, int features) {
    const long source = source_offset(features);
    y[target_offset()] = source >= 0 ? x[source] : 0;
}
