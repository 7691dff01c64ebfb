// Follows a grammar a token at a time, and says which tokens may come next.
#pragma once

#include "text/grammar.h"

// A vocabulary, arranged for masks. It never changes, so threads can share it.
typedef struct Lexicon Lexicon;
// It belongs to one thread at a time.
typedef struct Matcher Matcher;

// `size` is the model's vocabulary. The `stops` are allowed wherever a grammar may end.
Lexicon *lexicon_create(Budget *budget, const Tokenizer *tokenizer, size_t size,
                        const int32_t *stops, size_t stop_count, Error *error);
void lexicon_free(Lexicon *lexicon);

// Copies the grammar, and borrows the lexicon.
Matcher *matcher_create(Budget *budget, const Grammar *grammar, const Lexicon *lexicon,
                        Error *error);
void matcher_free(Matcher *matcher);

// Takes the memory that a token usually needs.
bool matcher_reserve(Matcher *matcher, Error *error);
// Gives back that memory, and all that only saves time.
void matcher_shrink(Matcher *matcher);
// Much cheaper than a mask.
bool matcher_allows(Matcher *matcher, int32_t token, bool *allowed, Error *error);
// Bit t % 64 of word t / 64 is set if token t is allowed. It lasts until the next call.
const uint64_t *matcher_mask(Matcher *matcher, Error *error);
// ERROR_INVALID if the token is not allowed.
bool matcher_accept(Matcher *matcher, int32_t token, Error *error);
