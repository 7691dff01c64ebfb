// A checkpoint's folder: config.json, and the tensors of its safetensors files by name.
// Opening checks every shape and offset against the files' lengths and reads no weights.
#pragma once

#include "base/digest.h"
#include "base/json.h"
#include "checkpoint/tensor.h"

#define CHECKPOINT_WEIGHTS "model.safetensors"
#define CHECKPOINT_INDEX "model.safetensors.index.json"
#define CHECKPOINT_SHARD_FORMAT "model-%05zu-of-%05zu.safetensors"

typedef struct Checkpoint Checkpoint;

Checkpoint *checkpoint_open(Budget *budget, const char *folder, Error *error);
// One safetensors file by itself. It has no folder and no config: those two calls give NULL.
Checkpoint *checkpoint_open_file(Budget *budget, const char *path, Error *error);
// NULL is accepted.
void checkpoint_close(Checkpoint *checkpoint);

// Changes with the config, and whenever a file of weights is written to or replaced.
bool checkpoint_digest(const Checkpoint *checkpoint, Digest *digest, Error *error);

// All of these live as long as the checkpoint.
const char *checkpoint_folder(const Checkpoint *checkpoint);
const Json *checkpoint_config(const Checkpoint *checkpoint);
// The first file's "__metadata__", an object of strings, or NULL.
const Json *checkpoint_metadata(const Checkpoint *checkpoint);
// Sorted by name.
const Tensor *checkpoint_tensors(const Checkpoint *checkpoint, size_t *count);
// NULL if there is none.
const Tensor *checkpoint_find(const Checkpoint *checkpoint, const char *name);
