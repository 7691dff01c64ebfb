// The "pre_tokenizer" of tokenizer.json: cuts text into the words that BPE works on.
#pragma once

#include "text/tokenizer/fields.h"
#include "text/tokenizer/pattern.h"

// A step of the file is loaded as up to three simple ones.
#define MAX_SIMPLE_STEPS (3 * MAX_STEPS)

typedef struct PreTokenizerStep PreTokenizerStep;

typedef struct {
    Arena *arena;
    PreTokenizerStep *steps[MAX_SIMPLE_STEPS];
    size_t count;
    size_t listed_count; // As the file has them.
} PreTokenizer;

// Free it even after a failure.
bool pre_tokenizer_load(PreTokenizer *pre_tokenizer, const Json *root, Arena *arena, Error *error);
void pre_tokenizer_free(PreTokenizer *pre_tokenizer);

// One thread's use of a pre-tokenizer. Words pass through the steps one at a time, so no list of
// them is ever built. Fill in the first four fields.
typedef struct {
    const PreTokenizer *pre_tokenizer;
    bool (*take_word)(void *receiver, Slice word, Error *error);
    void *receiver;
    PatternMatcher matcher;
    Buffer rewritten[MAX_SIMPLE_STEPS];
} WordSplitter;

// The first `opening` bytes of `text` came from the first character of the input.
bool word_splitter_run(WordSplitter *splitter, Slice text, size_t opening, Error *error);
void word_splitter_free(WordSplitter *splitter);
