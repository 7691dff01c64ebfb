#include "kernels/draw.h"

#define GUARD ((size_t)64)

size_t between(Trial *trial, size_t low, size_t high) {
    return low + random_below(&trial->random, high - low + 1);
}

size_t size_or(Trial *trial, size_t typical, size_t low, size_t high) {
    return trial->typical ? typical : between(trial, low, high);
}

void *draw_bytes(Trial *trial, size_t size) {
    uint8_t *start = trial->memory + trial->used;
    size_t whole = size_round_up(size, GUARD) + 2 * GUARD;
    for (size_t at = 0; at < whole; at += sizeof(uint64_t)) {
        uint64_t bits = random_next(&trial->random);
        memcpy(start + at, &bits, sizeof bits);
    }
    trial->used += whole;
    return start + GUARD;
}

void fill(Trial *trial, ScalarType type, void *array, size_t count, float size) {
    for (size_t i = 0; i < count; i++) {
        size_t kind = trial->typical ? 2 : between(trial, 0, 40);
        float spread = kind == 0 ? 0.0F : kind == 1 ? 30.0F : 1.0F;
        scalar_store(type, array, i, random_signed(&trial->random) * size * spread);
    }
}

float *draw_floats(Trial *trial, size_t count, float size) {
    float *floats = draw_bytes(trial, count * sizeof *floats);
    fill(trial, SCALAR_F32, floats, count, size);
    return floats;
}
