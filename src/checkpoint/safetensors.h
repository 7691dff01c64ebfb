// Reads one safetensors file: 8 bytes of header length, a JSON header, then the tensors' bytes.
// Nothing in the header is believed until it has been compared with the file's length.
#pragma once

#include "base/buffer.h"
#include "base/json.h"
#include "checkpoint/tensor.h"

typedef struct {
    const char *path;
    int descriptor; // The caller closes it.
    const Json *metadata;
} SafetensorsFile;

// Appends the file's Tensor records to `tensors`. Their strings, and the file's, live in `arena`.
// Errors begin with the path.
bool safetensors_open(Arena *arena, const char *path, SafetensorsFile *file, Buffer *tensors,
                      Error *error);
