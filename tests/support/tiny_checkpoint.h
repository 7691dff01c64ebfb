// A tiny random Llama in a temporary folder, with synth's byte tokenizer and chat template.
#pragma once

#include "base/file.h"
#include "base/scalar.h"

enum {
    TINY_END_OF_TEXT = 256, // A byte's token is its value.
    TINY_START_OF_TURN,
    TINY_END_OF_TURN,
    TINY_FIRST_WORD, // " ba", " da", " fa" and so on.
    TINY_VOCABULARY = 300,
    TINY_CONTEXT = 512,
};

typedef struct {
    Path root;
    Path folder;
} TinyCheckpoint;

// These end the test if they fail.
void tiny_checkpoint_create(TinyCheckpoint *tiny);
// Any other model. With no `bits` its matrices are floats.
void tiny_checkpoint_create_from(TinyCheckpoint *tiny, const char *config, ScalarType type,
                                 size_t bits, size_t group);
// Replaces one of its files, or removes it if `contents` is NULL.
void tiny_checkpoint_edit(const TinyCheckpoint *tiny, const char *name, const char *contents);
void tiny_checkpoint_remove(const TinyCheckpoint *tiny);
