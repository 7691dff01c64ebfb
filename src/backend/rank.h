// Orders tokens by logit, and then by lowest id: the better token has the larger rank.
// One more than any token's rank is the cutoff that keeps exactly the better ones.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "base/everywhere.h"

typedef uint64_t Rank;

#define RANK_LOWEST ((Rank)0)

EVERYWHERE Rank rank_of(float logit, uint32_t token) {
    uint32_t bits;
    logit += 0.0F; // Turns -0 into +0.
    memcpy(&bits, &logit, sizeof bits);
    uint32_t ordered = bits ^ (-(bits >> 31) | 0x80000000U);
    return (Rank)ordered << 32 | (uint32_t)~token;
}

EVERYWHERE float rank_logit(Rank rank) {
    uint32_t ordered = (uint32_t)(rank >> 32);
    uint32_t bits = ordered >> 31 ? ordered ^ 0x80000000U : ~ordered;
    float logit;
    memcpy(&logit, &bits, sizeof logit);
    return logit;
}

EVERYWHERE uint32_t rank_token(Rank rank) {
    return ~(uint32_t)rank;
}

// The cutoff that keeps the logits from `least` up.
EVERYWHERE Rank rank_at_least(double least) {
    if (least == -INFINITY) {
        return RANK_LOWEST;
    }
    float logit = (float)least;
    return rank_of(logit < least ? nextafterf(logit, INFINITY) : logit, UINT32_MAX);
}
