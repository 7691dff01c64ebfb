// The "merges" of a BPE model: which pairs of tokens join, and in what order.
#pragma once

#include "base/random.h"
#include "text/tokenizer/vocabulary.h"

#define RANK_BITS (64 - 2 * ID_BITS)
#define RANK_MASK ((1U << RANK_BITS) - 1)
#define NO_RANK UINT32_MAX
#define SEAM_BITS 21

typedef struct {
    uint64_t *slots; // Open addressing: left id, right id and rank + 1, or 0.
    size_t slot_count;
    int32_t *results; // [rank]
    uint8_t *seams;   // A bit for the hash of each two characters that some merge brings together.
    uint64_t seed;
} Merges;

// Free it even after a failure.
bool merges_load(Merges *merges, const Json *model, const Vocabulary *vocabulary, Budget *budget,
                 Error *error);
void merges_free(Merges *merges);

static inline uint64_t merges_key(int32_t left, int32_t right) {
    return (uint64_t)left << ID_BITS | (uint64_t)right;
}

static inline size_t merges_home(const Merges *merges, uint64_t key) {
    return (random_at(merges->seed, key) >> 32) * merges->slot_count >> 32;
}

// The slot that holds the pair, or the empty one where it belongs.
static inline uint64_t *merges_slot(const Merges *merges, uint64_t key) {
    size_t at = merges_home(merges, key);
    while (merges->slots[at] && merges->slots[at] >> RANK_BITS != key) {
        at = at + 1 == merges->slot_count ? 0 : at + 1;
    }
    return &merges->slots[at];
}

// Lower ranks merge first. NO_RANK if the pair does not merge.
static inline uint32_t merges_rank(const Merges *merges, int32_t left, int32_t right) {
    return ((uint32_t)*merges_slot(merges, merges_key(left, right)) & RANK_MASK) - 1;
}

static inline size_t merges_seam(int32_t left_character, int32_t right_character) {
    return merges_key(left_character, right_character) * 0x9E3779B97F4A7C15U >> (64 - SEAM_BITS);
}

// If false, no token that ends with the one character merges with one that starts with the other.
static inline bool merges_may_join(const Merges *merges, int32_t left_character,
                                   int32_t right_character) {
    size_t seam = merges_seam(left_character, right_character);
    return merges->seams[seam / 8] >> seam % 8 & 1;
}
