// A text's logits on disk, to compare one run with a later one or with another engine.
//
// Version 1 is a safetensors file with the metadata {"format": "apus-logits", "version": "1"} and
//   tokens  U32 [count]
//   logits  F32 [count][vocabulary], where row i follows token i
//   window  U32 [1], the number of tokens after which the context starts afresh.
#pragma once

#include "checkpoint/checkpoint.h"
#include "checkpoint/safetensors_writer.h"

typedef struct {
    const int32_t *tokens;
    size_t count;
    size_t vocabulary;
    size_t window;
} ScoredText;

// Append rows with logit_file_append, then finish and free the writer.
SafetensorsWriter *logit_file_create(Budget *budget, const char *path, const ScoredText *text,
                                     Error *error);
bool logit_file_append(SafetensorsWriter *writer, const float *logits, size_t count, Error *error);

typedef struct {
    Checkpoint *file; // The caller closes it, also after a failure.
    const Tensor *logits;
    size_t window;
} LogitFile;

// Fails unless the file has the text's vocabulary and starts with its tokens.
bool logit_file_open(Budget *budget, const char *path, const ScoredText *text, LogitFile *opened,
                     Error *error);
bool logit_file_read(const LogitFile *opened, size_t first_row, size_t rows, float *out,
                     Error *error);
