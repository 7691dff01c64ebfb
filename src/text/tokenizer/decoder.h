// The "decoder" of tokenizer.json, worked out at load into the bytes that each token stands for.
#pragma once

#include "text/tokenizer/added_tokens.h"

typedef struct {
    TokenTexts pieces;
    bool byte_fallback;
    Slice stripped;     // A character that is dropped once from the start of a text.
    Slice opening_mark; // Metaspace drops these from the first token, where others get a space.
} Decoder;

// Free it even after a failure.
bool decoder_load(Decoder *decoder, const Json *root, const Vocabulary *vocabulary,
                  const AddedTokenSet *normalized, Arena *arena, Error *error);
void decoder_free(Decoder *decoder);

// Appends `text` with `to` in place of each `from`, which is not empty.
void append_replacing(Buffer *out, Slice text, Slice from, Slice to);
