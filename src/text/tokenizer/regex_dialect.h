// Rewrites the regular expressions of tokenizer.json, which are Oniguruma's, for PCRE2.
#pragma once

#include "base/buffer.h"

// Appends a pattern that matches the same text. What the two engines read differently, and has no
// translation here, is refused. With `recent`, categories gain the characters that are newer than
// Unicode 14, which makes matching slower. A NUL must follow `source`.
bool regex_translate(Slice source, bool recent, Buffer *out, Error *error);
