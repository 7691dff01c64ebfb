// A matrix as a checkpoint stores it: its format, and where its bytes are.
#pragma once

#include "backend/formats.h"
#include "checkpoint/checkpoint.h"

typedef struct {
    const Tensor *values;
    const Tensor *scales; // NULL for floats.
    const Tensor *biases; // NULL unless the format has them.
    size_t first_row;     // Within those tensors, counting through their leading axes.
} StoredMatrix;

// Checks the tensors, whose unpacked shape should be `shape`, and derives their format. `module` is
// the name under which config.json may override the quantization. `scales` and `biases` are
// whichever of them the checkpoint has: one that the format needs is reported as missing.
bool stored_matrix_check(const StoredMatrix *stored, const size_t *shape, size_t rank,
                         const Json *config, const char *module, WeightFormat *format,
                         Error *error);

// Checks a tensor that is never quantized.
bool stored_floats_check(const Tensor *tensor, const size_t *shape, size_t rank, Error *error);
// The same for a list of `count` token ids.
bool stored_tokens_check(const Tensor *tensor, size_t count, Error *error);
// Reads id number `index` of bytes from such a tensor. It must be below the list's length.
bool stored_token_read(const Tensor *tensor, const void *bytes, size_t index, int64_t *token,
                       Error *error);
