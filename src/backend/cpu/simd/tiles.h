// What the two products share: a strip is four vectors wide, and a tile is some of those vectors
// for some rows of input.
#pragma once

#include "backend/cpu/arithmetic.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/simd/compiler.h"

#define STRIP_VECTORS (STRIP / LANES)
#define MAX_TILE_ROWS 6

// How far ahead of the weights being read we ask for more. Memory answers in about 100 ns.
#define PREFETCH_DISTANCE (4 * KIB)

// The widest tile that divides a strip and keeps `rows` rows within `registers` vectors.
INLINE size_t tile_width(size_t rows, size_t registers) {
    return 4 * rows <= registers ? 4 : 2 * rows <= registers ? 2 : 1;
}

// Calls function(..., rows) with `rows` as a constant, up to `limit`.
#define WITH_CONSTANT_ROWS(rows, limit, function, ...) \
    switch (rows) {                                    \
        ROWS_CASE(1, limit, function, __VA_ARGS__)     \
        ROWS_CASE(2, limit, function, __VA_ARGS__)     \
        ROWS_CASE(3, limit, function, __VA_ARGS__)     \
        ROWS_CASE(4, limit, function, __VA_ARGS__)     \
        ROWS_CASE(5, limit, function, __VA_ARGS__)     \
        ROWS_CASE(6, limit, function, __VA_ARGS__)     \
    }

#define ROWS_CASE(rows, limit, function, ...) \
    case rows:                                \
        if ((rows) <= (limit)) {              \
            function(__VA_ARGS__, rows);      \
        }                                     \
        break;

// The next tile's rows. The last two tiles are evened out, as a short one is slow.
INLINE size_t next_tile_rows(size_t left, size_t limit) {
    return left <= limit ? left : left < 2 * limit ? left / 2 : limit;
}

INLINE Floats floats_widen(ScalarType scalar, const void *array, size_t index) {
    if (scalar == SCALAR_F32) {
        return floats_load((const float *)array + index);
    }
    const uint16_t *halves = (const uint16_t *)array + index;
    return scalar == SCALAR_F16 ? floats_load_f16(halves) : floats_load_bf16(halves);
}

// The smallest is denormal, and so is zero to the kernels. Infinity times zero makes the NaN.
INLINE Floats floats_load_e8m0(const uint8_t *from) {
    Floats powers = floats_from_bits(ints_shift_left(ints_load_bytes(from), 23));
    return floats_fma(powers, floats_all(0), powers);
}

INLINE Ints ints_masked(Ints v, uint32_t mask) {
    return ints_and(v, ints_all((int32_t)mask));
}

// Asks for `size` bytes at `ahead` past `memory`. They need not exist.
INLINE void prefetch(const void *memory, size_t ahead, size_t size) {
    uintptr_t address = (uintptr_t)memory + ahead;
    for (size_t at = 0; at < size; at += CACHE_LINE) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not leave its array.
        __builtin_prefetch((const void *)(address + at), 0, 2);
    }
}

// Fetches the weights of the next pass a little at a time, while this pass computes.
typedef struct {
    const void *memory;
    size_t ahead;
    size_t end;
    size_t share;
} Lookahead;

// For as many bytes again as the `size` at `memory`, in `steps` steps.
INLINE Lookahead lookahead_after(const void *memory, size_t size, size_t steps) {
    return (Lookahead){memory, size, 2 * size, size_round_up(size / steps, CACHE_LINE)};
}

// For those bytes themselves.
INLINE Lookahead lookahead_at(const void *memory, size_t size, size_t steps) {
    return (Lookahead){memory, 0, size, size_round_up(size / steps, CACHE_LINE)};
}

INLINE void lookahead_advance(Lookahead *lookahead) {
    size_t size = size_min(lookahead->share, lookahead->end - lookahead->ahead);
    prefetch(lookahead->memory, lookahead->ahead, size);
    lookahead->ahead += size;
}
