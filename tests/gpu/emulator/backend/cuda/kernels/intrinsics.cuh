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
    thread_release_next();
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

DEVICE uint16_t strip_number(const void *strip, uint32_t row, uint32_t column) {
    return ((const uint16_t *)strip)[row * 64 + (column ^ row % 8 * 8)];
}

DEVICE uint32_t strip_pair(const void *strip, uint32_t row, uint32_t column, bool down) {
    return strip_number(strip, row, column) |
           (uint32_t)strip_number(strip, row + down, column + !down) << 16;
}

template <uint32_t STRIPS>
DEVICE void warpgroup_rows_f16(float sums[][4], const void *a, const void *b, bool adds) {
    uint32_t g = threadIdx.x % 32 / 4;
    if (!adds) {
        memset(sums, 0, 8 * sizeof *sums);
    }
    for (uint32_t step = 0; step < 4 * STRIPS; step++) {
        uint32_t row = step / 4 * 64 + g;
        uint32_t column = step % 4 * 16 + threadIdx.x % 4 * 2;
        uint32_t band[4];
        for (uint32_t i = 0; i < 4; i++) {
            band[i] = strip_pair(a, row + threadIdx.x / 32 % 4 * 16 + i % 2 * 8, column + i / 2 * 8,
                                 false);
        }
        for (uint32_t eight = 0; eight < 8; eight++) {
            mma_f16(sums[eight], band, strip_pair(b, row + 8 * eight, column, false),
                    strip_pair(b, row + 8 * eight, column + 8, false));
        }
    }
}

DEVICE void warpgroup_columns_f16(float sums[][4], uint32_t a[16], const void *b) {
    memset(sums, 0, 8 * sizeof *sums);
    for (uint32_t step = 0; step < 4; step++) {
        uint32_t row = step * 16 + threadIdx.x % 4 * 2;
        for (uint32_t eight = 0; eight < 8; eight++) {
            uint32_t column = 8 * eight + threadIdx.x % 32 / 4;
            mma_f16(sums[eight], a + 4 * step, strip_pair(b, row, column, true),
                    strip_pair(b, row + 8, column, true));
        }
    }
}

#define WARPGROUP_ONES 64

DEVICE void warpgroup_totals_f16(float sums[4], uint32_t a[16], const uint32_t *ones) {
    memset(sums, 0, 4 * sizeof *sums);
    for (uint32_t step = 0; step < 4; step++) {
        mma_f16(sums, a + 4 * step, ones[threadIdx.x % 32], ones[32 + threadIdx.x % 32]);
    }
}

template <uint32_t COUNT> DEVICE void give_up_registers() {
}

template <uint32_t COUNT> DEVICE void take_registers() {
}

DEVICE void sync_some_threads(uint32_t name, uint32_t count) {
    thread_barrier(name, count, false);
}

struct Phases {
    uint8_t parity;
    uint8_t arrivals;
    uint8_t arrived;
    int32_t bytes; // Expected, and not yet copied.
};

DEVICE void start_phases(uint64_t *phases, uint32_t arrivals) {
    *(Phases *)phases = {0, (uint8_t)arrivals, 0, 0};
}

DEVICE void count_toward_phase(uint64_t *word, uint8_t arrivals, int32_t bytes) {
    Phases *phases = (Phases *)word;
    phases->arrived += arrivals;
    phases->bytes += bytes;
    if (phases->arrived == phases->arrivals && phases->bytes == 0) {
        *phases = {(uint8_t)!phases->parity, phases->arrivals, 0, 0};
        thread_wake_sleepers();
    }
}

DEVICE void arrive(uint64_t *phases) {
    count_toward_phase(phases, 1, 0);
}

DEVICE void arrive_expecting(uint64_t *phases, uint32_t bytes) {
    count_toward_phase(phases, 1, (int32_t)bytes);
}

// A warp's lanes leave together, as they do on a card.
DEVICE void await_phase(uint64_t *phases, uint32_t parity) {
    while (((Phases *)phases)->parity == parity) {
        thread_sleep();
    }
    __syncwarp();
}

DEVICE void copy_bulk(void *shared, const void *global, uint32_t bytes, uint64_t *phases) {
    if (((uintptr_t)shared | (uintptr_t)global | bytes) % 16 != 0) {
        thread_fail("a bulk copy is misaligned");
    }
    memcpy(shared, global, bytes);
    count_toward_phase(phases, 0, -(int32_t)bytes);
}
