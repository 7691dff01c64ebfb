// A tokenizer that loses nothing: a few merges, and otherwise a token for each byte.
#pragma once

#include "text/tokenizer.h"

#define BYTE_TOKENIZER_STOP 256 // "<s>", its only control token.

// It is made once, and kept.
const Tokenizer *byte_tokenizer(void);
