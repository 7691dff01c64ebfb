#include "engine/penalties.h"

#include <float.h>
#include <math.h>

typedef struct {
    int32_t token;
    float bias;
    float original; // Its logit, between apply and undo.
    uint32_t reply_count : 31;
    uint32_t seen : 1; // In the prompt or the reply.
} Entry;

static Entry *entries_of(const Penalties *penalties) {
    return (Entry *)penalties->entries.bytes;
}

static size_t count_of(const Penalties *penalties) {
    return penalties->entries.length / sizeof(Entry);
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
    *penalties = (Penalties){.repetition = sampling->repetition_penalty,
                             .presence = sampling->presence_penalty,
                             .frequency = sampling->frequency_penalty,
                             .entries = {.budget = budget}};
    size_t seen_count = penalties->repetition == 1 ? 0 : prompt_length;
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
            Entry entry = {.token = (int32_t)token, .seen = marks[token] == SEEN};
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
    return buffer_reserve(&penalties->entries, sizeof(Entry), error);
}

bool penalties_accept(Penalties *penalties, int32_t token, Error *error) {
    if (penalties->repetition == 1 && penalties->presence == 0 && penalties->frequency == 0) {
        return true;
    }
    size_t count = count_of(penalties);
    size_t place = place_of(penalties, token);
    if (place == count || entries_of(penalties)[place].token != token) {
        if (!buffer_extend(&penalties->entries, sizeof(Entry))) {
            return buffer_check(&penalties->entries, error);
        }
        Entry *entry = entries_of(penalties) + place;
        memmove(entry + 1, entry, (count - place) * sizeof *entry);
        *entry = (Entry){.token = token};
    }
    entries_of(penalties)[place].reply_count++;
    entries_of(penalties)[place].seen = true;
    return true;
}

void penalties_apply(Penalties *penalties, float *logits) {
    Entry *entries = entries_of(penalties);
    size_t count = count_of(penalties);
    for (size_t i = 0; i < count; i++) {
        Entry *entry = &entries[i];
        entry->original = logits[entry->token];
        float logit = entry->original + entry->bias;
        if (entry->seen) {
            // A logit's sign is a coin toss, which a branch would lose half of the time.
            float outcomes[] = {logit / penalties->repetition, logit * penalties->repetition};
            logit = outcomes[logit < 0];
        }
        if (entry->reply_count > 0) {
            logit -= penalties->presence + penalties->frequency * (float)entry->reply_count;
        }
        // An extreme setting must not overflow into what looks like a damaged model.
        logits[entry->token] = logit == INFINITY && isfinite(entry->original) ? FLT_MAX : logit;
    }
}

void penalties_undo(const Penalties *penalties, float *logits) {
    const Entry *entries = entries_of(penalties);
    size_t count = count_of(penalties);
    for (size_t i = 0; i < count; i++) {
        logits[entries[i].token] = entries[i].original;
    }
}
