#include "backend/cpu/layout.h"

#include "base/small_floats.h"

static inline uint32_t read_field(const uint8_t *run, size_t lane, CodeField field) {
    uint32_t word = 0;
    if (field.bits) {
        memcpy(&word, run + (field.word * STRIP + lane) * CODE_WORD, sizeof word);
    }
    return word >> field.shift & field_mask(field);
}

// out: [format.group]
static void read_codes(WeightFormat format, const uint8_t *group, size_t lane, uint8_t *out) {
    const uint8_t *codes = group + group_codes_offset(format);
    for (size_t step = 0; step < format.group / STEP_COLUMNS; step++) {
        const uint8_t *run = codes + step / RUN_STEPS * format.bits * STRIP * CODE_WORD;
        CodeField low = low_field(format.bits, step % RUN_STEPS);
        CodeField high = high_field(format.bits, step % RUN_STEPS);
        uint32_t bytes = read_field(run, lane, low) | read_field(run, lane, high) << low.bits;
        memcpy(out + step * STEP_COLUMNS, &bytes, sizeof bytes);
    }
}

static float read_scale(WeightFormat format, const uint8_t *group, size_t lane) {
    if (format.encoding == ENCODING_AFFINE) {
        return scalar_load(format.scalar, group, lane);
    }
    return format.encoding == ENCODING_NVFP4 ? e4m3_to_f32(group[lane]) : e8m0_to_f32(group[lane]);
}

void strip_read_group(WeightFormat format, const uint8_t *strip, size_t lane, size_t index,
                      AffineGroup *out) {
    const uint8_t *group = strip + index * strip_group_size(format);
    float scale = read_scale(format, group, lane);
    read_codes(format, group, lane, out->codes);
    if (format.encoding == ENCODING_AFFINE) {
        out->scale = scale;
        out->bias = scalar_load(format.scalar, group, STRIP + lane);
        return;
    }
    out->scale = scale * E2M1_SCALE_FACTOR;
    out->bias = scale * E2M1_BIAS_FACTOR;
    for (size_t i = 0; i < format.group; i++) {
        out->codes[i] = E2M1_CODES[out->codes[i]];
    }
}

float strip_read_mxfp8(const uint8_t *strip, size_t lane, size_t column) {
    WeightFormat format = mode_format(ENCODING_MXFP8);
    const uint8_t *group = strip + column / format.group * strip_group_size(format);
    uint8_t element = group[group_codes_offset(format) + column % format.group * STRIP + lane];
    return e4m3_to_f32(element) * read_scale(format, group, lane);
}

// out: [format.group]
static void unpack_group(WeightFormat format, const uint8_t *group, size_t lane, float *out) {
    uint8_t codes[AFFINE_MAX_GROUP] = {0};
    read_codes(format, group, lane, codes);
    float scale = read_scale(format, group, lane);
    bool affine = format.encoding == ENCODING_AFFINE;
    float bias = affine ? scalar_load(format.scalar, group, STRIP + lane) : 0;
    for (size_t i = 0; i < format.group; i++) {
        out[i] = affine ? scale * (float)codes[i] + bias : scale * e2m1_to_f32(codes[i]);
    }
}

void matrix_unpack_row(const Matrix *matrix, size_t row, float *out) {
    WeightFormat format = matrix->format;
    const uint8_t *strip = strip_at(matrix, row / STRIP);
    size_t lane = row % STRIP;
    if (format.encoding == ENCODING_FLOAT) {
        for (size_t column = 0; column < matrix->columns; column++) {
            out[column] = scalar_load(format.scalar, strip, column * STRIP + lane);
        }
    } else if (format.encoding == ENCODING_MXFP8) {
        for (size_t column = 0; column < matrix->columns; column++) {
            out[column] = strip_read_mxfp8(strip, lane, column);
        }
    } else {
        for (size_t index = 0; index < matrix->columns / format.group; index++) {
            unpack_group(format, strip + index * strip_group_size(format), lane,
                         out + index * format.group);
        }
    }
}
