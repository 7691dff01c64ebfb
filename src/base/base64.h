// Base64, as APIs carry files.
#pragma once

#include "base/arena.h"
#include "base/buffer.h"

// It takes either alphabet, line breaks, and no padding. The bytes live in `arena`.
bool base64_decode(Arena *arena, Slice text, Slice *bytes, Error *error);
// For less than a GiB.
void base64_append(Buffer *out, Slice bytes);
