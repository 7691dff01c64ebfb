// Typed reads from the objects of tokenizer.json. An error names the key.
#pragma once

#include "base/json.h"

// NULL unless the key is there with that type.
const Json *field_require(const Json *object, const char *key, JsonType type, Error *error);
// An absent or null key leaves `*flag` as it is.
bool field_flag(const Json *object, const char *key, bool *flag, Error *error);
// A string, copied into the arena.
bool field_text(const Json *object, const char *key, Arena *arena, Slice *text, Error *error);
// The same for a string of one character.
bool field_character(const Json *object, const char *key, Arena *arena, Slice *text, Error *error);
// The index of the key's string in `names`, which ends with NULL, or -1.
int field_choice(const Json *object, const char *key, const char *const *names, Error *error);

// The most steps in a normalizer or a pre-tokenizer. Published ones have under ten.
#define MAX_STEPS 64

typedef bool StepReader(void *owner, const Json *step, Error *error);

// Reads the pipeline stage under `key`, which may be absent, one step at a time. A Sequence keeps
// its steps under `list_key`.
bool field_steps(const Json *root, const char *key, const char *list_key, StepReader *read,
                 void *owner, Error *error);

typedef enum {
    PREPEND_ALWAYS,
    PREPEND_FIRST,
    PREPEND_NEVER,
} PrependScheme;

// Metaspace has the same settings as a pre-tokenizer and as a decoder.
bool field_metaspace(const Json *step, Arena *arena, Slice *replacement, PrependScheme *scheme,
                     Error *error);
