// What the vector kernels ask of the compiler. Their tiles are arrays of vectors, which become
// registers only when every loop over them has a constant count and is unrolled.
#pragma once

#define INLINE static inline __attribute__((always_inline))
#define NOINLINE static __attribute__((noinline))
#define UNROLL _Pragma("GCC unroll 32")

#define CACHE_LINE ((size_t)64)

// Keeps a value in its register at this point. Without it gcc regroups long integer sums, and
// spills. An emulated vector has no register.
#ifdef EMULATED_VECTORS
#define PIN(vector) (void)(vector)
#else
#define PIN(vector) __asm__ volatile("" : "+v"(vector))
#endif
