// What biases and penalties do to the logit of one token.
#pragma once

#include <float.h>
#include <math.h>
#include <stdint.h>

#include "base/everywhere.h"

typedef struct {
    float repetition;
    float presence;
    float frequency;
} PenaltyRates;

typedef struct {
    int32_t token;
    float bias;
    float original; // Its logit, while the row holds the adjusted one.
    uint32_t reply_count : 31;
    uint32_t seen : 1; // In the prompt or the reply.
} Adjustment;

typedef struct {
    Adjustment *list; // Sorted by token.
    uint32_t count;
    PenaltyRates rates;
} Adjustments;

// The bias, then the repetition penalty, then the presence and frequency penalties.
EVERYWHERE void adjustment_apply(Adjustment *adjustment, PenaltyRates rates, float *logits) {
    float original = logits[adjustment->token];
    float logit = original + adjustment->bias;
    if (adjustment->seen) {
        // A logit's sign is a coin toss, which a branch would lose half of the time.
        float outcomes[] = {logit / rates.repetition, logit * rates.repetition};
        logit = outcomes[logit < 0];
    }
    if (adjustment->reply_count > 0) {
        logit -= rates.presence + rates.frequency * (float)adjustment->reply_count;
    }
    adjustment->original = original;
    // An extreme setting must not overflow into what looks like a damaged model.
    logits[adjustment->token] = logit == INFINITY && original < INFINITY ? FLT_MAX : logit;
}

EVERYWHERE void adjustment_undo(const Adjustment *adjustment, float *logits) {
    logits[adjustment->token] = adjustment->original;
}
