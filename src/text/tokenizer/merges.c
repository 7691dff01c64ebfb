#include "text/tokenizer/merges.h"

#include "text/tokenizer/characters.h"
#include "text/tokenizer/fields.h"

// A merge is ["left", "right"], or "left right" in older files.
static bool read_halves(const Json *merge, Slice halves[2]) {
    if (json_is(merge, JSON_STRING)) {
        Slice text = merge->text;
        const char *space = memchr(text.bytes, ' ', text.length);
        if (!space || space != memrchr(text.bytes, ' ', text.length)) {
            return false;
        }
        halves[0] = text_between(text, 0, (size_t)(space - text.bytes));
        halves[1] = text_between(text, halves[0].length + 1, text.length);
        return true;
    }
    if (!json_is(merge, JSON_ARRAY) || merge->count != 2 || merge->items[0].type != JSON_STRING ||
        merge->items[1].type != JSON_STRING) {
        return false;
    }
    halves[0] = merge->items[0].text;
    halves[1] = merge->items[1].text;
    return true;
}

static bool add_merge(Merges *merges, const Json *merge, uint32_t rank,
                      const Vocabulary *vocabulary, Buffer *joined, Error *error) {
    Slice spellings[3]; // Left, right and both.
    if (!read_halves(merge, spellings) || !spellings[0].length || !spellings[1].length) {
        return error_set(error, ERROR_INVALID, "expected two tokens");
    }
    buffer_truncate(joined, 0);
    buffer_append(joined, spellings[0].bytes, spellings[0].length);
    buffer_append(joined, spellings[1].bytes, spellings[1].length);
    if (!buffer_check(joined, error)) {
        return false;
    }
    spellings[2] = buffer_slice(joined);
    int32_t ids[3];
    for (size_t i = 0; i < 3; i++) {
        ids[i] = vocabulary_find(vocabulary, spellings[i]);
        if (ids[i] == NO_TOKEN) {
            return error_set(error, ERROR_INVALID, "\"%.*s\" is not in vocab",
                             SLICE_ARGS(spellings[i]));
        }
    }
    uint64_t key = merges_key(ids[0], ids[1]);
    *merges_slot(merges, key) = key << RANK_BITS | (rank + 1);
    merges->results[rank] = ids[2];

    size_t before = spellings[0].length;
    size_t after = 0;
    size_t seam = merges_seam(character_previous(spellings[0], &before),
                              character_next(spellings[1], &after));
    merges->seams[seam / 8] |= 1U << seam % 8;
    return true;
}

bool merges_load(Merges *merges, const Json *model, const Vocabulary *vocabulary, Budget *budget,
                 Error *error) {
    const Json *list = field_require(model, "merges", JSON_ARRAY, error);
    if (!list) {
        return false;
    }
    if (list->count > RANK_MASK) {
        return error_set(error, ERROR_UNSUPPORTED, "merges: there are more than %u", RANK_MASK);
    }
    merges->seed = vocabulary->seed;
    merges->slot_count = 2 * list->count + 1;
    merges->slots = budget_alloc(budget, merges->slot_count * sizeof *merges->slots, error);
    merges->results = budget_alloc(budget, list->count * sizeof *merges->results, error);
    merges->seams = budget_alloc(budget, ((size_t)1 << SEAM_BITS) / 8, error);
    bool ok = merges->slots && merges->results && merges->seams;

    Buffer joined = {.budget = budget};
    for (uint32_t rank = 0; ok && rank < list->count; rank++) {
        ok = add_merge(merges, &list->items[rank], rank, vocabulary, &joined, error) ||
             error_prefix(error, "merges[%u]", rank);
    }
    buffer_free(&joined);
    return ok;
}

void merges_free(Merges *merges) {
    budget_free(merges->slots);
    budget_free(merges->results);
    budget_free(merges->seams);
}
