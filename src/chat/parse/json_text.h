// Writes parts of JSON values, for arguments that leave before they are whole.
#pragma once

#include "base/buffer.h"

// The inside of a string.
void append_escaped(Buffer *out, Slice text);
void append_quoted(Buffer *out, Slice text);
// A number, a boolean or null, as JSON or Python spells it. False, with nothing appended, if `word`
// is none, or should be a string because `types`, a set of TypeBit, allows that and not this.
bool append_scalar(Buffer *out, Slice word, unsigned types);
