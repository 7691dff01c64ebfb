// Writes one safetensors file without holding it in memory or in the page cache. The file appears
// under its name only when it is whole.
#pragma once

#include "base/budget.h"
#include "checkpoint/tensor.h"

typedef struct {
    const char *name;
    TensorType type; // Not TENSOR_OTHER.
    size_t rank;
    size_t shape[TENSOR_MAX_RANK];
} TensorDeclaration;

typedef struct {
    const char *key;
    const char *value;
} MetadataEntry;

// Needed only during safetensors_writer_create.
typedef struct {
    const TensorDeclaration *tensors; // In the order that they will have in the file.
    size_t tensor_count;
    const MetadataEntry *metadata;
    size_t metadata_count;
} SafetensorsContents;

typedef struct SafetensorsWriter SafetensorsWriter;

// SIZE_MAX if it overflows.
size_t tensor_declaration_size(const TensorDeclaration *tensor);

SafetensorsWriter *safetensors_writer_create(Budget *budget, const char *path,
                                             const SafetensorsContents *contents, Error *error);
// Adds bytes to the end of declared tensor number `tensor`. Tensors may take turns.
bool safetensors_writer_append(SafetensorsWriter *writer, size_t tensor, const void *bytes,
                               size_t size, Error *error);
// Checks that every tensor is full, flushes the file and gives it its name.
bool safetensors_writer_finish(SafetensorsWriter *writer, Error *error);
// Removes the file unless it was finished. NULL is accepted.
void safetensors_writer_free(SafetensorsWriter *writer);
