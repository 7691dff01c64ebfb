#include "gpu/support/split.h"

#include <math.h>
#include <stdlib.h>

#include "backend/cuda/device.h"
#include "base/small_floats.h"

Split split_open(SideKind kind, const char *isa, size_t threads, size_t total_size) {
    Split split = {.card = side_open(kind), .host = side_open_cpu(isa, threads)};
    CudaOptions *options = &cuda_of(split.card->backend)->options;
    options->host = split.host->backend;
    options->card.total_size = total_size ? total_size : options->card.total_size;
    return split;
}

void split_reserve(Split *split) {
    Side *sides[] = {split->card, split->host};
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        Error error;
        assert_ok(sides[i]->backend->reserve_workspace(sides[i]->backend, &error), &error);
        sides[i]->rehearsed = true;
    }
}

void split_close(Split *split) {
    for (size_t i = 0; i < split->pinned_count; i++) {
        split->card->backend->unpin(split->card->backend, split->pinned[i]);
    }
    side_close(split->card);
    side_close(split->host);
}

void *split_alloc_pinned(Split *split, size_t size) {
    void *memory = side_alloc(split->host, size);
    assert_true(split->pinned_count < COUNT_OF(split->pinned));
    assert_true(split->card->backend->pin(split->card->backend, memory, size));
    split->pinned[split->pinned_count++] = memory;
    return memory;
}

static void draw_scalars(Random *random, ScalarType type, void *out, size_t count, float size) {
    for (size_t i = 0; i < count; i++) {
        scalar_store(type, out, i, random_signed(random) * size);
    }
}

// Some bits are cleared from E4M3 elements, which are then below 2 and never NaN.
static void draw_codes(Random *random, Encoding encoding, uint8_t *out, size_t count) {
    uint64_t mask = encoding == ENCODING_MXFP8 ? 0xBFBFBFBFBFBFBFBFU : UINT64_MAX;
    for (size_t i = 0; i < count; i += sizeof mask) {
        uint64_t bits = random_next(random) & mask;
        memcpy(out + i, &bits, size_min(sizeof bits, count - i));
    }
}

static void draw_byte_scales(Random *random, Encoding encoding, uint8_t *out, size_t count,
                             float size) {
    int exponent = (int)fmaxf(0, E8M0_BIAS - 3 + log2f(size));
    for (size_t i = 0; i < count; i++) {
        int small = (int)random_below(random, encoding == ENCODING_NVFP4 ? 24 : 3);
        out[i] = (uint8_t)(encoding == ENCODING_NVFP4 ? small : exponent + small);
    }
}

void host_matrix_draw(Side *host, Random *random, const Matrix *matrix, float size) {
    WeightFormat format = matrix->format;
    size_t weight_bytes = matrix->rows * stored_weight_bytes(matrix);
    size_t scale_bytes = matrix->rows * stored_scale_bytes(matrix);
    uint8_t *weights = malloc(weight_bytes + 2 * scale_bytes);
    unit_require(weights, "out of memory", __FILE__, __LINE__);
    uint8_t *scales = weights + weight_bytes;
    uint8_t *biases = scales + scale_bytes;
    size_t groups = scale_bytes / format_scale_size(format);
    if (format.encoding == ENCODING_FLOAT) {
        draw_scalars(random, format.scalar, weights, matrix->rows * matrix->columns, size);
    } else {
        draw_codes(random, format.encoding, weights, weight_bytes);
    }
    if (format.encoding == ENCODING_AFFINE) {
        draw_scalars(random, format.scalar, scales, groups, size / (float)(1U << format.bits));
        draw_scalars(random, format.scalar, biases, groups, size);
    } else {
        draw_byte_scales(random, format.encoding, scales, groups, size);
    }
    StoredRows rows = {0, matrix->rows, weights, scales, biases};
    host->backend->load_rows(host->backend, matrix, &rows);
    free(weights);
}

void host_bank_lay_out(Side *host, ExpertBank *bank) {
    for (size_t which = 0; which < EXPERT_MATRICES; which++) {
        bank->offsets[which] = bank->block_size;
        bank->block_size += size_round_up(host->backend->matrix_size(&bank->matrices[which]), 64);
    }
}
