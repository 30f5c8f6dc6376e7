// Built-in functions that are one instruction under NVIDIA's driver, and long routines in libclc.
static inline __attribute__((always_inline)) float nvidia_load_half(const private half *from) {
    float value;
    __asm__("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(*(const private ushort *)from));
    return value;
}

static inline __attribute__((always_inline)) void nvidia_store_half(float value, private half *to) {
    __asm__("cvt.rn.f16.f32 %0, %1;" : "=h"(*(private ushort *)to) : "f"(value));
}

#define vload_half(offset, from) nvidia_load_half((from) + (offset))
#define vstore_half_rte(value, offset, to) nvidia_store_half(value, (to) + (offset))
#define convert_float_rtz(value) __nvvm_i2f_rz(value)
#define fma(a, b, c) __builtin_fmaf(a, b, c)
