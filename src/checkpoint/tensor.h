// A tensor as it lies in a file, and the element types that safetensors defines.
#pragma once

#include "base/error.h"
#include "base/scalar.h"
#include "base/slice.h"

#define TENSOR_MAX_RANK 6

typedef enum {
    TENSOR_F32 = SCALAR_F32,
    TENSOR_F16 = SCALAR_F16,
    TENSOR_BF16 = SCALAR_BF16,
    TENSOR_U32,
    TENSOR_U8,
    TENSOR_I32,
    TENSOR_I64,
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

// Element `index` of bytes that were read from an I32 or I64 tensor.
static inline int64_t tensor_integer(const Tensor *tensor, const void *bytes, size_t index) {
    int64_t wide;
    int32_t narrow;
    if (tensor->type == TENSOR_I64) {
        memcpy(&wide, (const char *)bytes + index * sizeof wide, sizeof wide);
        return wide;
    }
    memcpy(&narrow, (const char *)bytes + index * sizeof narrow, sizeof narrow);
    return narrow;
}

// Reads `size` bytes from `offset` within the tensor. Safe from any thread.
bool tensor_read(const Tensor *tensor, size_t offset, size_t size, void *out, Error *error);

typedef struct {
    const char *name;
    TensorType type;
    size_t bits;
} TensorEncoding;

// NULL if safetensors has no such type.
const TensorEncoding *tensor_encoding_named(Slice name);
// `type` is not TENSOR_OTHER.
const TensorEncoding *tensor_encoding_of(TensorType type);
// The bytes of a shape. SIZE_MAX if they overflow or the elements end inside a byte.
size_t tensor_encoding_size(const TensorEncoding *encoding, const size_t *shape, size_t rank);
