// The built-in functions in which the lanes of a warp meet.
#pragma once

#include "backend/cuda/kernels/device_row.h"
#include "gpu/emulator/builtins.cuh"

inline void combine_nothing(void *const *) {
}

static inline void __syncwarp(uint32_t mask = ~0U) {
    thread_meet_warp(mask, combine_nothing, nullptr);
}

template <class T> struct Shuffle {
    T value;
    uint32_t source;
    T result;

    static void combine(void *const *lanes) {
        for (uint32_t lane = 0; lane < WARP_LANES; lane++) {
            Shuffle *own = (Shuffle *)lanes[lane];
            if (own && lanes[own->source]) {
                own->result = ((Shuffle *)lanes[own->source])->value;
            } else if (own) {
                memset(&own->result, 0xFF, sizeof own->result);
            }
        }
    }
};

// `place` is within the lane's own part of `width` lanes. If it is outside, the lane reads itself.
template <class T> static inline auto shuffle(uint32_t mask, T value, uint32_t place, int width) {
    uint32_t lane = threadIdx.x % WARP_LANES;
    uint32_t source = place < (uint32_t)width ? (lane & -(uint32_t)width) + place : lane;
    Shuffle<decltype(+value)> own = {value, source, 0};
    thread_meet_warp(mask, own.combine, &own);
    return own.result;
}

template <class T>
static inline auto __shfl_sync(uint32_t mask, T value, uint32_t lane, int width = 32) {
    return shuffle(mask, value, lane & (width - 1), width);
}

template <class T>
static inline auto __shfl_xor_sync(uint32_t mask, T value, uint32_t bits, int width = 32) {
    return shuffle(mask, value, (threadIdx.x & (width - 1)) ^ bits, width);
}

template <class T>
static inline auto __shfl_up_sync(uint32_t mask, T value, uint32_t distance, int width = 32) {
    return shuffle(mask, value, (threadIdx.x & (width - 1)) - distance, width);
}

template <class T>
static inline auto __shfl_down_sync(uint32_t mask, T value, uint32_t distance, int width = 32) {
    return shuffle(mask, value, (threadIdx.x & (width - 1)) + distance, width);
}

#define DEFINE_REDUCTION(name, result)                                                  \
    template <class T> inline void combine_##name(void *const *lanes) {                 \
        T a = 0;                                                                        \
        bool first = true;                                                              \
        for (uint32_t lane = 0; lane < WARP_LANES; lane++) {                            \
            if (lanes[lane]) {                                                          \
                T b = *(T *)lanes[lane];                                                \
                a = first ? b : (result);                                               \
                first = false;                                                          \
            }                                                                           \
        }                                                                               \
        for (uint32_t lane = 0; lane < WARP_LANES; lane++) {                            \
            if (lanes[lane]) {                                                          \
                *(T *)lanes[lane] = a;                                                  \
            }                                                                           \
        }                                                                               \
    }                                                                                   \
    template <class T> static inline T __reduce_##name##_sync(uint32_t mask, T value) { \
        static_assert(std::is_integral_v<T> && sizeof value == 4);                      \
        thread_meet_warp(mask, combine_##name<T>, &value);                              \
        return value;                                                                   \
    }
DEFINE_REDUCTION(add, a + b)
DEFINE_REDUCTION(min, min(a, b))
DEFINE_REDUCTION(max, max(a, b))
DEFINE_REDUCTION(or, a | b)
DEFINE_REDUCTION(and, (a & b))

static inline uint32_t __ballot_sync(uint32_t mask, int vote) {
    return __reduce_or_sync(mask, (uint32_t)(vote != 0) << threadIdx.x % WARP_LANES);
}

static inline int __any_sync(uint32_t mask, int vote) {
    return __ballot_sync(mask, vote) != 0;
}

static inline int __all_sync(uint32_t mask, int vote) {
    return __ballot_sync(mask, !vote) == 0;
}

struct Match {
    uint64_t value;
    uint32_t equals;

    static void combine(void *const *lanes) {
        for (uint32_t lane = 0; lane < WARP_LANES; lane++) {
            Match *own = (Match *)lanes[lane];
            for (uint32_t other = 0; own && other < WARP_LANES; other++) {
                bool equal = lanes[other] && ((Match *)lanes[other])->value == own->value;
                own->equals |= (uint32_t)equal << other;
            }
        }
    }
};

static inline uint32_t __match_any_sync(uint32_t mask, uint64_t value) {
    Match own = {value, 0};
    thread_meet_warp(mask, own.combine, &own);
    return own.equals;
}
