// Changes to the top level of a config.json, on a copy of its tree.
#pragma once

#include "base/json.h"

// Each call points `*config` at a changed copy in `arena`. Keys must outlive it.

// A NULL value removes the key.
bool config_put(Arena *arena, const Json **config, const char *key, const Json *value,
                Error *error);
// The value is given as JSON text.
PRINTF_LIKE(5)
bool config_put_text(Arena *arena, const Json **config, const char *key, Error *error,
                     const char *format, ...);
// Under both of the keys that mlx-lm writes. NULL removes them.
bool config_put_quantization(Arena *arena, const Json **config, const Json *settings, Error *error);
// From a Qwen3.5 model's config to that of its drafting head alone, as mlx-vlm writes it.
bool config_of_head(Arena *arena, const Json **config, Error *error);
