// Text to token ids and back, as the `tokenizers` library reads a tokenizer.json.
// A loaded tokenizer never changes, so threads can share it.
#pragma once

#include <stdint.h>

#include "base/buffer.h"

typedef struct Tokenizer Tokenizer;

typedef struct {
    size_t start;
    size_t end;
} ByteRange;

typedef struct {
    bool add_special; // Apply the post-processor, which may add a BOS.
    // Sorted, disjoint ranges of the text that came from messages. A control token never matches
    // over a byte in them. Their edges do not split the input of BPE.
    const ByteRange *untrusted;
    size_t untrusted_count;
} EncodeOptions;

// Start one as `TokenList tokens = {.budget = budget}`.
typedef struct {
    Budget *budget;
    int32_t *ids;
    size_t count;
    size_t capacity;
} TokenList;

bool token_list_append(TokenList *tokens, const int32_t *ids, size_t count, Error *error);
void token_list_free(TokenList *tokens);

// Also takes the added tokens that only a tokenizer_config.json beside `path` lists.
Tokenizer *tokenizer_load(Budget *budget, const char *path, Error *error);
void tokenizer_free(Tokenizer *tokenizer);

// One more than the largest id. A model's vocabulary may be larger.
size_t tokenizer_size(const Tokenizer *tokenizer);
// The id of the token that tokenizer.json spells this way, or -1.
int32_t tokenizer_find(const Tokenizer *tokenizer, Slice token);
bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id);
// The bytes that a token stands for, which may be part of a character. Empty for an unknown id.
Slice tokenizer_piece(const Tokenizer *tokenizer, int32_t id);

// Appends to `tokens`, whose budget also pays for working memory. `text` must be valid UTF-8.
bool tokenizer_encode(const Tokenizer *tokenizer, Slice text, EncodeOptions options,
                      TokenList *tokens, Error *error);

// Turns tokens into text one at a time. What it emits is always valid UTF-8: an unfinished
// character is held back, and bad bytes become U+FFFD.
typedef struct {
    const Tokenizer *tokenizer;
    bool skip_special;
    bool starts_text; // The next token opens a text, so the space that encoding added is dropped.
    char held[4];
    size_t held_length;
} Detokenizer;

void detokenizer_push(Detokenizer *detokenizer, int32_t id, Buffer *out);
// Emits U+FFFD for a character that was never finished.
void detokenizer_finish(Detokenizer *detokenizer, Buffer *out);
