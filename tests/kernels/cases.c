#include "kernels/cases.h"

#include <math.h>

#include "backend/cpu/arithmetic.h"
#include "kernels/draw.h"
#include "kernels/product_cases.h"

static void draw_rows(Trial *trial, size_t count) {
    const float sizes[] = {1, 1, 8, 1e5F, 1e-6F, 1e-30F, 1e-39F, 0};
    float size = sizes[size_or(trial, 0, 0, COUNT_OF(sizes) - 1)];
    trial->count = count;
    trial->out = draw_floats(trial, count, size);
    trial->first = draw_floats(trial, count, size);
    trial->second = draw_floats(trial, count, 1);
    trial->factor = trial->typical ? 1 : random_signed(&trial->random);
    trial->block = TINY_BLOCK << size_or(trial, 2, 0, 2);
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

// Any bytes are codes.
static void draw_scales(Trial *trial, float *scales, SlotRange seen) {
    for (size_t slot = 0; slot < KV_PAGE_TOKENS; slot++) {
        bool is_seen = slot >= seen.first && slot < seen.end;
        scales[slot] = is_seen ? (1.5F + random_signed(&trial->random)) / 200 : NAN;
    }
}

// Slots outside `seen` hold NaN.
static const uint8_t *draw_kv_head(Trial *trial, KvFormat format, SlotRange seen) {
    uint8_t *head = draw_bytes(trial, kv_head_size(format));
    if (kv_is_compressed(format)) {
        draw_scales(trial, (float *)(head + kv_scales_offset(format, KV_KEYS)), seen);
        draw_scales(trial, (float *)(head + kv_scales_offset(format, KV_VALUES)), seen);
        return head;
    }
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
    KvFormat format = {self->format.scalar, 1, 2 * size_or(trial, 64, 1, 70), self->coding};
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
                                  .scores = trial->scores,
                                  .levels = trial->levels};
    trial->tile.head =
        draw_kv_head(trial, format, (SlotRange){visible[0].first, visible[count - 1].end});
    trial->tile.next_head = trial->tile.head;
    trial->tile.queries = draw_floats(trial, count * kv_key_width(format), 0.3F);
    trial->tile.sums = draw_floats(trial, count * kv_value_width(format), 1);
    trial->work = 4.0 * (double)(count * format.head_size * KV_PAGE_TOKENS);
}

static void call_attention(Trial *trial, const Kernels *kernels) {
    kernels->attend(&trial->tile, trial->stage);
}

static void call_centre(Trial *trial, const Kernels *kernels) {
    kernels->centre(trial->out, trial->first, trial->count);
}

static void call_clamp(Trial *trial, const Kernels *kernels) {
    kernels->clamp(trial->out, trial->first, -0.5F, fabsf(trial->factor), trial->count);
}

static void call_round(Trial *trial, const Kernels *kernels) {
    kernels->round_to_bf16(trial->out, trial->first, trial->count);
}

static void draw_two_way(Trial *trial, const KernelCase *self) {
    (void)self;
    QueryStrip *strip = &trial->queries;
    strip->head_size = 4 * size_or(trial, 18, 1, 4);
    strip->count = size_or(trial, 2520, 1, KEYS_A_BLOCK + 20);
    strip->queries = draw_floats(trial, strip->head_size * STRIP, 1);
    strip->keys = draw_floats(trial, strip->count * strip->head_size, 1);
    strip->values = draw_floats(trial, strip->count * strip->head_size, 1);
    strip->results = draw_floats(trial, strip->head_size * STRIP, 1);
    trial->work = 4.0 * (double)(strip->count * strip->head_size * STRIP);
}

static void call_two_way(Trial *trial, const Kernels *kernels) {
    kernels->attend_strip(&trial->queries, trial->stage);
}

#define FLOATS(type) .format = {.encoding = ENCODING_FLOAT, .scalar = (type)}
#define AFFINE(width) .format = {.encoding = ENCODING_AFFINE, .bits = (width)}
#define MODE(mode) .format = {.encoding = (mode)}

// clang-format off
#define FORMAT_CASES(name, kind, format, many_rows)                                            \
    {name " product, one row", draw_##kind##_product, call_##kind##_product, format, 1},       \
    {name " product, few rows", draw_##kind##_product, call_##kind##_product, format, 3},      \
    {name " product, many rows", draw_##kind##_product, call_##kind##_product, format, many_rows}, \
    {name " packing, bytes", draw_packing, call_packing, format}
// clang-format on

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
    {"centre", draw_any_length, .call = call_centre},
    {"clamp", draw_any_length, .call = call_clamp},
    {"round_to_bf16", draw_any_length, .call = call_round},
    {"two-way attention", draw_two_way, .call = call_two_way},
    {"rounded bf16 product", draw_rounded_product, call_float_product, FLOATS(SCALAR_BF16), 96},
    {"probe_read", draw_whole_strips, .call = call_probe_read},
    FORMAT_CASES("f32", float, FLOATS(SCALAR_F32), 96),
    FORMAT_CASES("f16", float, FLOATS(SCALAR_F16), 96),
    FORMAT_CASES("bf16", float, FLOATS(SCALAR_BF16), 96),
    FORMAT_CASES("mxfp8", float, MODE(ENCODING_MXFP8), 96),
    FORMAT_CASES("2-bit", affine, AFFINE(2), 264),
    FORMAT_CASES("3-bit", affine, AFFINE(3), 264),
    FORMAT_CASES("4-bit", affine, AFFINE(4), 264),
    FORMAT_CASES("5-bit", affine, AFFINE(5), 264),
    FORMAT_CASES("6-bit", affine, AFFINE(6), 264),
    FORMAT_CASES("8-bit", affine, AFFINE(8), 264),
    FORMAT_CASES("mxfp4", affine, MODE(ENCODING_MXFP4), 264),
    FORMAT_CASES("nvfp4", affine, MODE(ENCODING_NVFP4), 264),
    {"f16 attention, few queries", draw_attention, call_attention, FLOATS(SCALAR_F16), 2},
    {"f16 attention, many queries", draw_attention, call_attention, FLOATS(SCALAR_F16), 96},
    {"f32 attention, few queries", draw_attention, call_attention, FLOATS(SCALAR_F32), 2},
    {"f32 attention, many queries", draw_attention, call_attention, FLOATS(SCALAR_F32), 96},
    {"k8v8 attention, few queries", draw_attention, call_attention, .rows = 2, KV_K8V8},
    {"k8v8 attention, many queries", draw_attention, call_attention, .rows = 96, KV_K8V8},
    {"k8v4 attention, few queries", draw_attention, call_attention, .rows = 2, KV_K8V4},
    {"k8v4 attention, many queries", draw_attention, call_attention, .rows = 96, KV_K8V4},
    {"k4v4 attention, few queries", draw_attention, call_attention, .rows = 2, KV_K4V4},
    {"k4v4 attention, many queries", draw_attention, call_attention, .rows = 96, KV_K4V4},
};

const size_t KERNEL_CASE_COUNT = COUNT_OF(KERNEL_CASES);
