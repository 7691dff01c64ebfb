#include "text/tokenizer/merges.h"

#include "base/checked.h"
#include "text/tokenizer/characters.h"
#include "text/tokenizer/fields.h"

enum {
    LEFT,
    RIGHT,
    JOINED,
    PARTS
};

// A merge is ["left", "right"], or "left right" in older files.
static bool read_halves(const Json *merge, Slice halves[2]) {
    if (json_is(merge, JSON_STRING)) {
        Slice text = merge->text;
        const char *space = memchr(text.bytes, ' ', text.length);
        if (!space || space != memrchr(text.bytes, ' ', text.length)) {
            return false;
        }
        halves[LEFT] = text_between(text, 0, (size_t)(space - text.bytes));
        halves[RIGHT] = text_between(text, halves[LEFT].length + 1, text.length);
        return true;
    }
    if (!json_is(merge, JSON_ARRAY) || merge->count != 2 || merge->items[0].type != JSON_STRING ||
        merge->items[1].type != JSON_STRING) {
        return false;
    }
    halves[LEFT] = merge->items[0].text;
    halves[RIGHT] = merge->items[1].text;
    return true;
}

// Merges are read a few at a time, so that their cache misses overlap.
typedef struct {
    size_t first_rank;
    size_t count;
    Slice spellings[FIND_BATCH]; // [count][PARTS]
    int32_t ids[FIND_BATCH];
    Buffer joined;
} Batch;

static bool read_batch(Batch *batch, const Json *list, Error *error) {
    batch->count = size_min(FIND_BATCH / PARTS, list->count - batch->first_rank);
    buffer_truncate(&batch->joined, 0);
    for (size_t i = 0; i < batch->count; i++) {
        Slice *parts = &batch->spellings[i * PARTS];
        if (!read_halves(&list->items[batch->first_rank + i], parts) || parts[LEFT].length == 0 ||
            parts[RIGHT].length == 0) {
            return error_set(error, ERROR_INVALID, "merges[%zu]: expected two tokens",
                             batch->first_rank + i);
        }
        buffer_append(&batch->joined, parts[LEFT].bytes, parts[LEFT].length);
        buffer_append(&batch->joined, parts[RIGHT].bytes, parts[RIGHT].length);
    }
    if (!buffer_check(&batch->joined, error)) {
        return false;
    }
    const char *joined = batch->joined.bytes;
    for (size_t i = 0; i < batch->count; i++) {
        Slice *parts = &batch->spellings[i * PARTS];
        parts[JOINED] = (Slice){joined, parts[LEFT].length + parts[RIGHT].length};
        joined += parts[JOINED].length;
    }
    return true;
}

static bool find_batch(Batch *batch, const Vocabulary *vocabulary, Error *error) {
    vocabulary_find_batch(vocabulary, batch->spellings, batch->count * PARTS, batch->ids);
    for (size_t i = 0; i < batch->count * PARTS; i++) {
        if (batch->ids[i] == NO_TOKEN) {
            return error_set(error, ERROR_INVALID, "merges[%zu]: \"%.*s\" is not in vocab",
                             batch->first_rank + i / PARTS, SLICE_ARGS(batch->spellings[i]));
        }
    }
    return true;
}

static void add_batch(Merges *merges, const Batch *batch) {
    uint64_t keys[FIND_BATCH / PARTS];
    for (size_t i = 0; i < batch->count; i++) {
        keys[i] = merges_key(batch->ids[i * PARTS + LEFT], batch->ids[i * PARTS + RIGHT]);
        __builtin_prefetch(&merges->slots[merges_home(merges, keys[i])]);
    }
    for (size_t i = 0; i < batch->count; i++) {
        size_t rank = batch->first_rank + i;
        *merges_slot(merges, keys[i]) = keys[i] << RANK_BITS | (rank + 1);
        merges->results[rank] = batch->ids[i * PARTS + JOINED];

        const Slice *parts = &batch->spellings[i * PARTS];
        size_t seam = merges_seam(character_last(parts[LEFT]), character_first(parts[RIGHT]));
        merges->seams[seam / 8] |= 1U << seam % 8;
    }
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

    Batch batch = {.joined = {.budget = budget}};
    for (; ok && batch.first_rank < list->count; batch.first_rank += batch.count) {
        ok = read_batch(&batch, list, error) && find_batch(&batch, vocabulary, error);
        if (ok) {
            add_batch(merges, &batch);
        }
    }
    buffer_free(&batch.joined);
    return ok;
}

void merges_free(Merges *merges) {
    budget_free(merges->slots);
    budget_free(merges->results);
    budget_free(merges->seams);
}
