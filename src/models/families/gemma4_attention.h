// Gemma 4's two kinds of attention, from either way that its configs describe them.
#pragma once

#include "models/blocks/attention.h"
#include "models/blocks/ends.h"
#include "models/blocks/layer_types.h"

#define GEMMA4_LAYERS ((LayerPattern){"sliding_attention", 6})

typedef struct {
    AttentionShape sliding;
    AttentionShape full;
    Rotary sliding_rotary;
    Rotary full_rotary;
} Gemma4Attention;

void gemma4_attention_declare(Network *network, Gemma4Attention *attention, const Ends *ends,
                              NormStyle norms);
