// How each format's codes and scales get into registers. This is all that the product loops know of
// a format.
#pragma once

#include "backend/cpu/simd/tiles.h"
#include "base/small_floats.h"

#define STEP_SIZE (STRIP * STEP_COLUMNS)
#define SHORT_RUN_STEPS (RUN_STEPS / 2)

// The weights that meet one block of activations. Where the dot product cannot take whole bytes,
// codes of 5 bits are summed in short runs, and wider ones as two planes of nibbles, of which the
// high one counts 16 times.
typedef struct {
    const uint8_t *codes;
    const void *scales; // [STRIP], followed by any biases.
    WeightFormat format;
    bool staged;  // A byte a code, with each plane of a run after the other.
    size_t steps; // Of a run.
    size_t runs;
    size_t planes;
} WeightBlock;

// The shape of a format's stored blocks.
INLINE WeightBlock stored_block(WeightFormat format) {
    bool five_bits = format.bits == 5 || format.encoding != ENCODING_AFFINE;
    bool short_runs = format.encoding == ENCODING_NVFP4 || (five_bits && !DOT_TAKES_BYTES);
    size_t steps = short_runs ? SHORT_RUN_STEPS : RUN_STEPS;
    // The first case tells the compiler that it has a constant, whatever the group.
    size_t columns = format.bits > 4 ? SMALL_BLOCK : activation_block(format);
    return (WeightBlock){.format = format,
                         .steps = steps,
                         .runs = columns / STEP_COLUMNS / steps,
                         .planes = format.bits > 5 && !DOT_TAKES_BYTES ? 2 : 1};
}

INLINE WeightBlock staged_block(size_t steps, size_t runs, size_t planes) {
    return (WeightBlock){.format = {.encoding = ENCODING_AFFINE, .scalar = SCALAR_F32},
                         .staged = true,
                         .steps = steps,
                         .runs = runs,
                         .planes = planes};
}

INLINE size_t block_columns(WeightBlock block) {
    return block.runs * block.steps * STEP_COLUMNS;
}

INLINE WeightFormat with_bits(WeightFormat format, size_t bits) {
    return (WeightFormat){ENCODING_AFFINE, format.scalar, bits, format.group};
}

// Calls function(..., format) with the format's encoding and width as constants.
#define WITH_CONSTANT_FORMAT(format, function, ...)         \
    if ((format).encoding == ENCODING_MXFP4) {              \
        function(__VA_ARGS__, mode_format(ENCODING_MXFP4)); \
    } else if ((format).encoding == ENCODING_NVFP4) {       \
        function(__VA_ARGS__, mode_format(ENCODING_NVFP4)); \
    } else {                                                \
        switch ((format).bits) {                            \
            BITS_CASE(2, format, function, __VA_ARGS__)     \
            BITS_CASE(3, format, function, __VA_ARGS__)     \
            BITS_CASE(4, format, function, __VA_ARGS__)     \
            BITS_CASE(5, format, function, __VA_ARGS__)     \
            BITS_CASE(6, format, function, __VA_ARGS__)     \
            BITS_CASE(8, format, function, __VA_ARGS__)     \
        }                                                   \
    }

#define BITS_CASE(bits, format, function, ...)          \
    case bits:                                          \
        function(__VA_ARGS__, with_bits(format, bits)); \
        break;

// A field of each byte, moved to start at bit `place`.
INLINE Ints load_field(const uint8_t *words, CodeField field, unsigned place) {
    Ints bytes = ints_load(words + field.word * STEP_SIZE);
    if (field.shift > place) {
        bytes = ints_shift_right(bytes, field.shift - place);
    } else if (field.shift < place) {
        bytes = ints_shift_left(bytes, place - field.shift);
    }
    // Left to itself, gcc loads whole bytes again for each of two or three rows.
    return field.bits == 8 ? ints_pinned(bytes) : ints_masked(bytes, field_mask(field) << place);
}

// The codes of one step of one of the block's runs, for 16 lanes from `lane` on.
INLINE Ints load_codes(const WeightBlock *block, size_t run, size_t plane, size_t step,
                       size_t lane) {
    const uint8_t *words = block->codes + lane * STEP_COLUMNS;
    if (block->staged) {
        return ints_load(words + ((run + plane) * block->steps + step) * STEP_SIZE);
    }
    size_t bits = block->format.bits;
    if (block->steps == RUN_STEPS) {
        words += run * bits * STEP_SIZE;
    } else {
        step += run * SHORT_RUN_STEPS;
    }
    CodeField low = low_field(bits, step);
    if (block->planes > 1) {
        CodeField nibble = {low.word, 4 * plane, 4};
        return load_field(words, bits == 8 ? nibble : plane ? high_field(bits, step) : low, 0);
    }
    Ints codes = load_field(words, low, 0);
    if (bits > low.bits) {
        return ints_xor(codes, load_field(words, high_field(bits, step), low.bits));
    }
    return block->format.encoding == ENCODING_AFFINE ? codes : ints_look_up(E2M1_CODES, codes);
}

typedef struct {
    Floats scales;
    Floats biases;
} LaneScales;

INLINE LaneScales load_scales(const WeightBlock *block, size_t lane) {
    WeightFormat format = block->format;
    if (format.encoding == ENCODING_AFFINE) {
        return (LaneScales){floats_widen(format.scalar, block->scales, lane),
                            floats_widen(format.scalar, block->scales, STRIP + lane)};
    }
    const uint8_t *bytes = (const uint8_t *)block->scales + lane;
    bool e4m3 = format.encoding == ENCODING_NVFP4;
    Floats stored = e4m3 ? floats_load_e4m3(bytes) : floats_load_e8m0(bytes);
    float unit = e4m3 ? E4M3_OVER_F16 : 1;
    return (LaneScales){floats_multiply(stored, floats_all(unit * E2M1_SCALE_FACTOR)),
                        floats_multiply(stored, floats_all(unit * E2M1_BIAS_FACTOR))};
}
