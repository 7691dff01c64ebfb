// Gated DeltaNet: attention's place is taken by a state of fixed size.
#pragma once

#include "models/blocks/buffers.h"

typedef struct {
    DeltaRule rule;
    Matrix channels;
    Matrix gates;
    Matrix steps;
    Matrix strengths;
    Matrix output;
    size_t state_layer; // Its place among the recurrent layers.
} DeltaNet;

// Reads its shape from the config.
void delta_net_declare(Network *network, DeltaNet *net, Buffers *buffers, const char *module,
                       size_t hidden, float epsilon);

// As attention_run.
void delta_net_run(const Network *network, Step *step, const DeltaNet *net, const Buffers *buffers,
                   Input input, Destination out, bool last_state);
