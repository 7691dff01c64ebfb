// Choosing tokens on a device, so that rows of logits need not leave it. engine/sampler.c defines
// which token is right. A device gives that token or, where it cannot be sure, none.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "backend/adjustment.h"

#define PICK_MOST_VOCABULARY (1 << 20)
#define PICK_MOST_CHOICES 128
#define PICK_MOST_LIKELY 20
// Beyond these two a row is still scored, but its tokens are left to the host.
#define PICK_MOST_TOP_K 512
#define PICK_MOST_ADJUSTMENTS (1 << 17) // Of all the rows of a step.

#define PICK_UNDECIDED (-1)

// Sampling settings, in the form that both sides compute with.
typedef struct {
    double min_p_gap; // Added to the best logit, it gives the least that is kept.
    float scale;      // 1 / temperature, or 0 to take the best token.
    float top_p;
    uint32_t top_k; // Below the vocabulary. 0 is off.
} PickRule;

// What is wanted of one row.
typedef struct {
    PickRule rule;
    Adjustments adjustments;
    // A token is drawn for each of `choices` consecutive choices, with the noise of gumbel_key.
    uint64_t seed;
    uint32_t position;
    uint32_t first_choice;
    uint32_t choices;
    int32_t given; // With no choices, this token stands in the first one's place.
    bool scored;
    bool is_for_host; // Its adjustments come after the step, so a device's tokens do not count.
    uint32_t likely_count; // How many of the most likely tokens a score should name.
} PickRequest;

static inline size_t pick_count(const PickRequest *request) {
    return request->choices > 0 ? request->choices : 1;
}

typedef struct {
    int32_t token;
    float logit; // The model's own, before any adjustment.
} TokenLogit;

// Depends on the row's logits alone.
typedef struct {
    float max;
    float weight; // The sum of exp(logit - max), or 0 if only the host can judge the row.
    TokenLogit likely[PICK_MOST_LIKELY]; // Best first. A logit of -inf is no token.
} RowScore;

typedef struct Picking {
    float *logits; // [rows][vocabulary]. They are used as scratch and left as found.
    size_t rows;
    size_t vocabulary;
    const PickRequest *requests; // [rows], in host memory, as are their adjustments.
    RowScore *scores;            // [rows], for those that are scored.
    TokenLogit *picks;           // [the largest pick_count][rows]
} Picking;
