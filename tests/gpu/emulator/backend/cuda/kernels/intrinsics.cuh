// The twin of src/backend/cuda/kernels/intrinsics.cuh, which says what each of these does.
#pragma once

#include "base/processor.h"
#include "base/scalar.h"
#include "gpu/emulator/builtins.cuh"
#include "gpu/emulator/tensor_cores.h"

#define DEVICE static inline
#define MEMBER inline

#define KERNEL(name, Argument, threads, blocks)                   \
    extern "C" const uint32_t most_threads_of_##name = (threads); \
    extern "C" void emulated_##name(const Argument &task)

DEVICE uint8_t *shared_memory() {
    return dynamic_shared;
}

DEVICE uint32_t shared_address(const void *pointer) {
    return (uint32_t)((uintptr_t)pointer - (uintptr_t)dynamic_shared);
}

template <class T> DEVICE T *in_global(T *pointer) {
    return pointer;
}

DEVICE void await_inputs() {
    thread_await_inputs();
}

DEVICE void release_next() {
}

// Until the end of the launch.
DEVICE void flush_denormals() {
    processor_swap_float_mode(FLOAT_MODE_KERNELS);
}

DEVICE void copy_async(void *shared, const void *global) {
    thread_copy_async(shared, global, 16);
}

DEVICE void copy_async_or_zero(void *shared, const void *global, bool real) {
    thread_copy_async(shared, real ? global : nullptr, 16);
}

DEVICE void commit_copies() {
    thread_commit_copies();
}

template <int NEWEST> DEVICE void await_copies() {
    thread_await_copies(NEWEST);
}

DEVICE void add_once(float *global, float value) {
    *global += value;
}

DEVICE void prefetch_line(const void *) {
}

DEVICE void load_matrices(uint32_t out[4], const void *shared_row) {
    MatrixLoad load = {shared_row, out};
    thread_meet_warp(~0U, combine_matrices, &load);
}

DEVICE void load_matrices_transposed(uint32_t out[4], const void *shared_row) {
    MatrixLoad load = {shared_row, out};
    thread_meet_warp(~0U, combine_matrices_transposed, &load);
}

#define DEFINE_MMA(name, Sum)                                                      \
    DEVICE void name(Sum sums[4], const uint32_t a[4], uint32_t b0, uint32_t b1) { \
        MatrixProduct product = {sums, a, {b0, b1}};                               \
        thread_meet_warp(~0U, combine_##name, &product);                           \
    }
DEFINE_MMA(mma_bf16, float)
DEFINE_MMA(mma_f16, float)
DEFINE_MMA(mma_u8_s8, int32_t)

// Rounding to odd on the way keeps the two roundings from being more than one.
DEVICE uint32_t fma_one_bf16(uint16_t a, uint16_t b, uint16_t c) {
    double exact = (double)bf16_to_f32(a) * bf16_to_f32(b) + bf16_to_f32(c);
    float near = (float)exact;
    uint32_t truncated = f32_to_bits(near) - (fabs(near) > fabs(exact));
    return f32_to_bf16(f32_from_bits(truncated | (near != exact)));
}

DEVICE uint32_t fma_bf16_pairs(uint32_t a, uint32_t b, uint32_t c) {
    return fma_one_bf16(a, b, c) | fma_one_bf16(a >> 16, b >> 16, c >> 16) << 16;
}

DEVICE uint32_t pack_bf16(float first, float second) {
    return f32_to_bf16(first) | (uint32_t)f32_to_bf16(second) << 16;
}

DEVICE uint32_t pack_f16(float first, float second) {
    return f32_to_f16(first) | (uint32_t)f32_to_f16(second) << 16;
}

DEVICE float widen_f16(uint16_t half) {
    return f16_to_f32(half);
}

DEVICE float fast_exp2(float x) {
    return x < -126 ? 0.0F : exp2f(x);
}

DEVICE float fast_reciprocal(float x) {
    return 1.0F / x;
}

DEVICE float fast_inverse_root(float x) {
    return 1.0F / sqrtf(x);
}

#define HAS_WARPGROUPS true

DEVICE void publish_to_warpgroups() {
}

template <int NEWEST> DEVICE void await_warpgroup() {
}

DEVICE float settled(float &sum) {
    return sum;
}

template <uint32_t COLUMNS>
DEVICE void warpgroup_mma_bf16(float sums[][4], uint32_t a[16], const void *b) {
    uint32_t lane = threadIdx.x % 32;
    for (uint32_t step = 0; step < 4; step++) {
        for (uint32_t eight = 0; eight < COLUMNS / 8; eight++) {
            const uint32_t *column = (const uint32_t *)b + (8 * eight + lane / 4) * 32 + lane % 4;
            mma_bf16(sums[eight], a + 4 * step, column[4 * (2 * step ^ lane / 4)],
                     column[4 * ((2 * step + 1) ^ lane / 4)]);
        }
    }
}
