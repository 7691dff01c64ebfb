// The "model" of tokenizer.json: byte-pair encoding of one word.
#pragma once

#include "text/tokenizer.h"
#include "text/tokenizer/characters.h"
#include "text/tokenizer/merges.h"

typedef struct {
    const Vocabulary *vocabulary;
    Merges merges;
    int32_t small_characters[BYTE_ALPHABET_END]; // Their ids, found without hashing.
    int32_t fallback_bytes[256];                 // All NO_TOKEN without byte_fallback.
    bool has_unknown;
    int32_t unknown; // May be NO_TOKEN even so, which is an error only when it is needed.
    bool fuse_unknown;
    bool ignore_merges; // A word that is a token is not taken apart.
} Bpe;

// Refuses what is not plain BPE.
bool bpe_check_model(const Json *model, Error *error);
// Comes before tokens are added to the vocabulary. Free it even after a failure.
bool bpe_load(Bpe *bpe, const Json *model, const Vocabulary *vocabulary, Budget *budget,
              Error *error);
void bpe_free(Bpe *bpe);

typedef struct Symbol Symbol;

// One thread's use of a model. Fill in the first two fields.
typedef struct {
    const Bpe *bpe;
    TokenList *tokens;
    bool no_control; // Never build a control token, even where merges lead to one.
    Symbol *symbols; // [capacity]
    size_t count;
    size_t capacity;
    int32_t last_character;
    uint64_t *queue; // [2 * capacity]
    size_t queued;
} WordEncoder;

bool word_encoder_run(WordEncoder *encoder, Slice word, Error *error);
void word_encoder_free(WordEncoder *encoder);
