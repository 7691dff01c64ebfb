#include "text/tokenizer/vocabulary.h"

#include <xxhash.h>

#include "base/checked.h"
#include "base/system.h"
#include "text/tokenizer/fields.h"

#define SLOT_ID_MASK (2U * MAX_TOKENS - 1)

bool token_texts_create(TokenTexts *texts, Budget *budget, size_t count, Error *error) {
    texts->bytes = (Buffer){.budget = budget};
    texts->places = budget_alloc(budget, size_mul(count, sizeof *texts->places), error);
    return texts->places != NULL;
}

bool token_texts_assign(TokenTexts *texts, int32_t id, size_t start, Error *error) {
    if (texts->bytes.length > UINT32_MAX) {
        return error_set(error, ERROR_UNSUPPORTED, "the tokens take more than 4 GiB");
    }
    texts->places[id].start = (uint32_t)start;
    texts->places[id].length = (uint32_t)(texts->bytes.length - start);
    return buffer_check(&texts->bytes, error);
}

void token_texts_free(TokenTexts *texts) {
    buffer_free(&texts->bytes);
    budget_free(texts->places);
}

static int32_t slot_id(uint32_t slot) {
    return (int32_t)(slot & SLOT_ID_MASK) - 1;
}

static uint64_t hash_of(const Vocabulary *vocabulary, Slice spelling) {
    return XXH3_64bits_withSeed(spelling.bytes, spelling.length, vocabulary->seed);
}

static uint32_t tag_of(uint64_t hash) {
    return (uint32_t)(hash >> 32) & ~SLOT_ID_MASK;
}

// The slot that holds the spelling, or the empty one where it belongs.
static uint32_t *find_slot(const Vocabulary *vocabulary, Slice spelling, uint64_t hash) {
    for (size_t at = hash;; at++) {
        uint32_t *slot = &vocabulary->slots[at & vocabulary->slot_mask];
        if (!*slot ||
            ((*slot & ~SLOT_ID_MASK) == tag_of(hash) &&
             slice_equal(token_texts_get(&vocabulary->spellings, slot_id(*slot)), spelling))) {
            return slot;
        }
    }
}

int32_t vocabulary_find(const Vocabulary *vocabulary, Slice spelling) {
    return slot_id(*find_slot(vocabulary, spelling, hash_of(vocabulary, spelling)));
}

// A search is a chain of three cache misses: slot, place, bytes. Each link is fetched for all the
// searches together.
void vocabulary_find_batch(const Vocabulary *vocabulary, const Slice *spellings, size_t count,
                           int32_t *ids) {
    uint64_t hashes[FIND_BATCH];
    for (size_t i = 0; i < count; i++) {
        hashes[i] = hash_of(vocabulary, spellings[i]);
        __builtin_prefetch(&vocabulary->slots[hashes[i] & vocabulary->slot_mask]);
    }
    for (size_t i = 0; i < count; i++) {
        uint32_t likely = vocabulary->slots[hashes[i] & vocabulary->slot_mask];
        ids[i] = likely ? slot_id(likely) : 0;
        __builtin_prefetch(&vocabulary->spellings.places[ids[i]]);
    }
    for (size_t i = 0; i < count; i++) {
        __builtin_prefetch(token_texts_get(&vocabulary->spellings, ids[i]).bytes);
    }
    for (size_t i = 0; i < count; i++) {
        ids[i] = slot_id(*find_slot(vocabulary, spellings[i], hashes[i]));
    }
}

bool vocabulary_add(Vocabulary *vocabulary, Slice spelling, int32_t id, Error *error) {
    if (vocabulary->flags[id]) {
        return error_set(error, ERROR_INVALID, "\"%.*s\" and \"%.*s\" both have the id %d",
                         SLICE_ARGS(token_texts_get(&vocabulary->spellings, id)),
                         SLICE_ARGS(spelling), id);
    }
    size_t start = vocabulary->spellings.bytes.length;
    buffer_append(&vocabulary->spellings.bytes, spelling.bytes, spelling.length);
    if (!token_texts_assign(&vocabulary->spellings, id, start, error)) {
        return false;
    }
    uint64_t hash = hash_of(vocabulary, spelling);
    *find_slot(vocabulary, spelling, hash) = tag_of(hash) | (uint32_t)(id + 1);
    vocabulary->flags[id] = TOKEN_EXISTS;
    vocabulary->size = size_max(vocabulary->size, (size_t)id + 1);
    return true;
}

static int32_t member_id(const JsonMember *member) {
    int64_t id;
    return json_to_int(&member->value, &id) && id >= 0 && id < MAX_TOKENS ? (int32_t)id : NO_TOKEN;
}

static bool allocate(Vocabulary *vocabulary, size_t capacity, Budget *budget, Error *error) {
    if (capacity > MAX_TOKENS) {
        return error_set(error, ERROR_UNSUPPORTED, "there are more than %d tokens", MAX_TOKENS);
    }
    size_t slot_count = 2;
    while (slot_count < capacity + capacity / 2 + 1) {
        slot_count *= 2;
    }
    vocabulary->capacity = capacity;
    vocabulary->slot_mask = slot_count - 1;
    vocabulary->seed = system_entropy();
    vocabulary->slots = budget_alloc(budget, slot_count * sizeof *vocabulary->slots, error);
    vocabulary->flags = vocabulary->slots ? budget_alloc(budget, capacity, error) : NULL;
    return vocabulary->flags && token_texts_create(&vocabulary->spellings, budget, capacity, error);
}

static bool read_vocab(Vocabulary *vocabulary, const Json *vocab, size_t added_count,
                       Budget *budget, Error *error) {
    size_t size = vocab->count;
    for (size_t i = 0; i < vocab->count; i++) {
        int32_t id = member_id(&vocab->members[i]);
        if (id == NO_TOKEN) {
            return error_set(error, ERROR_INVALID, "\"%.*s\": expected an id from 0 to %d",
                             SLICE_ARGS(vocab->members[i].key), MAX_TOKENS - 1);
        }
        size = size_max(size, (size_t)id + 1);
    }
    if (!allocate(vocabulary, size + added_count, budget, error)) {
        return false;
    }
    for (size_t i = 0; i < vocab->count; i++) {
        int32_t id = member_id(&vocab->members[i]);
        if (!vocabulary_add(vocabulary, vocab->members[i].key, id, error)) {
            return false;
        }
        vocabulary->flags[id] |= TOKEN_IN_MODEL;
    }
    vocabulary->model_count = vocab->count;
    return vocab->count > 0 || error_set(error, ERROR_INVALID, "there are no tokens");
}

bool vocabulary_load(Vocabulary *vocabulary, const Json *model, size_t added_count, Budget *budget,
                     Error *error) {
    const Json *vocab = field_require(model, "vocab", JSON_OBJECT, error);
    return vocab && (read_vocab(vocabulary, vocab, added_count, budget, error) ||
                     error_prefix(error, "vocab"));
}

void vocabulary_free(Vocabulary *vocabulary) {
    token_texts_free(&vocabulary->spellings);
    budget_free(vocabulary->flags);
    budget_free(vocabulary->slots);
}
