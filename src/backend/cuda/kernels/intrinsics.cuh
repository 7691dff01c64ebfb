// Everything that kernels need beyond plain C++ and CUDA's built-in functions. No other file has
// inline assembly, so the tests can run the kernels on a CPU by replacing this one.
//
// A "pair" is two 16-bit floats in a word, the first in its low half.
#pragma once

#include <stdint.h>

#define DEVICE static __device__ __forceinline__
#define MEMBER __device__ __forceinline__

// Defines a kernel of list.h, whose argument is `task`. It gets few enough registers for so many
// blocks of so many threads to share a multiprocessor.
#define KERNEL(name, Argument, threads, blocks)                   \
    extern "C" __global__ void __launch_bounds__(threads, blocks) \
        apus_##name(const __grid_constant__ Argument task)

// The launch's dynamic shared memory.
DEVICE uint8_t *shared_memory() {
    extern __shared__ __align__(1024) uint8_t dynamic_shared[];
    return dynamic_shared;
}

DEVICE uint32_t shared_address(const void *pointer) {
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

// For a pointer that was read from memory, which the compiler would take to be shared as well.
template <class T> DEVICE T *in_global(T *pointer) {
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}

// From Hopper on, a kernel may start while earlier ones run. Until this returns it may read only
// weights and the step's tables, and write nothing but shared memory. Every block must call it.
DEVICE void await_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next kernel may start once every block has called this or ended. Products call it after
// `await_inputs` and all others before, so each product fetches weights during the one before it.
DEVICE void release_next() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Says that a kernel takes denormals for zero, as the CPU does. Its file must be compiled with
// -ftz.
DEVICE void flush_denormals() {
}

// Starts to copy 16 aligned bytes.
DEVICE void copy_async(void *shared, const void *global) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)),
                 "l"(global)
                 : "memory");
}

// Unless `real`, writes zeros and reads nothing.
DEVICE void copy_async_or_zero(void *shared, const void *global, bool real) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
                 "l"(global), "r"(real ? 16 : 0)
                 : "memory");
}

// Makes a group of this thread's copies since the last call.
DEVICE void commit_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all of this thread's groups but the newest few. Other threads need a barrier too.
template <int NEWEST> DEVICE void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(NEWEST) : "memory");
}

// Adds to a number without waiting for it. Only one thread of a kernel may, so no order can vary.
DEVICE void add_once(float *global, float value) {
    asm volatile("red.global.add.f32 [%0], %1;" ::"l"(global), "f"(value));
}

DEVICE void prefetch_line(const void *global) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

// Four 8 x 8 matrices of 16-bit numbers. Lane i names row i % 8 of matrix i / 8, and receives
// from each matrix the pair at row i / 4, column 2 * (i % 4).
DEVICE void load_matrices(uint32_t out[4], const void *shared_row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(shared_row))
                 : "memory");
}

DEVICE void load_matrices_transposed(uint32_t out[4], const void *shared_row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(shared_row))
                 : "memory");
}

// sums[16 x 8] += a[16 x 16] b[16 x 8], across a warp. With g = lane / 4 and c = 2 * (lane % 4),
// a lane holds the pairs of `a` at (g, c), (g + 8, c), (g, c + 8) and (g + 8, c + 8), those of `b`
// that run down from (c, g) and (c + 8, g), and the sums at (g, c), (g, c + 1), and 8 rows below.
#define DEFINE_MMA(name, type)                                                        \
    DEVICE void name(float sums[4], const uint32_t a[4], uint32_t b0, uint32_t b1) {  \
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "   \
                     "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"          \
                     : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])     \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1)); \
    }
DEFINE_MMA(mma_bf16, "bf16")
DEFINE_MMA(mma_f16, "f16")

// The same with four bytes in place of each pair, so 32 deep: `a` unsigned and `b` signed.
DEVICE void mma_u8_s8(int32_t sums[4], const uint32_t a[4], uint32_t b0, uint32_t b1) {
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 "
                 "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                 : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Rounds once, and keeps subnormals.
DEVICE uint32_t fma_bf16_pairs(uint32_t a, uint32_t b, uint32_t c) {
    uint32_t result;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    return result;
}

DEVICE uint32_t pack_bf16(float first, float second) {
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

DEVICE uint32_t pack_f16(float first, float second) {
    uint32_t pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

DEVICE float widen_f16(uint16_t half) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
}

// Within 2 units in the last place, and the same on every run.
DEVICE float fast_exp2(float x) {
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

// Both are within 2 units in the last place too. Unlike a division or a root, they have no branch.
DEVICE float fast_reciprocal(float x) {
    float result;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

DEVICE float fast_inverse_root(float x) {
    float result;
    asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

// Hopper's tensor cores take work from a warpgroup of four warps, and do it while these go on.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define HAS_WARPGROUPS true
#else
#define HAS_WARPGROUPS false
#endif

// Between a thread's copies and the barrier after which a warpgroup multiplies them.
DEVICE void publish_to_warpgroups() {
#if HAS_WARPGROUPS
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// Waits for all of a warpgroup's products but the newest few.
template <int NEWEST> DEVICE void await_warpgroup() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(NEWEST) : "memory");
}

// Keeps the compiler from reading a sum before the wait for it.
DEVICE float settled(float &sum) {
    asm volatile("" : "+f"(sum)::"memory");
    return sum;
}

#define SUMS_OF(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])

template <uint32_t COLUMNS>
DEVICE void warpgroup_step(float sums[][4], const uint32_t a[4], uint64_t descriptor) {
    if constexpr (COLUMNS == 16) {
        asm volatile("wgmma.mma_async.sync.aligned.m64n16k16.f32.bf16.bf16 "
                     "{%0,%1,%2,%3,%4,%5,%6,%7}, "
                     "{%8,%9,%10,%11}, %12, 1, 1, 1, 0;"
                     : SUMS_OF(0), SUMS_OF(1)
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor));
    } else if constexpr (COLUMNS == 32) {
        asm volatile("wgmma.mma_async.sync.aligned.m64n32k16.f32.bf16.bf16 "
                     "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15}, "
                     "{%16,%17,%18,%19}, %20, 1, 1, 1, 0;"
                     : SUMS_OF(0), SUMS_OF(1), SUMS_OF(2), SUMS_OF(3)
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor));
    } else {
        static_assert(COLUMNS == 64);
        asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 "
                     "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,"
                     "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, "
                     "{%32,%33,%34,%35}, %36, 1, 1, 1, 0;"
                     : SUMS_OF(0), SUMS_OF(1), SUMS_OF(2), SUMS_OF(3), SUMS_OF(4), SUMS_OF(5),
                       SUMS_OF(6), SUMS_OF(7)
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor));
    }
}

// Starts what four steps of mma_bf16 would do for each 8 columns, each warp with its own `a`.
// `b` is [COLUMNS][64] in shared memory, aligned to 1024 bytes, with 16-byte chunk c of column n at
// c ^ n % 8.
template <uint32_t COLUMNS>
DEVICE void warpgroup_mma_bf16(float sums[][4], uint32_t a[16], const void *b) {
    const uint64_t layout = (uint64_t)1 << 62 | (uint64_t)(1024 / 16) << 32 | (uint64_t)1 << 16;
    uint64_t descriptor = layout | (shared_address(b) & 0x3FFFF) / 16;
#pragma unroll
    for (uint32_t i = 0; i < 16; i++) {
        asm volatile("" : "+r"(a[i])::"memory");
    }
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (uint32_t step = 0; step < 4; step++) {
        warpgroup_step<COLUMNS>(sums, a + 4 * step, descriptor + 2 * step);
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

#define STRIP_SUMS \
    SUMS_OF(0), SUMS_OF(1), SUMS_OF(2), SUMS_OF(3), SUMS_OF(4), SUMS_OF(5), SUMS_OF(6), SUMS_OF(7)
#define STRIP_PRODUCT_F16                                         \
    "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 "         \
    "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16," \
    "%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, "

// A strip is [64][64] 16-bit numbers, laid out like `b` above.
DEVICE uint64_t strip_descriptor(const void *strip, uint32_t offset) {
    const uint64_t layout = (uint64_t)1 << 62 | (uint64_t)(1024 / 16) << 32;
    return layout | (shared_address(strip) / 16 % 0x4000 + offset / 16 + (1024 / 16 << 16));
}

// Starts to multiply each row of `a` with each row of `b`, over so many consecutive strips, as
// steps of mma_f16 would. Unless it `adds`, the sums start from zero.
template <uint32_t STRIPS>
DEVICE void warpgroup_rows_f16(float sums[][4], const void *a, const void *b, bool adds) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (uint32_t step = 0; step < 4 * STRIPS; step++) {
        uint32_t offset = step / 4 * 8192 + step % 4 * 32;
        asm volatile("{.reg .pred adds; setp.ne.b32 adds, %34, 0;" STRIP_PRODUCT_F16
                     "%32, %33, adds, 1, 1, 0, 0;}"
                     : STRIP_SUMS
                     : "l"(strip_descriptor(a, offset)), "l"(strip_descriptor(b, offset)),
                       "r"((uint32_t)(adds || step > 0)));
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Starts what four steps of mma_f16 would do from zero, for `a` and the columns of the strip `b`.
DEVICE void warpgroup_columns_f16(float sums[][4], uint32_t a[16], const void *b) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (uint32_t step = 0; step < 4; step++) {
        asm volatile("{.reg .pred adds; setp.ne.b32 adds, %37, 0;" STRIP_PRODUCT_F16
                     "{%32,%33,%34,%35}, %36, adds, 1, 1, 1;}"
                     : STRIP_SUMS
                     : "r"(a[4 * step]), "r"(a[4 * step + 1]), "r"(a[4 * step + 2]),
                       "r"(a[4 * step + 3]), "l"(strip_descriptor(b, step * 2048)), "r"(step));
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

#define WARPGROUP_ONES 64

// The same for eight columns of ones, given as so many pairs in shared memory. It is part of the
// next product's group, and must come first after `a` was written.
DEVICE void warpgroup_totals_f16(float sums[4], uint32_t a[16], const uint32_t *ones) {
    const uint64_t layout = (uint64_t)(128 / 16) << 32 | (uint64_t)(128 / 16) << 16;
#pragma unroll
    for (uint32_t i = 0; i < 16; i++) {
        asm volatile("" : "+r"(a[i])::"memory");
    }
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (uint32_t step = 0; step < 4; step++) {
        asm volatile("{.reg .pred adds; setp.ne.b32 adds, %9, 0;"
                     "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 "
                     "{%0,%1,%2,%3}, {%4,%5,%6,%7}, %8, adds, 1, 1, 0;}"
                     : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                     : "r"(a[4 * step]), "r"(a[4 * step + 1]), "r"(a[4 * step + 2]),
                       "r"(a[4 * step + 3]), "l"(layout | shared_address(ones) / 16 % 0x4000),
                       "r"(step));
    }
}

// Each thread of a warpgroup keeps so many registers, and another warpgroup may take the rest.
template <uint32_t COUNT> DEVICE void give_up_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <uint32_t COUNT> DEVICE void take_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// A barrier for so many threads. The name 0 is that of __syncthreads.
DEVICE void sync_some_threads(uint32_t name, uint32_t count) {
    asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(count) : "memory");
}

// On Hopper, a word in shared memory can count phases. Each ends when so many threads have arrived,
// and the bytes that they expect have been copied.
DEVICE void start_phases(uint64_t *phases, uint32_t arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(phases)), "r"(arrivals)
                 : "memory");
}

DEVICE void arrive(uint64_t *phases) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(phases)) : "memory");
}

DEVICE void arrive_expecting(uint64_t *phases, uint32_t bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(phases)),
                 "r"(bytes)
                 : "memory");
}

// Waits while the current phase, counted from 0, has this parity.
DEVICE void await_phase(uint64_t *phases, uint32_t parity) {
    asm volatile("{.reg .pred ended; again: mbarrier.try_wait.parity.shared.b64 ended, [%0], %1;"
                 "@!ended bra again;}" ::"r"(shared_address(phases)),
                 "r"(parity)
                 : "memory");
}

// Starts to copy a multiple of 16 aligned bytes.
DEVICE void copy_bulk(void *shared, const void *global, uint32_t bytes, uint64_t *phases) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1], %2, [%3];" ::"r"(shared_address(shared)),
                 "l"(global), "r"(bytes), "r"(shared_address(phases))
                 : "memory");
}
