// What dense MLPs and routed experts share.
#pragma once

#include "backend/cpu/strip_product.h"

// The most rows that one task multiplies at once.
#define MAX_BAND_ROWS ((size_t)264)

// Computes one strip of nonlinearity(gate(x)) * up(x). A strip is a whole number of activation
// blocks, so the values go straight from the worker's cache into the form that `down` reads.
void mlp_write_hidden(const Cpu *cpu, size_t worker, const GatedMlp *mlp, size_t strip,
                      const Activations inputs[ACTIVATION_KINDS], Band band,
                      const Activations *hidden);

// For `rows` of input, and `hidden_rows` between the two halves.
void mlp_rehearse(Cpu *cpu, const GatedMlp *mlp, const Input *input, size_t hidden_rows);
