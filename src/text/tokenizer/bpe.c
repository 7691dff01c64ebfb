// A word becomes a linked list of symbols, and a heap yields the pair to merge next, so the time is
// n log n. The word is first cut wherever no merge can join two neighbours. That changes no result,
// and keeps the heap small for tokenizers that take a whole text as one word.
#include "text/tokenizer/bpe.h"

#include <stdio.h>

#include "base/checked.h"
#include "base/utf8.h"
#include "text/tokenizer/fields.h"

#define NO_SYMBOL UINT32_MAX

struct Symbol {
    int32_t id;
    uint32_t rank; // Of its merge with the next symbol.
    uint32_t previous;
    uint32_t next;
};

bool bpe_check_model(const Json *model, Error *error) {
    static const char *const types[] = {"BPE", NULL};
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    if (json_get(model, "type") && field_choice(model, "type", types, error) < 0) {
        return false;
    }
    for (size_t i = 0; i < COUNT_OF(affixes); i++) {
        const Json *affix = json_get(model, affixes[i]);
        if (json_is_set(affix) && !json_is_text(affix, "")) {
            return error_set(error, ERROR_UNSUPPORTED, "%s is not supported", affixes[i]);
        }
    }
    const Json *dropout = json_get(model, "dropout");
    double rate = 0;
    if (json_is_set(dropout) && (!json_to_double(dropout, &rate) || rate != 0)) {
        return error_set(error, ERROR_UNSUPPORTED, "dropout is not supported");
    }
    return true;
}

bool bpe_load(Bpe *bpe, const Json *model, const Vocabulary *vocabulary, Budget *budget,
              Error *error) {
    bpe->vocabulary = vocabulary;
    bool byte_fallback = false;
    if (!field_flag(model, "byte_fallback", &byte_fallback, error) ||
        !field_flag(model, "fuse_unk", &bpe->fuse_unknown, error) ||
        !field_flag(model, "ignore_merges", &bpe->ignore_merges, error)) {
        return false;
    }
    bpe->has_unknown = json_is_set(json_get(model, "unk_token"));
    if (bpe->has_unknown) {
        const Json *unknown = field_require(model, "unk_token", JSON_STRING, error);
        if (!unknown) {
            return false;
        }
        bpe->unknown = vocabulary_find(vocabulary, unknown->text);
    }
    char spelling[8];
    for (int32_t code = 0; code < BYTE_ALPHABET_END; code++) {
        bpe->small_characters[code] =
            vocabulary_find(vocabulary, (Slice){spelling, utf8_encode(code, spelling)});
    }
    for (unsigned byte = 0; byte < 256; byte++) {
        snprintf(spelling, sizeof spelling, "<0x%02X>", byte);
        bpe->fallback_bytes[byte] =
            byte_fallback ? vocabulary_find(vocabulary, slice_of(spelling)) : NO_TOKEN;
    }
    return merges_load(&bpe->merges, model, vocabulary, budget, error);
}

void bpe_free(Bpe *bpe) {
    merges_free(&bpe->merges);
}

static bool is_allowed(const WordEncoder *encoder, int32_t id) {
    const Vocabulary *vocabulary = encoder->bpe->vocabulary;
    return vocabulary_has(vocabulary, id, TOKEN_IN_MODEL) &&
           !(encoder->no_control && vocabulary_has(vocabulary, id, TOKEN_CONTROL));
}

// An entry is a rank above a position, so the leftmost of equal pairs comes first.
static void queue_push(WordEncoder *encoder, uint64_t entry) {
    uint64_t *queue = encoder->queue;
    size_t at = encoder->queued++;
    for (; at > 0 && queue[(at - 1) / 2] > entry; at = (at - 1) / 2) {
        queue[at] = queue[(at - 1) / 2];
    }
    queue[at] = entry;
}

static uint64_t queue_pop(WordEncoder *encoder) {
    uint64_t *queue = encoder->queue;
    uint64_t first = queue[0];
    size_t count = --encoder->queued;
    uint64_t last = queue[count];
    size_t at = 0;
    for (size_t child = 1; child < count; child = 2 * at + 1) {
        child += queue[child + 1] < queue[child]; // At worst this is `last` itself.
        if (queue[child] >= last) {
            break;
        }
        queue[at] = queue[child];
        at = child;
    }
    queue[at] = last;
    return first;
}

static void rank_pair(WordEncoder *encoder, uint32_t at) {
    Symbol *left = &encoder->symbols[at];
    left->rank = NO_RANK;
    if (left->next != NO_SYMBOL) {
        left->rank = merges_rank(&encoder->bpe->merges, left->id, encoder->symbols[left->next].id);
    }
    if (left->rank != NO_RANK) {
        queue_push(encoder, (uint64_t)left->rank << 32 | at);
    }
}

static void merge_pair(WordEncoder *encoder, uint32_t at, int32_t result) {
    Symbol *left = &encoder->symbols[at];
    Symbol *right = &encoder->symbols[left->next];
    right->rank = NO_RANK;
    left->id = result;
    left->next = right->next;
    if (left->next != NO_SYMBOL) {
        encoder->symbols[left->next].previous = at;
    }
    rank_pair(encoder, at);
    if (left->previous != NO_SYMBOL) {
        rank_pair(encoder, left->previous);
    }
}

// Merges the symbols gathered so far, and moves them to the output.
static bool flush(WordEncoder *encoder, Error *error) {
    if (encoder->count == 0) {
        return true;
    }
    Symbol *symbols = encoder->symbols;
    symbols[encoder->count - 1].next = NO_SYMBOL;
    for (uint32_t at = 0; at < encoder->count; at++) {
        rank_pair(encoder, at);
    }
    while (encoder->queued > 0) {
        uint64_t entry = queue_pop(encoder);
        uint32_t at = (uint32_t)entry;
        uint32_t rank = (uint32_t)(entry >> 32);
        // An entry is stale if either of its symbols has merged since.
        if (symbols[at].rank == rank && is_allowed(encoder, encoder->bpe->merges.results[rank])) {
            merge_pair(encoder, at, encoder->bpe->merges.results[rank]);
        }
    }
    encoder->count = 0;
    for (uint32_t at = 0; at != NO_SYMBOL; at = symbols[at].next) {
        if (!token_list_append(encoder->tokens, &symbols[at].id, 1, error)) {
            return false;
        }
    }
    return true;
}

static bool grow(WordEncoder *encoder, Error *error) {
    size_t capacity = size_max(256, encoder->capacity * 2);
    if (capacity > NO_SYMBOL) {
        return error_set(error, ERROR_INVALID, "a word is too long to tokenize");
    }
    Budget *budget = encoder->tokens->budget;
    Symbol *symbols = budget_resize(budget, encoder->symbols, capacity * sizeof *symbols, error);
    if (!symbols) {
        return false;
    }
    encoder->symbols = symbols;
    encoder->capacity = capacity;
    // The queue starts with an entry a symbol, and each merge takes one and adds at most two.
    budget_free(encoder->queue);
    encoder->queue = budget_alloc(budget, 2 * capacity * sizeof *encoder->queue, error);
    return encoder->queue != NULL;
}

// `first` and `last` are the characters at the ends of the token's spelling.
static bool add_symbol(WordEncoder *encoder, int32_t id, int32_t first, int32_t last,
                       Error *error) {
    if (!merges_may_join(&encoder->bpe->merges, encoder->last_character, first) &&
        !flush(encoder, error)) {
        return false;
    }
    if (encoder->count == encoder->capacity && !grow(encoder, error)) {
        return false;
    }
    uint32_t at = (uint32_t)encoder->count++;
    encoder->symbols[at] = (Symbol){id, NO_RANK, at > 0 ? at - 1 : NO_SYMBOL, at + 1};
    encoder->last_character = last;
    return true;
}

static bool add_unknown(WordEncoder *encoder, Error *error) {
    const Bpe *bpe = encoder->bpe;
    if (bpe->unknown == NO_TOKEN) {
        return error_set(error, ERROR_INVALID,
                         "the text needs the tokenizer's unk_token, which is not in its vocab");
    }
    Slice spelling = token_texts_get(&bpe->vocabulary->spellings, bpe->unknown);
    return add_symbol(encoder, bpe->unknown, character_first(spelling), character_last(spelling),
                      error);
}

static bool can_fall_back(const Bpe *bpe, Slice character) {
    for (size_t i = 0; i < character.length; i++) {
        if (bpe->fallback_bytes[(uint8_t)character.bytes[i]] == NO_TOKEN) {
            return false;
        }
    }
    return true;
}

static bool add_bytes(WordEncoder *encoder, Slice character, Error *error) {
    for (size_t i = 0; i < character.length; i++) {
        int32_t id = encoder->bpe->fallback_bytes[(uint8_t)character.bytes[i]];
        if (!add_symbol(encoder, id, '<', '>', error)) {
            return false;
        }
    }
    return true;
}

bool word_encoder_run(WordEncoder *encoder, Slice word, Error *error) {
    const Bpe *bpe = encoder->bpe;
    int32_t whole = bpe->ignore_merges ? vocabulary_find(bpe->vocabulary, word) : NO_TOKEN;
    if (is_allowed(encoder, whole)) {
        return token_list_append(encoder->tokens, &whole, 1, error);
    }
    // As in the library, an unknown token waits for the next known character, even past bytes.
    bool owes_unknown = false;
    bool ok = true;
    for (size_t at = 0; ok && at < word.length;) {
        size_t start = at;
        int32_t code = character_next(word, &at);
        Slice character = text_between(word, start, at);
        int32_t id = code < BYTE_ALPHABET_END ? bpe->small_characters[code]
                                              : vocabulary_find(bpe->vocabulary, character);
        if (is_allowed(encoder, id)) {
            ok = (!owes_unknown || add_unknown(encoder, error)) &&
                 add_symbol(encoder, id, code, code, error);
            owes_unknown = false;
        } else if (can_fall_back(bpe, character)) {
            ok = add_bytes(encoder, character, error);
        } else if (bpe->has_unknown) {
            ok = !owes_unknown || bpe->fuse_unknown || add_unknown(encoder, error);
            owes_unknown = true;
        }
    }
    return ok && (!owes_unknown || add_unknown(encoder, error)) && flush(encoder, error);
}

void word_encoder_free(WordEncoder *encoder) {
    budget_free(encoder->symbols);
    budget_free(encoder->queue);
}
