// Typed reading of a processor's settings. The first fault is remembered and later reads give
// their fallbacks, so a reader takes all of its keys and checks once. Null counts as absent.
#pragma once

#include "media/media.h"

typedef struct {
    const Json *object; // May be NULL.
    const char *file;
    Error *error; // Its code is ERROR_NONE until a read fails.
} Keys;

// The object under `part` in processor_config.json, or else all of preprocessor_config.json.
// `folder` may be NULL.
Keys keys_of_processor(Arena *arena, const char *folder, const char *part, Error *error);
Keys keys_within(Keys keys, const char *key);

static inline bool keys_ok(Keys keys) {
    return keys.error->code == ERROR_NONE;
}

// Records "FILE: KEY ..." unless there is a fault already.
PRINTF_LIKE(4) void keys_fail(Keys keys, ErrorCode code, const char *key, const char *format, ...);

// From 1 to `most`.
size_t keys_count(Keys keys, const char *key, size_t fallback, size_t most);
double keys_number(Keys keys, const char *key, double fallback, double least, double most);
bool keys_flag(Keys keys, const char *key, bool fallback);
int32_t keys_token(Keys keys, const char *key, int32_t fallback);
// A list of `count` numbers, or one for all. `values` stay as they are if the key is absent.
void keys_numbers(Keys keys, const char *key, double *values, size_t count);
// The same, and none may be zero.
void keys_divisors(Keys keys, const char *key, double *values, size_t count);
