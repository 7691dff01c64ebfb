#include "kernels/cases.h"

#include <math.h>

#include "backend/cpu/arithmetic.h"

#define GUARD ((size_t)64)

static size_t between(Trial *trial, size_t low, size_t high) {
    return low + random_below(&trial->random, high - low + 1);
}

static size_t size_or(Trial *trial, size_t typical, size_t low, size_t high) {
    return trial->typical ? typical : between(trial, low, high);
}

static void *draw_bytes(Trial *trial, size_t size) {
    uint8_t *start = trial->memory + trial->used;
    size_t whole = size_round_up(size, GUARD) + 2 * GUARD;
    for (size_t at = 0; at < whole; at += sizeof(uint64_t)) {
        uint64_t bits = random_next(&trial->random);
        memcpy(start + at, &bits, sizeof bits);
    }
    trial->used += whole;
    return start + GUARD;
}

// Mostly within `size`, with some zeros of both signs and some outliers.
static void fill(Trial *trial, ScalarType type, void *array, size_t count, float size) {
    for (size_t i = 0; i < count; i++) {
        size_t kind = trial->typical ? 2 : between(trial, 0, 40);
        float spread = kind == 0 ? 0 : kind == 1 ? 30 : 1;
        scalar_store(type, array, i, random_signed(&trial->random) * size * spread);
    }
}

static float *draw_floats(Trial *trial, size_t count, float size) {
    float *floats = draw_bytes(trial, count * sizeof *floats);
    fill(trial, SCALAR_F32, floats, count, size);
    return floats;
}

static void draw_rows(Trial *trial, size_t count) {
    const float sizes[] = {1, 1, 8, 1e5F, 1e-6F, 1e-30F, 1e-39F, 0};
    float size = sizes[size_or(trial, 0, 0, COUNT_OF(sizes) - 1)];
    trial->count = count;
    trial->out = draw_floats(trial, count, size);
    trial->first = draw_floats(trial, count, size);
    trial->second = draw_floats(trial, count, 1);
    trial->factor = trial->typical ? 1 : random_signed(&trial->random);
    trial->block = SMALL_BLOCK * size_or(trial, 2, 1, 2);
    trial->work = (double)count;
}

static void draw_any_length(Trial *trial, const KernelCase *self) {
    (void)self;
    draw_rows(trial, size_or(trial, 1024, 1, 200));
}

static void draw_whole_strips(Trial *trial, const KernelCase *self) {
    (void)self;
    draw_rows(trial, STRIP * size_or(trial, 16, 1, 5));
}

static void call_normalize(Trial *trial, const Kernels *kernels) {
    const float *weight = size_or(trial, 1, 0, 3) ? trial->second : NULL;
    kernels->normalize(trial->out, trial->first, weight, trial->count, 1e-6F);
}

static void call_quantize(Trial *trial, const Kernels *kernels) {
    kernels->quantize((int8_t *)trial->out, (BlockScale *)trial->second, trial->first, trial->count,
                      trial->block);
}

static void call_activate(Trial *trial, const Kernels *kernels) {
    Nonlinearity nonlinearity =
        (Nonlinearity)size_or(trial, NONLINEAR_GELU, NONLINEAR_SILU, NONLINEAR_SIGMOID);
    kernels->activate(trial->out, trial->first, trial->second, trial->count, nonlinearity);
}

static void call_soft_cap(Trial *trial, const Kernels *kernels) {
    kernels->soft_cap(trial->out, trial->count, 30);
}

static void call_convolve(Trial *trial, const Kernels *kernels) {
    size_t taps = size_or(trial, 4, 1, 4);
    size_t count = trial->count / taps;
    const float *inputs[] = {trial->first, trial->first + count, trial->second, trial->first + 1};
    kernels->convolve(trial->out, inputs, trial->second, taps, count);
}

static void draw_delta(Trial *trial, const KernelCase *self) {
    DeltaStrip *strip = &trial->delta;
    strip->key_size = size_or(trial, 128, 1, 40);
    strip->rows = size_or(trial, self->rows, 1, 9);
    strip->stride = size_max(strip->key_size, STRIP) + size_or(trial, 16, 0, 3);
    strip->state = draw_floats(trial, strip->key_size * STRIP, 1);
    strip->queries = draw_floats(trial, strip->rows * strip->stride, 0.1F);
    strip->keys = draw_floats(trial, strip->rows * strip->stride, 0.1F);
    strip->values = draw_floats(trial, strip->rows * strip->stride, 1);
    strip->gates = (const DeltaGates *)draw_floats(trial, 2 * strip->rows, 1);
    trial->work = 7.0 * (double)(strip->rows * strip->key_size * STRIP);
}

static void call_delta(Trial *trial, const Kernels *kernels) {
    kernels->advance_delta(&trial->delta);
}

static void call_scale(Trial *trial, const Kernels *kernels) {
    kernels->scale(trial->out, trial->first, trial->factor, trial->count);
}

static void call_add_scaled(Trial *trial, const Kernels *kernels) {
    kernels->add_scaled(trial->out, trial->first, trial->factor, trial->count);
}

static void call_rotate(Trial *trial, const Kernels *kernels) {
    memcpy(trial->out, trial->first, trial->count * sizeof(float));
    kernels->rotate(trial->out, trial->second, trial->count / 2);
}

static void call_narrow(Trial *trial, const Kernels *kernels) {
    kernels->narrow_to_f16((uint16_t *)trial->out, trial->first, trial->count);
}

static void call_probe_read(Trial *trial, const Kernels *kernels) {
    uint32_t mixed = kernels->probe_read(trial->first, trial->count * sizeof(float));
    memcpy(trial->out, &mixed, sizeof mixed);
}

static void draw_float_product(Trial *trial, const KernelCase *self) {
    FloatProduct *product = &trial->floats;
    product->scalar = self->format.scalar;
    product->rows = self->rows == 1 ? size_or(trial, 1, 1, 6) : size_or(trial, self->rows, 7, 27);
    product->columns = size_or(trial, 1024, 1, 150);
    product->input_stride = product->columns + size_or(trial, 0, 0, 3);
    product->sums_stride = STRIP * size_or(trial, 1, 1, 2);
    void *strip = draw_bytes(trial, product->columns * STRIP * scalar_size(product->scalar));
    fill(trial, product->scalar, strip, product->columns * STRIP, 0.01F);
    product->strip = strip;
    product->input = draw_floats(trial, product->rows * product->input_stride, 1);
    product->sums = draw_floats(trial, product->rows * product->sums_stride, 1);
    trial->work = 2.0 * (double)(product->rows * product->columns * STRIP);
}

static void call_float_product(Trial *trial, const Kernels *kernels) {
    kernels->multiply_float(&trial->floats, trial->stage);
}

// With `extreme`, every product is as large as it can be, which finds sums that saturate.
static const uint8_t *draw_affine_strip(Trial *trial, WeightFormat format, size_t columns,
                                        bool extreme) {
    size_t size = affine_group_size(format);
    uint8_t *strip = draw_bytes(trial, columns / format.group * size);
    for (size_t group = 0; group < columns / format.group; group++) {
        if (extreme) {
            memset(strip + group * size, 0xFF, size);
        }
        fill(trial, format.scalar, strip + group * size, 2 * STRIP, 0.01F);
    }
    return strip;
}

static const Chunk *draw_chunks(Trial *trial, size_t count, size_t block, bool extreme) {
    Chunk *chunks = draw_bytes(trial, count * sizeof *chunks);
    for (size_t i = 0; i < count; i++) {
        float values[CHUNK_COLUMNS];
        fill(trial, SCALAR_F32, values, CHUNK_COLUMNS, 1);
        for (size_t j = 1; extreme && j < CHUNK_COLUMNS; j++) {
            values[j] = values[0];
        }
        KERNELS_PORTABLE.quantize(chunks[i].codes, chunks[i].blocks, values, CHUNK_COLUMNS, block);
    }
    return chunks;
}

static void draw_affine_product(Trial *trial, const KernelCase *self) {
    AffineProduct *product = &trial->affine;
    WeightFormat format = self->format;
    format.scalar = (ScalarType)size_or(trial, SCALAR_BF16, SCALAR_F32, SCALAR_BF16);
    format.group = (size_t)32 << size_or(trial, 1, 0, 2);
    bool extreme = size_or(trial, 1, 0, 5) == 0;
    product->format = format;
    product->rows = self->rows == 1 ? size_or(trial, 1, 1, 4) : size_or(trial, self->rows, 5, 20);
    product->columns = format.group * size_or(trial, 16, 1, 600 / format.group);
    product->chunk_stride = product->rows + size_or(trial, 0, 0, 2);
    product->strip = draw_affine_strip(trial, format, product->columns, extreme);
    size_t chunks = size_div_up(product->columns, CHUNK_COLUMNS) * product->chunk_stride;
    product->input = draw_chunks(trial, chunks, activation_block(format), extreme);
    product->sums = draw_floats(trial, product->rows * STRIP, 1);
    trial->work = 2.0 * (double)(product->rows * product->columns * STRIP);
}

static void call_affine_product(Trial *trial, const Kernels *kernels) {
    kernels->multiply_affine(&trial->affine, trial->stage);
}

// Slots outside `seen` hold NaN.
static const uint8_t *draw_kv_head(Trial *trial, KvFormat format, SlotRange seen) {
    uint8_t *head = draw_bytes(trial, kv_head_size(format));
    fill(trial, format.scalar, head, kv_head_size(format) / scalar_size(format.scalar), 1);
    for (size_t slot = 0; slot < KV_PAGE_TOKENS; slot++) {
        for (size_t i = 0; (slot < seen.first || slot >= seen.end) && i < format.head_size; i++) {
            scalar_store(format.scalar, head, i * KV_PAGE_TOKENS + slot, NAN);
            scalar_store(format.scalar, head + kv_value_offset(format, slot, i - i % STRIP),
                         i % STRIP, NAN);
        }
    }
    return head;
}

static void draw_attention(Trial *trial, const KernelCase *self) {
    KvFormat format = {self->format.scalar, 1, 2 * size_or(trial, 64, 1, 70)};
    size_t count =
        self->rows <= 6 ? size_or(trial, self->rows, 1, 6) : size_or(trial, self->rows, 7, 30);
    SlotRange *visible = draw_bytes(trial, count * sizeof *visible);
    Softmax *softmax = draw_bytes(trial, count * sizeof *softmax);
    size_t seen = size_or(trial, KV_PAGE_TOKENS, 1, KV_PAGE_TOKENS + 20);
    size_t window = size_or(trial, 1024, 1, 150);
    for (size_t i = 0; i < count; i++) {
        size_t first = size_min(seen - size_min(seen, window), KV_PAGE_TOKENS - 1);
        visible[i] = (SlotRange){(uint32_t)first, (uint32_t)size_min(seen, KV_PAGE_TOKENS)};
        seen += between(trial, 0, 2);
        bool first_page = between(trial, 0, 2) == 0;
        softmax[i] =
            first_page ? (Softmax){-INFINITY, 0} : (Softmax){9 * random_signed(&trial->random), 3};
    }
    trial->tile = (AttentionTile){.format = format,
                                  .count = count,
                                  .visible = visible,
                                  .softmax = softmax,
                                  .scores = trial->scores};
    trial->tile.head =
        draw_kv_head(trial, format, (SlotRange){visible[0].first, visible[count - 1].end});
    trial->tile.queries = draw_floats(trial, count * format.head_size, 0.3F);
    trial->tile.sums = draw_floats(trial, count * kv_value_width(format), 1);
    trial->work = 4.0 * (double)(count * format.head_size * KV_PAGE_TOKENS);
}

static void call_attention(Trial *trial, const Kernels *kernels) {
    kernels->attend(&trial->tile, trial->stage);
}

#define FLOATS(type) .format = {.encoding = ENCODING_FLOAT, .scalar = (type)}
#define AFFINE(width) .format = {.encoding = ENCODING_AFFINE, .bits = (width)}

const KernelCase KERNEL_CASES[] = {
    {"normalize", draw_any_length, .call = call_normalize},
    {"quantize", draw_whole_strips, .call = call_quantize},
    {"activate", draw_any_length, .call = call_activate},
    {"soft_cap", draw_whole_strips, .call = call_soft_cap},
    {"convolve", draw_any_length, .call = call_convolve},
    {"delta rule", draw_delta, call_delta, .rows = 128},
    {"scale", draw_any_length, .call = call_scale},
    {"add_scaled", draw_any_length, .call = call_add_scaled},
    {"rotate", draw_any_length, .call = call_rotate},
    {"narrow_to_f16", draw_any_length, .call = call_narrow},
    {"probe_read", draw_whole_strips, .call = call_probe_read},
    {"f32 product, few rows", draw_float_product, call_float_product, FLOATS(SCALAR_F32), 1},
    {"f32 product, many rows", draw_float_product, call_float_product, FLOATS(SCALAR_F32), 96},
    {"f16 product, few rows", draw_float_product, call_float_product, FLOATS(SCALAR_F16), 1},
    {"f16 product, many rows", draw_float_product, call_float_product, FLOATS(SCALAR_F16), 96},
    {"bf16 product, few rows", draw_float_product, call_float_product, FLOATS(SCALAR_BF16), 1},
    {"bf16 product, many rows", draw_float_product, call_float_product, FLOATS(SCALAR_BF16), 96},
    {"4-bit product, few rows", draw_affine_product, call_affine_product, AFFINE(4), 1},
    {"4-bit product, many rows", draw_affine_product, call_affine_product, AFFINE(4), 264},
    {"8-bit product, few rows", draw_affine_product, call_affine_product, AFFINE(8), 1},
    {"8-bit product, many rows", draw_affine_product, call_affine_product, AFFINE(8), 264},
    {"f16 attention, few queries", draw_attention, call_attention, FLOATS(SCALAR_F16), 2},
    {"f16 attention, many queries", draw_attention, call_attention, FLOATS(SCALAR_F16), 96},
    {"f32 attention, few queries", draw_attention, call_attention, FLOATS(SCALAR_F32), 2},
    {"f32 attention, many queries", draw_attention, call_attention, FLOATS(SCALAR_F32), 96},
};

const size_t KERNEL_CASE_COUNT = COUNT_OF(KERNEL_CASES);
