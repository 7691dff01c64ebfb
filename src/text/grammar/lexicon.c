#include "text/grammar/lexicon.h"

#include <stdlib.h>

#include "base/checked.h"
#include "base/utf8.h"

typedef struct {
    uint64_t start; // The first bytes, big-endian, by which most entries are ordered.
    int32_t token;
    uint32_t shared; // Bytes whose nodes the entry before it has made.
} Entry;

static size_t count_characters(Slice piece) {
    size_t count = 0;
    for (size_t i = 0; i < piece.length; i++) {
        count += (piece.bytes[i] & 0xC0) != 0x80;
    }
    return count;
}

static PieceKind classify(const Tokenizer *tokenizer, int32_t token) {
    if (tokenizer_is_special(tokenizer, token)) {
        return PIECE_SPECIAL;
    }
    Slice piece = tokenizer_piece(tokenizer, token);
    if (piece.length == 0 || piece.length > LEXICON_LONGEST_PIECE) {
        return PIECE_NONE;
    }
    for (size_t i = 0; i < piece.length; i++) {
        if (!is_plain_ascii((uint8_t)piece.bytes[i])) {
            return PIECE_OTHER;
        }
    }
    return utf8_valid_length(piece) == piece.length ? PIECE_PLAIN : PIECE_OTHER;
}

static int compare_entries(const void *left, const void *right, void *lexicon) {
    const Entry *a = left;
    const Entry *b = right;
    Slice x = tokenizer_piece(((Lexicon *)lexicon)->tokenizer, a->token);
    Slice y = tokenizer_piece(((Lexicon *)lexicon)->tokenizer, b->token);
    int order = memcmp(x.bytes, y.bytes, size_min(x.length, y.length));
    return order ? order : (x.length > y.length) - (x.length < y.length);
}

// By counting, a byte of `start` at a time from the last. There is room for `count` more entries.
static void sort_starts(Entry *entries, size_t count) {
    Entry *from = entries;
    Entry *to = entries + count;
    for (size_t shift = 0; shift < 64; shift += 8) {
        size_t places[257] = {0};
        for (size_t i = 0; i < count; i++) {
            places[(from[i].start >> shift & 0xFF) + 1]++;
        }
        for (size_t byte = 1; byte < 256; byte++) {
            places[byte] += places[byte - 1];
        }
        for (size_t i = 0; i < count; i++) {
            to[places[from[i].start >> shift & 0xFF]++] = from[i];
        }
        Entry *sorted = to;
        to = from;
        from = sorted;
    }
}

static void sort_entries(Lexicon *lexicon, Entry *entries, size_t count) {
    sort_starts(entries, count);
    for (size_t first = 0, end = 1; first < count; end++) {
        if (end == count || entries[end].start != entries[first].start) {
            qsort_r(entries + first, end - first, sizeof *entries, compare_entries, lexicon);
            first = end;
        }
    }
}

static size_t list_entries(Lexicon *lexicon, PieceKind kind, Entry *entries) {
    size_t count = 0;
    for (int32_t token = 0; (size_t)token < lexicon->size; token++) {
        if (lexicon->kinds[token] == kind) {
            Slice piece = tokenizer_piece(lexicon->tokenizer, token);
            uint64_t start = 0;
            for (size_t i = 0; i < sizeof start; i++) {
                start = start << 8 | (i < piece.length ? (uint8_t)piece.bytes[i] : 0);
            }
            entries[count++] = (Entry){.start = start, .token = token};
        }
    }
    sort_entries(lexicon, entries, count);
    return count;
}

// A last byte is never shared, so two tokens with the same bytes become siblings.
static size_t count_nodes(const Lexicon *lexicon, Entry *entries, size_t count) {
    size_t nodes = 0;
    Slice before = {0};
    for (Entry *entry = entries; entry < entries + count; entry++) {
        Slice piece = tokenizer_piece(lexicon->tokenizer, entry->token);
        size_t most = size_min(before.length, piece.length - 1);
        while (entry->shared < most && before.bytes[entry->shared] == piece.bytes[entry->shared]) {
            entry->shared++;
        }
        nodes += piece.length - entry->shared;
        before = piece;
    }
    return nodes;
}

static bool build_trie(Lexicon *lexicon, PieceKind kind, Entry *entries, Trie *trie, Error *error) {
    size_t count = list_entries(lexicon, kind, entries);
    size_t size = (count_nodes(lexicon, entries, count) + 1) * sizeof(TrieNode);
    trie->nodes = arena_alloc(&lexicon->arena, size, error);
    if (!trie->nodes) {
        return false;
    }
    uint32_t path[LEXICON_LONGEST_PIECE] = {0};
    for (const Entry *entry = entries; entry < entries + count; entry++) {
        Slice piece = tokenizer_piece(lexicon->tokenizer, entry->token);
        for (size_t depth = entry->shared; depth < piece.length; depth++) {
            path[depth] = (uint32_t)trie->count;
            trie->nodes[trie->count++] = (TrieNode){
                .byte = (uint8_t)piece.bytes[depth], .depth = (uint16_t)depth, .token = -1};
        }
        trie->nodes[trie->count - 1].token = entry->token;
        size_t characters = size_min(size_max(count_characters(piece), 1), UINT8_MAX);
        for (size_t depth = 0; depth < piece.length; depth++) {
            TrieNode *node = &trie->nodes[path[depth]];
            node->longest = (uint8_t)size_max(node->longest, characters);
            node->after = (uint32_t)trie->count;
        }
    }
    return true;
}

static void fill_plain_masks(Lexicon *lexicon) {
    size_t words = lexicon->mask_words;
    for (int32_t token = 0; (size_t)token < lexicon->size; token++) {
        if (lexicon->kinds[token] == PIECE_PLAIN) {
            size_t length = count_characters(tokenizer_piece(lexicon->tokenizer, token));
            mask_set(lexicon->plain_masks + size_min(length, LEXICON_LENGTHS + 1) * words, token);
        }
    }
    for (size_t i = words; i < (LEXICON_LENGTHS + 2) * words; i++) {
        lexicon->plain_masks[i] |= lexicon->plain_masks[i - words];
    }
}

static bool classify_all(Lexicon *lexicon, const int32_t *stops, size_t stop_count, Error *error) {
    Arena *arena = &lexicon->arena;
    lexicon->kinds = arena_alloc(arena, lexicon->size, error);
    lexicon->stops = arena_alloc(arena, (stop_count + 1) * sizeof *stops, error);
    lexicon->plain_masks =
        arena_alloc(arena, (LEXICON_LENGTHS + 2) * lexicon->mask_words * sizeof(uint64_t), error);
    if (!lexicon->kinds || !lexicon->stops || !lexicon->plain_masks) {
        return false;
    }
    for (int32_t token = 0; (size_t)token < lexicon->size; token++) {
        lexicon->kinds[token] = classify(lexicon->tokenizer, token);
    }
    for (size_t i = 0; i < stop_count; i++) {
        if ((size_t)stops[i] < lexicon->size) {
            lexicon->kinds[stops[i]] = PIECE_STOP;
            lexicon->stops[lexicon->stop_count++] = stops[i];
        }
    }
    fill_plain_masks(lexicon);
    return true;
}

Lexicon *lexicon_create(Budget *budget, const Tokenizer *tokenizer, size_t size,
                        const int32_t *stops, size_t stop_count, Error *error) {
    Lexicon *lexicon = budget_alloc(budget, sizeof *lexicon, error);
    if (!lexicon) {
        return NULL;
    }
    *lexicon = (Lexicon){.tokenizer = tokenizer,
                         .arena.budget = budget,
                         .size = size,
                         .mask_words = size_div_up(size, 64)};
    Entry *entries = budget_alloc(budget, 2 * size * sizeof *entries, error);
    bool ok = entries && classify_all(lexicon, stops, stop_count, error) &&
              build_trie(lexicon, PIECE_PLAIN, entries, &lexicon->plain, error) &&
              build_trie(lexicon, PIECE_OTHER, entries, &lexicon->other, error);
    budget_free(entries);
    if (!ok) {
        lexicon_free(lexicon);
        return NULL;
    }
    return lexicon;
}

void lexicon_free(Lexicon *lexicon) {
    if (lexicon) {
        arena_free(&lexicon->arena);
        budget_free(lexicon);
    }
}
