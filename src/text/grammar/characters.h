// Sets of Unicode characters, and the bytes that spell one of them.
#pragma once

#include "text/grammar/builder.h"

#define LAST_CHARACTER 0x10FFFF

typedef struct {
    int32_t first;
    int32_t last;
} CharacterRange;

// Sorted ranges that do not touch. After a failure, sets are empty.
typedef struct {
    const CharacterRange *ranges;
    size_t count;
} CharacterSet;

typedef enum {
    SPELLING_RAW,  // UTF-8.
    SPELLING_JSON, // As within a JSON string.
} Spelling;

static inline void ranges_push(Buffer *ranges, int32_t first, int32_t last) {
    buffer_append(ranges, &(CharacterRange){first, last}, sizeof(CharacterRange));
}

static inline void ranges_push_set(Buffer *ranges, CharacterSet set) {
    buffer_append(ranges, set.ranges, set.count * sizeof *set.ranges);
}

// The union of a buffer's ranges. The buffer is freed.
CharacterSet characters_from_ranges(GrammarBuilder *builder, Buffer *ranges);
CharacterSet characters_one(GrammarBuilder *builder, int32_t code);
CharacterSet characters_invert(GrammarBuilder *builder, CharacterSet set);
bool characters_have(CharacterSet set, int32_t code);
// Surrogates are left out.
Rule characters_spell(GrammarBuilder *builder, CharacterSet set, Spelling spelling);
