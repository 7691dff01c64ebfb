// What nvcc gives a kernel without any header, for the host's C++ compiler.
#pragma once

#include <math.h>
#include <string.h>

#include <type_traits>

#include "gpu/emulator/threads.h"

// Every path is compiled. The back end chooses among them by the emulated card.
#define __CUDA_ARCH__ 900

#define __device__
#define __constant__
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
// Blocks run one after another.
#define __shared__ static

#define VECTOR_TYPES(name, Scalar)                                                 \
    struct alignas(2 * sizeof(Scalar)) name##2 {                                   \
        Scalar x, y;                                                               \
    };                                                                             \
    struct alignas(4 * sizeof(Scalar)) name##4 {                                   \
        Scalar x, y, z, w;                                                         \
    };                                                                             \
    static inline name##2 make_##name##2(Scalar x, Scalar y) {                     \
        return {x, y};                                                             \
    }                                                                              \
    static inline name##4 make_##name##4(Scalar x, Scalar y, Scalar z, Scalar w) { \
        return {x, y, z, w};                                                       \
    }
VECTOR_TYPES(float, float)
VECTOR_TYPES(int, int32_t)
VECTOR_TYPES(uint, uint32_t)
VECTOR_TYPES(ushort, uint16_t)
VECTOR_TYPES(uchar, uint8_t)

template <class To, class From> static inline To same_bits_as(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

// clang-format off
static inline uint32_t __float_as_uint(float x) { return same_bits_as<uint32_t>(x); }
static inline int32_t __float_as_int(float x) { return same_bits_as<int32_t>(x); }
static inline float __uint_as_float(uint32_t x) { return same_bits_as<float>(x); }
static inline float __int_as_float(int32_t x) { return same_bits_as<float>(x); }
static inline int64_t __double_as_longlong(double x) { return same_bits_as<int64_t>(x); }
static inline double __longlong_as_double(int64_t x) { return same_bits_as<double>(x); }

static inline float __fadd_rn(float a, float b) { return a + b; }
static inline float __fmul_rn(float a, float b) { return a * b; }
static inline float __fdiv_rn(float a, float b) { return a / b; }
static inline float __fdividef(float a, float b) { return a / b; }
static inline float __frcp_rn(float x) { return 1.0F / x; }
static inline float rsqrtf(float x) { return 1.0F / sqrtf(x); }
static inline int32_t __float2int_rn(float x) { return (int32_t)lrintf(x); }

static inline int __popc(uint32_t x) { return __builtin_popcount(x); }
static inline int __popcll(uint64_t x) { return __builtin_popcountll(x); }
static inline int __ffs(uint32_t x) { return __builtin_ffs((int)x); }
static inline int __ffsll(uint64_t x) { return __builtin_ffsll((long long)x); }
static inline int __clz(uint32_t x) { return x ? __builtin_clz(x) : 32; }
static inline int __clzll(uint64_t x) { return x ? __builtin_clzll(x) : 64; }
static inline uint32_t __umulhi(uint32_t a, uint32_t b) { return (uint32_t)((uint64_t)a * b >> 32); }

template <class T> static inline T __ldg(const T *from) { return *from; }
template <class T> static inline T __ldcg(const T *from) { return *from; }
template <class T> static inline T __ldcs(const T *from) { return *from; }
template <class T> static inline T __ldcv(const T *from) { return *from; }
template <class T> static inline void __stcg(T *to, T value) { *to = value; }
template <class T> static inline void __stcs(T *to, T value) { *to = value; }

static inline void __threadfence() {}
static inline void __threadfence_block() {}
static inline void __threadfence_system() {}
static inline void __trap() { thread_fail("it trapped"); }

static inline void __syncthreads() { thread_barrier(0, 0, false); }
static inline int __syncthreads_count(int vote) { return (int)thread_barrier(0, 0, vote); }
static inline int __syncthreads_or(int vote) { return thread_barrier(0, 0, vote) > 0; }
static inline int __syncthreads_and(int vote) { return thread_barrier(0, 0, !vote) == 0; }
// clang-format on

template <class A, class B> static inline std::common_type_t<A, B> min(A a, B b) {
    using T = std::common_type_t<A, B>;
    return (T)b < (T)a || a != a ? (T)b : (T)a;
}

template <class A, class B> static inline std::common_type_t<A, B> max(A a, B b) {
    using T = std::common_type_t<A, B>;
    return (T)b > (T)a || a != a ? (T)b : (T)a;
}

static inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selectors) {
    uint64_t bytes = (uint64_t)high << 32 | low;
    uint32_t result = 0;
    for (uint32_t i = 0; i < 4; i++) {
        result |= (uint32_t)(bytes >> 8 * (selectors >> 4 * i & 7) & 0xFF) << 8 * i;
    }
    return result;
}

static inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t shift) {
    return (uint32_t)(((uint64_t)high << 32 | low) >> (shift & 31));
}

static inline uint32_t __funnelshift_l(uint32_t low, uint32_t high, uint32_t shift) {
    return (uint32_t)(((uint64_t)high << 32 | low) << (shift & 31) >> 32);
}

// Floats are left out, because the order of their sums would vary on a card.
#define DEFINE_ATOMIC(name, result)                                               \
    template <class T> static inline T name(T *at, std::common_type_t<T> value) { \
        static_assert(std::is_integral_v<T>);                                     \
        T old = *at;                                                              \
        *at = (result);                                                           \
        return old;                                                               \
    }
DEFINE_ATOMIC(atomicAdd, old + value)
DEFINE_ATOMIC(atomicSub, old - value)
DEFINE_ATOMIC(atomicOr, old | value)
DEFINE_ATOMIC(atomicAnd, (old & value))
DEFINE_ATOMIC(atomicMin, min(old, value))
DEFINE_ATOMIC(atomicMax, max(old, value))
DEFINE_ATOMIC(atomicExch, value)
DEFINE_ATOMIC(atomicInc, old >= value ? 0 : old + 1)

template <class T>
static inline T atomicCAS(T *at, std::common_type_t<T> expected, std::common_type_t<T> value) {
    T old = *at;
    *at = old == expected ? value : old;
    return old;
}

#include "gpu/emulator/warps.cuh"
