// Kernels that choose tokens from rows of logits. A "run" is the GUMBEL_BLOCK tokens that share
// their first random draw.
#pragma once

#include "backend/picking.h"
#include "backend/rank.h"

#define SURVEY_THREADS 256
#define SURVEY_TOKENS 4096
#define PICK_THREADS 1024

// For each run of each row.
typedef struct {
    Rank *ranks;    // Of its best token.
    float *weights; // Of all its tokens, as a multiple of the best one's.
} Survey;

// survey_logits has a block for every SURVEY_TOKENS of each row, and leaves them adjusted.
// pick_tokens has a block a row, and restores them.
typedef struct {
    float *logits;
    const PickRequest *requests;
    Survey own; // Of the model's own logits, for scores.
    Survey adjusted;
    RowScore *scores;
    TokenLogit *picks;
    uint32_t vocabulary;
    uint32_t runs; // In a row.
} PickTask;

#define PICKING_KERNELS(X)     \
    X(survey_logits, PickTask) \
    X(pick_tokens, PickTask)
