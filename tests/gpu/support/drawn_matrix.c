#include "gpu/support/drawn_matrix.h"

#include "base/checked.h"
#include "base/small_floats.h"

WeightFormat format_at(size_t index) {
    static const size_t widths[] = {2, 3, 4, 5, 6, 8};
    if (index < 3) {
        return (WeightFormat){.encoding = ENCODING_FLOAT, .scalar = (ScalarType)index};
    }
    if (index < 6) {
        return mode_format((Encoding)(ENCODING_MXFP4 + index - 3));
    }
    size_t affine = index - 6;
    return (WeightFormat){ENCODING_AFFINE, (ScalarType)(affine % 3), widths[affine / 9],
                          (size_t)32 << affine / 3 % 3};
}

WeightFormat common_format(void) {
    return (WeightFormat){ENCODING_AFFINE, SCALAR_BF16, 4, 64};
}

// Gives what is left of `value` in that type.
static float store(ScalarType type, void *array, size_t index, float value) {
    scalar_store(type, array, index, value);
    return scalar_load(type, array, index);
}

static void put_code(uint8_t *stream, size_t index, size_t bits, unsigned code) {
    for (size_t bit = 0; bit < bits; bit++) {
        size_t place = index * bits + bit;
        stream[place / 8] |= (uint8_t)((code >> bit & 1) << place % 8);
    }
}

// MLX writes scales of either sign.
static void draw_affine_group(DrawnMatrix *matrix, Random *random, size_t group, float size) {
    WeightFormat format = matrix->shape.format;
    unsigned levels = 1U << format.bits;
    float range = 4 * size * random_signed(random);
    float scale = store(format.scalar, (void *)matrix->stored.scales, group, range / (float)levels);
    float bias = store(format.scalar, (void *)matrix->stored.biases, group,
                       range * (0.1F * random_signed(random) - 0.5F));
    for (size_t i = group * format.group; i < (group + 1) * format.group; i++) {
        unsigned code = (unsigned)random_below(random, levels);
        put_code((uint8_t *)matrix->stored.weights, i, format.bits, code);
        matrix->values[i] = fmaf(scale, (float)code, bias);
    }
}

// Small scales of NVFP4 are subnormal.
static void draw_small_float_group(DrawnMatrix *matrix, Random *random, size_t group, float size) {
    WeightFormat format = matrix->shape.format;
    bool wide = format.encoding == ENCODING_MXFP8;
    bool nvfp4 = format.encoding == ENCODING_NVFP4;
    uint64_t power = (uint64_t)(E8M0_BIAS + ilogbf(size) - (wide ? 7 : 2));
    uint8_t scale = (uint8_t)(nvfp4 ? random_below(random, 24) : power + random_below(random, 3));
    ((uint8_t *)matrix->stored.scales)[group] = scale;
    for (size_t i = group * format.group; i < (group + 1) * format.group; i++) {
        unsigned code = (unsigned)random_below(random, 1U << format.bits);
        code -= (code & 0x7F) == 0x7F; // Not NaN.
        put_code((uint8_t *)matrix->stored.weights, i, format.bits, code);
        matrix->values[i] = (wide ? e4m3_to_f32(code) : e2m1_to_f32(code)) *
                            (nvfp4 ? e4m3_to_f32(scale) : e8m0_to_f32(scale));
    }
}

DrawnMatrix draw_matrix(Side *owner, Random *random, WeightFormat format, size_t rows,
                        size_t columns, bool with_bias) {
    DrawnMatrix matrix = {.shape = {.format = format, .rows = rows, .columns = columns}};
    matrix.shape.bias = with_bias ? side_draw_floats(owner, random, rows, 1) : NULL;
    matrix.values = side_alloc_host(owner, rows * columns * sizeof *matrix.values);
    matrix.stored = (StoredRows){
        .count = rows,
        .weights = side_alloc_host(owner, rows * stored_weight_bytes(&matrix.shape)),
        .scales = side_alloc_host(owner, rows * stored_scale_bytes(&matrix.shape)),
        .biases = side_alloc_host(owner, rows * stored_bias_bytes(&matrix.shape)),
    };
    float size = 2 / sqrtf((float)columns);
    for (size_t i = 0; i < rows * columns / size_max(format.group, 1); i++) {
        if (format.encoding == ENCODING_FLOAT) {
            matrix.values[i] = store(format.scalar, (void *)matrix.stored.weights, i,
                                     size * random_signed(random));
        } else if (format.encoding == ENCODING_AFFINE) {
            draw_affine_group(&matrix, random, i, size);
        } else {
            draw_small_float_group(&matrix, random, i, size);
        }
    }
    return matrix;
}

static void load_run(Side *side, const Matrix *placed, const StoredRows *all, size_t first,
                     size_t end) {
    StoredRows run = {first, end - first,
                      (const char *)all->weights + first * stored_weight_bytes(placed),
                      (const char *)all->scales + first * stored_scale_bytes(placed),
                      (const char *)all->biases + first * stored_bias_bytes(placed)};
    side->backend->load_rows(side->backend, placed, &run);
}

void load_drawn_matrix(Side *side, const Matrix *placed, const DrawnMatrix *drawn) {
    if (placed->rows > STORED_ROWS_MULTIPLE) {
        load_run(side, placed, &drawn->stored, STORED_ROWS_MULTIPLE, placed->rows);
    }
    load_run(side, placed, &drawn->stored, 0, size_min(placed->rows, STORED_ROWS_MULTIPLE));
}
