// The few instructions outside the kernels that C cannot spell.
#pragma once

#include <stdint.h>

// The thread's floating-point control register. FLOAT_MODE_KERNELS rounds to nearest, traps
// nothing, and treats denormals, which are slow, as zero.
typedef uint64_t FloatMode;

#if defined(__x86_64__)

#define FLOAT_MODE_KERNELS ((FloatMode)0x9FC0)

static inline FloatMode processor_swap_float_mode(FloatMode mode) {
    FloatMode previous = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr((unsigned)mode);
    return previous;
}

static inline void processor_pause(void) {
    __builtin_ia32_pause();
}

#elif defined(__aarch64__)

#define FLOAT_MODE_KERNELS ((FloatMode)1 << 24)

static inline FloatMode processor_swap_float_mode(FloatMode mode) {
    FloatMode previous;
    __asm__ volatile("mrs %0, fpcr" : "=r"(previous));
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
    return previous;
}

static inline void processor_pause(void) {
    __asm__ volatile("yield");
}

#else
#error "Apus runs on x86-64 and 64-bit Arm"
#endif
