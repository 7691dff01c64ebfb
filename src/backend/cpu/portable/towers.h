// The kernels that only towers use.
#pragma once

#include "backend/cpu/portable/elementwise.h"

static void centre(float *out, const float *x, size_t count) {
    float sums[LANES] = {0};
    for (size_t i = 0; i < count; i++) {
        sums[i % LANES] += x[i];
    }
    float mean = sum_lanes(sums) / (float)count;
    for (size_t i = 0; i < count; i++) {
        out[i] = x[i] - mean;
    }
}

static void clamp(float *out, const float *x, float low, float high, size_t count) {
    for (size_t i = 0; i < count; i++) {
        out[i] = smaller(high, larger(low, x[i]));
    }
}

// Folds the keys from `first` up to `end` into one query's softmax and results.
static void fold_keys(const QueryStrip *strip, size_t lane, size_t first, size_t end,
                      Softmax *softmax) {
    size_t size = strip->head_size;
    float scores[KEYS_A_BLOCK] = {0};
    float largest = softmax->largest;
    for (size_t key = first; key < end; key++) {
        float *score = &scores[key - first];
        for (size_t i = 0; i < size; i++) {
            *score = fmaf(strip->queries[i * STRIP + lane], strip->keys[key * size + i], *score);
        }
        largest = larger(*score, largest);
    }
    float factor = power_of_two(softmax->largest - largest);
    *softmax = (Softmax){largest, softmax->total * factor};
    for (size_t i = 0; i < size; i++) {
        strip->results[i * STRIP + lane] *= factor;
    }
    for (size_t key = first; key < end; key++) {
        float weight = power_of_two(scores[key - first] - largest);
        softmax->total += weight;
        for (size_t i = 0; i < size; i++) {
            float *result = &strip->results[i * STRIP + lane];
            *result = fmaf(weight, strip->values[key * size + i], *result);
        }
    }
}

static void attend_strip(const QueryStrip *strip, void *stage) {
    (void)stage;
    memset(strip->results, 0, strip->head_size * STRIP * sizeof(float));
    for (size_t lane = 0; lane < STRIP; lane++) {
        Softmax softmax = {-INFINITY, 0};
        for (size_t first = 0; first < strip->count; first += KEYS_A_BLOCK) {
            fold_keys(strip, lane, first, size_min(strip->count, first + KEYS_A_BLOCK), &softmax);
        }
        for (size_t i = 0; i < strip->head_size; i++) {
            strip->results[i * STRIP + lane] /= softmax.total;
        }
    }
}
