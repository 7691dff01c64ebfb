// How a token is chosen from logits.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    int32_t token;
    float bias;
} LogitBias;

typedef struct {
    float temperature;        // 0 is greedy.
    size_t top_k;             // 0 is off.
    float top_p;              // 1 is off.
    float min_p;              // 0 is off.
    float repetition_penalty; // 1 is off. Over the prompt and the reply, as in transformers.
    float presence_penalty;   // 0 is off. Over the reply, as is the next.
    float frequency_penalty;
    const LogitBias *biases;
    size_t bias_count;
    uint64_t seed;
} Sampling;

// The model's own distribution.
#define SAMPLING_NEUTRAL ((Sampling){.temperature = 1, .top_p = 1, .repetition_penalty = 1})
