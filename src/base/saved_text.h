// Text as editors and shells save it, made into the one form that the rest of Apus reads.
#pragma once

#include "base/buffer.h"

// Makes the bytes from `start` on into UTF-8 with LF line ends and no byte-order mark. They may be
// UTF-8, or UTF-16 of either order with its mark. An error names any other encoding.
bool saved_text_decode(Buffer *text, size_t start, Error *error);
// Whether the bytes begin as JSON does in UTF-16 or UTF-32, with or without a mark.
bool saved_text_is_wide(Slice text);
