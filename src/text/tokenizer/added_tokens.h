// The "added_tokens" of tokenizer.json, which are found in the text before BPE sees it.
#pragma once

#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/vocabulary.h"

// Bounds the work at each place in the text.
#define MAX_ADDED_TOKEN_LENGTH 1024

typedef struct {
    Slice text; // As it is looked for: normalized, if the token is.
    int32_t id;
    uint32_t place; // In the file's list.
    bool control;
    bool normalized;
    bool single_word;
    bool strip_left;
    bool strip_right;
} AddedToken;

// Tokens in the order of their bytes, so that those with a common start lie together.
typedef struct {
    const AddedToken *tokens;
    uint32_t starts[257]; // Those that start with byte b are from starts[b] to starts[b + 1].
} AddedTokenSet;

typedef struct {
    AddedTokenSet raw;
    AddedTokenSet normalized;
} AddedTokens;

// Where a checkpoint lists its added tokens. Either may be NULL.
typedef struct {
    const Json *list;  // The array "added_tokens" of tokenizer.json.
    const Json *by_id; // The object "added_tokens_decoder" of tokenizer_config.json.
} AddedTokenSources;

// The most tokens that they can add.
size_t added_tokens_count(AddedTokenSources sources);
// The vocabulary gains the tokens that it lacks.
bool added_tokens_load(AddedTokens *added, AddedTokenSources sources, Vocabulary *vocabulary,
                       const Normalizer *normalizer, Arena *arena, Error *error);

// A walk over the added tokens in a text. Fill in the first two fields.
typedef struct {
    const AddedTokenSet *set;
    MarkedText input;
    size_t at;         // Where to look next.
    size_t taken;      // The end of the last token, with the white space that it stripped.
    size_t spaces_end; // Of the last run of white space that was stripped.
} AddedTokenScan;

// Gives the next token, or NO_TOKEN at the end, and the text that lies before it.
int32_t added_tokens_next(AddedTokenScan *scan, MarkedText *before);
