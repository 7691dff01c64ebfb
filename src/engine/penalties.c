#include "engine/penalties.h"

#include <string.h>

static Adjustment *entries_of(const Penalties *penalties) {
    return (Adjustment *)penalties->entries.bytes;
}

static size_t count_of(const Penalties *penalties) {
    return penalties->entries.length / sizeof(Adjustment);
}

// Where the token's entry is, or belongs.
static size_t place_of(const Penalties *penalties, int32_t token) {
    size_t low = 0;
    size_t high = count_of(penalties);
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (entries_of(penalties)[middle].token < token) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

bool penalties_init(Penalties *penalties, Budget *budget, const Sampling *sampling,
                    const int32_t *prompt, size_t prompt_length, size_t vocabulary, Error *error) {
    *penalties = (Penalties){.rates = {.repetition = sampling->repetition_penalty,
                                       .presence = sampling->presence_penalty,
                                       .frequency = sampling->frequency_penalty},
                             .entries = {.budget = budget}};
    size_t seen_count = penalties->rates.repetition == 1 ? 0 : prompt_length;
    if (seen_count == 0 && sampling->bias_count == 0) {
        return true;
    }
    // Marking tokens and reading the marks in order sorts them and drops repeats.
    enum {
        UNMARKED,
        BIASED,
        SEEN
    };
    uint8_t *marks = budget_alloc(budget, vocabulary, error);
    if (!marks) {
        return false;
    }
    for (size_t i = 0; i < sampling->bias_count; i++) {
        marks[sampling->biases[i].token] = BIASED;
    }
    for (size_t i = 0; i < seen_count; i++) {
        marks[prompt[i]] = SEEN;
    }
    for (size_t token = 0; token < vocabulary; token++) {
        if (marks[token] != UNMARKED) {
            Adjustment entry = {.token = (int32_t)token, .seen = marks[token] == SEEN};
            buffer_append(&penalties->entries, &entry, sizeof entry);
        }
    }
    budget_free(marks);
    if (!buffer_check(&penalties->entries, error)) {
        return false;
    }
    for (size_t i = 0; i < sampling->bias_count; i++) {
        LogitBias bias = sampling->biases[i];
        entries_of(penalties)[place_of(penalties, bias.token)].bias += bias.bias;
    }
    return true;
}

void penalties_free(Penalties *penalties) {
    buffer_free(&penalties->entries);
}

bool penalties_reserve(Penalties *penalties, Error *error) {
    return buffer_reserve(&penalties->entries, sizeof(Adjustment), error);
}

bool penalties_follow_reply(const Penalties *penalties) {
    PenaltyRates rates = penalties->rates;
    return rates.repetition != 1 || rates.presence != 0 || rates.frequency != 0;
}

bool penalties_accept(Penalties *penalties, int32_t token, Error *error) {
    if (!penalties_follow_reply(penalties)) {
        return true;
    }
    size_t count = count_of(penalties);
    size_t place = place_of(penalties, token);
    if (place == count || entries_of(penalties)[place].token != token) {
        if (!buffer_extend(&penalties->entries, sizeof(Adjustment))) {
            return buffer_check(&penalties->entries, error);
        }
        Adjustment *entry = entries_of(penalties) + place;
        memmove(entry + 1, entry, (count - place) * sizeof *entry);
        *entry = (Adjustment){.token = token};
    }
    entries_of(penalties)[place].reply_count++;
    entries_of(penalties)[place].seen = true;
    return true;
}

Adjustments penalties_adjustments(const Penalties *penalties) {
    return (Adjustments){entries_of(penalties), (uint32_t)count_of(penalties), penalties->rates};
}

void penalties_apply(Adjustments adjustments, float *logits) {
    for (size_t i = 0; i < adjustments.count; i++) {
        adjustment_apply(&adjustments.list[i], adjustments.rates, logits);
    }
}

void penalties_undo(Adjustments adjustments, float *logits) {
    for (size_t i = 0; i < adjustments.count; i++) {
        adjustment_undo(&adjustments.list[i], logits);
    }
}
