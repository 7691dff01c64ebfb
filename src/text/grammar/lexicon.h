// A vocabulary as two tries. Nearly all tokens are *plain*: whole characters, of which none could
// end a string or begin a marker. Where any plain text may come, they are allowed without a walk.
#pragma once

#include "text/matcher.h"

#define LEXICON_LONGEST_PIECE 1024 // A grammar never allows a longer token.
#define LEXICON_LENGTHS 32

typedef enum {
    PIECE_NONE,
    PIECE_PLAIN,
    PIECE_OTHER,
    PIECE_SPECIAL,
    PIECE_STOP,
} PieceKind;

// In preorder.
typedef struct {
    uint8_t byte;
    uint8_t longest; // The most characters of a token here or below, up to UINT8_MAX.
    uint16_t depth;  // Bytes before this one.
    int32_t token;   // Or -1.
    uint32_t after;  // The next node that is not below it.
} TrieNode;

typedef struct {
    TrieNode *nodes;
    size_t count;
} Trie;

struct Lexicon {
    const Tokenizer *tokenizer;
    Arena arena;
    size_t size;
    size_t mask_words;
    uint8_t *kinds; // [size]
    int32_t *stops;
    size_t stop_count;
    Trie plain;
    Trie other;
    // [LEXICON_LENGTHS + 2][mask_words]: the plain tokens of at most so many characters, then all.
    uint64_t *plain_masks;
};

static inline bool is_plain_ascii(unsigned byte) {
    return byte >= ' ' && byte != '"' && byte != '\\' && byte != '<';
}

static inline void mask_set(uint64_t *mask, int32_t token) {
    mask[token / 64] |= (uint64_t)1 << (token % 64);
}
