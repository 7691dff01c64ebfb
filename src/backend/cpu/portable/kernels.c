// The specification of every kernel, in plain C, and the fallback for any processor.
#include "backend/cpu/kernels.h"

#include "backend/cpu/arithmetic.h"

static float sum_lanes(float lanes[LANES]) {
    for (size_t width = LANES / 2; width > 0; width /= 2) {
        for (size_t i = 0; i < width; i++) {
            lanes[i] += lanes[i + width];
        }
    }
    return lanes[0];
}

static void normalize(float *out, const float *x, const float *weight, size_t count,
                      float epsilon) {
    float squares[LANES] = {0};
    for (size_t i = 0; i < count; i++) {
        squares[i % LANES] = fmaf(x[i], x[i], squares[i % LANES]);
    }
    float inverse = inverse_rms(sum_lanes(squares), count, epsilon);
    for (size_t i = 0; i < count; i++) {
        out[i] = x[i] * inverse * weight[i];
    }
}

static void quantize(int8_t *codes, BlockScale *blocks, const float *x, size_t count,
                     size_t block) {
    for (size_t start = 0; start < count; start += block) {
        uint32_t largest = 0;
        for (size_t i = start; i < start + block; i++) {
            uint32_t magnitude = f32_to_bits(x[i]) & MAGNITUDE_MASK;
            largest = magnitude > largest ? magnitude : largest;
        }
        float step = block_scale(largest);
        float inverse = 1.0F / step;
        int32_t sum = 0;
        for (size_t i = start; i < start + block; i++) {
            codes[i] = (int8_t)f32_to_bits(fmaf(x[i], inverse, INTEGER_MAGIC));
            sum += codes[i];
        }
        blocks[start / block] = block_summary(step, sum);
    }
}

static void swiglu(float *gate, const float *up, size_t count) {
    for (size_t i = 0; i < count; i++) {
        gate[i] = gate[i] / (1.0F + power_of_two(gate[i] * -LOG2_E)) * up[i];
    }
}

static void scale(float *out, const float *x, float factor, size_t count) {
    for (size_t i = 0; i < count; i++) {
        out[i] = x[i] * factor;
    }
}

static void add_scaled(float *out, const float *x, float factor, size_t count) {
    for (size_t i = 0; i < count; i++) {
        out[i] = fmaf(x[i], factor, out[i]);
    }
}

static void rotate(float *head, const float *turns, size_t pairs) {
    for (size_t i = 0; i < pairs; i++) {
        rotate_pair(head + i, turns + i, pairs);
    }
}

static void narrow_to_f16(uint16_t *out, const float *x, size_t count) {
    for (size_t i = 0; i < count; i++) {
        out[i] = saturate_to_f16(x[i]);
    }
}

static void multiply_float(const FloatProduct *product, void *stage) {
    float *weights = stage;
    for (size_t column = 0; column < product->columns; column++) {
        for (size_t lane = 0; lane < STRIP; lane++) {
            weights[lane] = scalar_load(product->scalar, product->strip, column * STRIP + lane);
        }
        for (size_t row = 0; row < product->rows; row++) {
            add_scaled(product->sums + row * product->sums_stride, weights,
                       product->input[row * product->input_stride + column], STRIP);
        }
    }
}

// Adds one row's group, which starts at column `first`, a block at a time.
static float add_group(const AffineProduct *product, const AffineGroup *group, size_t first,
                       size_t row, float sum) {
    size_t block = activation_block(product->format);
    const Chunk *chunk = &product->input[first / CHUNK_COLUMNS * product->chunk_stride + row];
    for (size_t start = 0; start < product->format.group; start += block) {
        size_t at = first % CHUNK_COLUMNS + start;
        int32_t dot = 0;
        for (size_t i = 0; i < block; i++) {
            dot += group->codes[start + i] * chunk->codes[at + i];
        }
        BlockScale activations = chunk->blocks[at / block];
        sum = fmaf((float)dot * activations.scale, group->scale, sum);
        sum = fmaf(activations.sum, group->bias, sum);
    }
    return sum;
}

static void multiply_affine(const AffineProduct *product, void *stage) {
    AffineGroup *group = stage;
    size_t width = product->format.group;
    for (size_t index = 0; index < product->columns / width; index++) {
        for (size_t lane = 0; lane < STRIP; lane++) {
            strip_read_group(product->format, product->strip, lane, index, group);
            for (size_t row = 0; row < product->rows; row++) {
                float *sum = &product->sums[row * STRIP + lane];
                *sum = add_group(product, group, index * width, row, *sum);
            }
        }
    }
}

// Turns visible scores into weights, and returns the factor for what was summed before them.
static float update_softmax(Softmax *softmax, float *scores, size_t visible) {
    float largest = softmax->largest;
    for (size_t slot = 0; slot < visible; slot++) {
        largest = larger(scores[slot], largest);
    }
    float totals[LANES] = {0};
    for (size_t slot = 0; slot < visible; slot++) {
        scores[slot] = power_of_two(scores[slot] - largest);
        totals[slot % LANES] += scores[slot];
    }
    float factor = power_of_two(softmax->largest - largest);
    *softmax = (Softmax){largest, fmaf(softmax->total, factor, sum_lanes(totals))};
    return factor;
}

static void attend_one(const AttentionTile *tile, size_t query, void *stage) {
    KvFormat format = tile->format;
    size_t width = kv_value_width(format);
    float *scores = memset(tile->scores, 0, KV_PAGE_TOKENS * sizeof(float));
    float *sums = tile->sums + query * width;
    multiply_float(&(FloatProduct){.strip = tile->head,
                                   .scalar = format.scalar,
                                   .columns = format.head_size,
                                   .input = tile->queries + query * format.head_size,
                                   .rows = 1,
                                   .sums = scores},
                   stage);
    scale(sums, sums, update_softmax(&tile->softmax[query], scores, tile->visible[query]), width);
    for (size_t first = 0; first < width; first += STRIP) {
        multiply_float(&(FloatProduct){.strip = tile->head + kv_value_offset(format, 0, first),
                                       .scalar = format.scalar,
                                       .columns = tile->visible[query],
                                       .input = scores,
                                       .rows = 1,
                                       .sums = sums + first},
                       stage);
    }
}

static void attend(const AttentionTile *tile, void *stage) {
    for (size_t query = 0; query < tile->count; query++) {
        attend_one(tile, query, stage);
    }
}

static uint32_t probe_read(const void *memory, size_t size) {
    const uint32_t *words = memory;
    uint32_t lanes[LANES] = {0};
    for (size_t i = 0; i < size / sizeof *words; i += LANES) {
        for (size_t lane = 0; lane < LANES; lane++) {
            lanes[lane] ^= words[i + lane];
        }
    }
    for (size_t lane = 1; lane < LANES; lane++) {
        lanes[0] ^= lanes[lane];
    }
    return lanes[0];
}

static double probe_integer(size_t rounds) {
    Chunk inputs = {0};
    AffineGroup group = {0};
    for (size_t round = 0; round < rounds; round++) {
        __asm__ volatile("" : "+m"(inputs), "+m"(group));
        int32_t dot = 0;
        for (size_t i = 0; i < AFFINE_MAX_GROUP; i++) {
            dot += group.codes[i] * inputs.codes[i];
        }
        __asm__ volatile("" : : "r"(dot));
    }
    return 2.0 * AFFINE_MAX_GROUP * (double)rounds;
}

static double probe_float(size_t rounds) {
    float sums[STRIP] = {0};
    for (size_t round = 0; round < rounds; round++) {
        __asm__ volatile("" : "+m"(sums));
        add_scaled(sums, sums, 0.5F, STRIP);
    }
    return 2.0 * STRIP * (double)rounds;
}

const Kernels KERNELS_PORTABLE = KERNEL_TABLE("portable");
