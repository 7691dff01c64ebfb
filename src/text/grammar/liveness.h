// Finds the rules that some text matches.
#pragma once

#include "text/grammar/builder.h"

// Sets `is_live` where it holds among the new nodes. Their calls must be filled in.
bool liveness_mark(GrammarBuilder *builder);
