// Launches the kernels that multiply weights in the CPU's layout.
#pragma once

#include "backend/cuda/device.h"

// An MLP's activations, each as the CPU would encode it for the matrix that reads it.
typedef struct {
    EncodedRows inputs[EXPERT_DOWN]; // Of `gate` and `up`.
    EncodedRows hidden;
} MlpRows;

// Norms and encodes the input, and makes room for `hidden_rows` between the two halves.
MlpRows mlp_rows_prepare(Carver *carver, const GatedMlp *mlp, const Input *input,
                         size_t hidden_rows);

// Both take matrices whose data and bias are on the card, and may be some strips of larger ones.
// `first` is the number of their first row in the whole.
void launch_hidden(Cuda *cuda, const GatedMlp *mlp, size_t first, const MlpRows *rows,
                   const RowSpans *spans);
void launch_down(Cuda *cuda, const Matrix *down, size_t first, const MlpRows *rows,
                 const RowSpans *spans, Destination out, size_t width);
