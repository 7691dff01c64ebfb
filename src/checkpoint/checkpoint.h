// A checkpoint's folder: config.json, and the tensors of its safetensors files by name.
// Opening checks every shape and offset against the files' lengths and reads no weights.
#pragma once

#include "base/json.h"
#include "base/scalar.h"

#define TENSOR_MAX_RANK 6

typedef enum {
    TENSOR_F32 = SCALAR_F32,
    TENSOR_F16 = SCALAR_F16,
    TENSOR_BF16 = SCALAR_BF16,
    TENSOR_U32,
    TENSOR_OTHER, // A type that safetensors defines and Apus does not compute with.
} TensorType;

typedef struct {
    const char *name;
    const char *path; // Of its file, for messages.
    TensorType type;
    const char *type_name; // As the file spells it.
    size_t rank;
    size_t shape[TENSOR_MAX_RANK];
    int descriptor;
    size_t offset; // From the start of the file.
    size_t size;   // In bytes.
} Tensor;

static inline bool tensor_is_float(const Tensor *tensor) {
    return tensor->type <= TENSOR_BF16;
}

// Reads `size` bytes from `offset` within the tensor. Safe from any thread.
bool tensor_read(const Tensor *tensor, size_t offset, size_t size, void *out, Error *error);

typedef struct Checkpoint Checkpoint;

Checkpoint *checkpoint_open(Budget *budget, const char *folder, Error *error);
void checkpoint_close(Checkpoint *checkpoint);

// All of these live as long as the checkpoint.
const char *checkpoint_folder(const Checkpoint *checkpoint);
const Json *checkpoint_config(const Checkpoint *checkpoint);
// Sorted by name.
const Tensor *checkpoint_tensors(const Checkpoint *checkpoint, size_t *count);
// NULL if there is none.
const Tensor *checkpoint_find(const Checkpoint *checkpoint, const char *name);
