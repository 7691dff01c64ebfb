// The configs, template and requests in tests/samples. These calls end the test if they fail.
#pragma once

#include "base/arena.h"
#include "support/tiny_checkpoint.h"

// `name` is relative to tests/. A NUL follows the text.
Slice sample_read(Arena *arena, const char *name);
// A random checkpoint of such a config, with a template that knows tools, thinking and images.
void sample_create_checkpoint(TinyCheckpoint *tiny, const char *config_name);
