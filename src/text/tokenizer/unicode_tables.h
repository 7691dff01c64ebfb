// Character properties as the `tokenizers` library has them. Every table is sorted.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    int32_t first;
    int32_t last;
} CodeRange;

typedef struct {
    const CodeRange *ranges;
    size_t count;
} CodeSet;

extern const CodeSet unicode_spaces;
extern const CodeSet unicode_word_characters;
extern const CodeSet unicode_numerals;
extern const CodeSet unicode_punctuation;
// What has a decomposition or a combining class. The library's normal forms are older than
// utf8proc's, and leave everything else alone.
extern const CodeSet unicode_normalizable;

typedef struct {
    CodeRange codes;
    char category[4];
} CategoryRange;

typedef struct {
    int32_t upper;
    int32_t lower;
} CasePair;

// What has changed since Unicode 14.
extern const CategoryRange unicode_recent_categories[];
extern const size_t unicode_recent_categories_count;
extern const CasePair unicode_recent_lowercase[];
extern const size_t unicode_recent_lowercase_count;
