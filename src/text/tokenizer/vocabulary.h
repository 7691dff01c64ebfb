// Every token's spelling in tokenizer.json, by id and by text.
#pragma once

#include "base/buffer.h"
#include "base/json.h"

// Two ids and a rank fit in 64 bits.
#define ID_BITS 21
#define MAX_TOKENS (1 << ID_BITS)
#define NO_TOKEN (-1)

// A string for each id, in one block.
typedef struct {
    Buffer bytes;
    struct {
        uint32_t start;
        uint32_t length;
    } * places;
} TokenTexts;

bool token_texts_create(TokenTexts *texts, Budget *budget, size_t count, Error *error);
// Gives `id` the bytes that were appended since `start`.
bool token_texts_assign(TokenTexts *texts, int32_t id, size_t start, Error *error);
void token_texts_free(TokenTexts *texts);

static inline Slice token_texts_get(const TokenTexts *texts, int32_t id) {
    return (Slice){buffer_slice(&texts->bytes).bytes + texts->places[id].start,
                   texts->places[id].length};
}

enum {
    TOKEN_EXISTS = 1,
    TOKEN_IN_MODEL = 2, // BPE can produce it.
    TOKEN_ADDED = 4,
    TOKEN_SPECIAL = 8,
    TOKEN_CONTROL = 16, // Untrusted text cannot produce it. Every special token is one.
};

typedef struct {
    size_t size;        // One more than the largest id.
    size_t capacity;    // Ids below it can be added.
    size_t model_count; // How many tokens "vocab" lists.
    uint8_t *flags;
    TokenTexts spellings;
    uint32_t *slots; // Open addressing: id + 1 under the hash's top bits, or 0.
    size_t slot_mask;
    uint64_t seed; // Random, so that no file can aim its tokens at one slot.
} Vocabulary;

// Reads the model's "vocab", and leaves room for `added_count` more. Free it even after a failure.
bool vocabulary_load(Vocabulary *vocabulary, const Json *model, size_t added_count, Budget *budget,
                     Error *error);
void vocabulary_free(Vocabulary *vocabulary);

bool vocabulary_add(Vocabulary *vocabulary, Slice spelling, int32_t id, Error *error);
int32_t vocabulary_find(const Vocabulary *vocabulary, Slice spelling);

#define FIND_BATCH 96

// The same for up to FIND_BATCH spellings, and faster.
void vocabulary_find_batch(const Vocabulary *vocabulary, const Slice *spellings, size_t count,
                           int32_t *ids);

// Accepts any id.
static inline bool vocabulary_has(const Vocabulary *vocabulary, int64_t id, uint8_t flag) {
    return id >= 0 && (uint64_t)id < vocabulary->size && (vocabulary->flags[id] & flag);
}
