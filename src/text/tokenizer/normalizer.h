// The "normalizer" of tokenizer.json: rewrites text before it is split.
#pragma once

#include "text/tokenizer/fields.h"
#include "text/tokenizer/marked_text.h"
#include "text/tokenizer/pattern.h"

typedef struct NormalizerStep NormalizerStep;

typedef struct {
    Arena *arena;
    NormalizerStep *steps[MAX_STEPS];
    size_t count;
} Normalizer;

// Free it even after a failure.
bool normalizer_load(Normalizer *normalizer, const Json *root, Arena *arena, Error *error);
void normalizer_free(Normalizer *normalizer);

// One thread's working memory. Each step reads one side and writes the other.
typedef struct {
    MarkedBuffer sides[2];
    PatternMatcher matcher;
} NormalizerScratch;

NormalizerScratch normalizer_scratch(Budget *budget);
void normalizer_scratch_free(NormalizerScratch *scratch);

// Points `*text` at its normal form, which lasts until the scratch is used again.
bool normalizer_apply(const Normalizer *normalizer, NormalizerScratch *scratch, MarkedText *text,
                      Error *error);
