// What the vector kernels ask of the compiler. Their tiles are arrays of vectors, which become
// registers only when every loop over them has a constant count and is unrolled.
#pragma once

#include <stddef.h>

#define CACHE_LINE ((size_t)64)

#define NOINLINE static __attribute__((noinline))

#if !defined(EMULATED_VECTORS) && !defined(__SANITIZE_ADDRESS__) && !defined(ROLLED_KERNELS)

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")
#define UNROLL_TWICE _Pragma("GCC unroll 2")
// Keeps a value in its register at this point. Without it gcc regroups long integer sums, and
// spills.
#define PIN(vector) __asm__ volatile("" : "+v"(vector))

// Stops gcc from carrying values across this point in registers that it does not have.
#define FENCE() __asm__ volatile("" : : : "memory")

#else // A vector that is emulated or sanitized has no register, and unrolling it takes minutes.

#define INLINE static inline
#define UNROLL
#define UNROLL_TWICE
#define FENCE()
#define PIN(vector) (void)(vector)

#endif
