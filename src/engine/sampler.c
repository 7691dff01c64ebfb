// Every filter keeps the tokens down to some rank, so none needs the row sorted or rewritten.
// One pass finds each block's largest logit, and later passes open only the blocks that matter.
#include "engine/sampler.h"

#include "backend/rank.h"
#include "base/checked.h"
#include "base/scalar.h"
#include "engine/logit_block.h"
#include "engine/logprobs.h"

// Keeps 1 / temperature finite. No two logits are close enough to tell the difference.
#define COLDEST 1e-30F

struct Sampler {
    size_t vocabulary;
    size_t block_count;
    float *block_max; // [block_count]
    Rank *ranks;      // [vocabulary], of which a small top-k touches little.
    float *masked;    // [vocabulary]

    // The row being sampled.
    const float *logits;
    size_t best;
    float max;
    float scale; // 1 / temperature.
};

static size_t block_end(const Sampler *sampler, size_t block) {
    return size_min(sampler->vocabulary, (block + 1) * LOGIT_BLOCK);
}

static bool block_reaches(const Sampler *sampler, size_t block, Rank cutoff) {
    return rank_of(sampler->block_max[block], block * LOGIT_BLOCK) >= cutoff;
}

static bool scan_row(Sampler *sampler, const float *logits, Error *error) {
    float spare[LOGIT_BLOCK];
    float max = -INFINITY;
    size_t best = 0;
    for (size_t block = 0; block < sampler->block_count; block++) {
        size_t first = block * LOGIT_BLOCK;
        float block_max =
            logit_block_max(logit_block_at(logits, sampler->vocabulary, first, spare));
        sampler->block_max[block] = block_max;
        if (block_max > max) {
            max = block_max;
            best = first;
        }
    }
    if (!logprobs_check_max(max, error)) {
        return false;
    }
    while (logits[best] != max) {
        best++;
    }
    sampler->logits = logits;
    sampler->best = best;
    sampler->max = max;
    return true;
}

// Quickselect among distinct ranks, with no branch on their values. `place` 0 is the largest.
static Rank select_rank(Rank *ranks, size_t count, size_t place) {
    while (count > 1) {
        size_t pivot_at = random_at(place, count) % count;
        Rank pivot = ranks[pivot_at];
        ranks[pivot_at] = ranks[--count];
        size_t above = 0;
        for (size_t i = 0; i < count; i++) {
            Rank rank = ranks[i];
            ranks[i] = ranks[above];
            ranks[above] = rank;
            above += rank > pivot;
        }
        if (place == above) {
            return pivot;
        }
        if (place < above) {
            count = above;
        } else {
            ranks += above;
            count -= above;
            place -= above + 1;
        }
    }
    return ranks[0];
}

// The rank of the k-th best token.
static Rank top_k_cutoff(Sampler *sampler, size_t k) {
    if (k == 0) {
        return RANK_LOWEST;
    }
    // Each of the k best blocks has a token at or above the floor, and no other block has one.
    Rank floor = RANK_LOWEST;
    if (k < sampler->block_count) {
        for (size_t block = 0; block < sampler->block_count; block++) {
            size_t last = block_end(sampler, block) - 1;
            sampler->ranks[block] = rank_of(sampler->block_max[block], last);
        }
        floor = select_rank(sampler->ranks, sampler->block_count, k - 1);
    }
    size_t count = 0;
    for (size_t block = 0; block < sampler->block_count; block++) {
        if (!block_reaches(sampler, block, floor)) {
            continue;
        }
        size_t end = block_end(sampler, block);
        for (size_t token = block * LOGIT_BLOCK; token < end; token++) {
            Rank rank = rank_of(sampler->logits[token], token);
            sampler->ranks[count] = rank;
            count += rank >= floor;
        }
    }
    return select_rank(sampler->ranks, count, k - 1);
}

// Copies a block, with the tokens below the cutoff ruled out.
static void mask_block(const float *block, size_t first, Rank cutoff, float *masked) {
    float least = rank_logit(cutoff);
    uint32_t last_tied = rank_token(cutoff);
    FloatBits tokens = (FloatBits){0, 1, 2, 3} + (uint32_t)first;
    for (size_t i = 0; i < LOGIT_BLOCK; i += 4, tokens += 4) {
        Floats logits = floats_load(block + i);
        FloatBits kept =
            (FloatBits)((logits > least) | ((logits == least) & (tokens <= last_tied)));
        FloatBits bits = ((FloatBits)logits & kept) | (f32_to_bits(-INFINITY) & ~kept);
        memcpy(masked + i, &bits, sizeof bits);
    }
}

// The probability of the tokens at or above the cutoff, as a multiple of the best token's.
static double weight_down_to(const Sampler *sampler, Rank cutoff) {
    float spare[LOGIT_BLOCK];
    double weight = 0;
    for (size_t block = 0; block < sampler->block_count; block++) {
        if (!block_reaches(sampler, block, cutoff) ||
            (sampler->block_max[block] - sampler->max) * sampler->scale < LOGIT_NEGLIGIBLE) {
            continue;
        }
        size_t first = block * LOGIT_BLOCK;
        const float *logits = logit_block_at(sampler->logits, sampler->vocabulary, first, spare);
        if (cutoff != RANK_LOWEST) {
            mask_block(logits, first, cutoff, spare);
            logits = spare;
        }
        weight += logit_block_weight(logits, sampler->max, sampler->scale);
    }
    return weight;
}

static double tempered(const Sampler *sampler, float logit) {
    return ((double)logit - sampler->max) * sampler->scale;
}

// The token at or above the cutoff with the largest logit plus noise.
static size_t draw(const Sampler *sampler, uint64_t key, Rank cutoff) {
    size_t winner = sampler->best;
    double to_beat = gumbel_noise(key, winner);
    for (size_t block = 0; block < sampler->block_count; block++) {
        if (!block_reaches(sampler, block, cutoff)) {
            continue;
        }
        uint64_t bits = gumbel_block_bits(key, block * LOGIT_BLOCK);
        double bound = gumbel_block_bound(bits);
        if (tempered(sampler, sampler->block_max[block]) + bound <= to_beat) {
            continue;
        }
        for (size_t token = block * LOGIT_BLOCK; token < block_end(sampler, block); token++) {
            double score = tempered(sampler, sampler->logits[token]);
            if (score + bound <= to_beat || score + gumbel_token_bound(bits, token) <= to_beat ||
                rank_of(sampler->logits[token], token) < cutoff) {
                continue;
            }
            score += gumbel_noise(key, token);
            if (score > to_beat) {
                to_beat = score;
                winner = token;
            }
        }
    }
    return winner;
}

// Top-p keeps a token if those above it weigh less than `top_p` of what top-k kept. Rather than
// find that edge, this tests the winner, and draws again among better tokens if it falls outside.
// The noise is the same each time, so the result is the winner of the exact set.
static size_t draw_filtered(Sampler *sampler, PickRule rule, uint64_t key) {
    Rank top_k = top_k_cutoff(sampler, rule.top_k);
    Rank min_p = rank_at_least(sampler->max + rule.min_p_gap);
    size_t winner = draw(sampler, key, top_k > min_p ? top_k : min_p);
    if (rule.top_p >= 1 || winner == sampler->best) {
        return winner;
    }
    double limit = rule.top_p * weight_down_to(sampler, top_k);
    while (winner != sampler->best) {
        Rank above = rank_of(sampler->logits[winner], winner) + 1;
        if (weight_down_to(sampler, above) < limit) {
            break;
        }
        winner = draw(sampler, key, above);
    }
    return winner;
}

PickRule sampler_rule(const Sampling *sampling, size_t vocabulary) {
    if (sampling->temperature <= 0) {
        return (PickRule){0};
    }
    float scale = 1 / fmaxf(sampling->temperature, COLDEST);
    return (PickRule){
        .min_p_gap = sampling->min_p > 0 ? elementary_log(sampling->min_p) / scale : -INFINITY,
        .scale = scale,
        .top_p = sampling->top_p,
        .top_k = sampling->top_k < vocabulary ? (uint32_t)sampling->top_k : 0,
    };
}

const float *sampler_mask(Sampler *sampler, const float *logits, const uint64_t *mask,
                          Error *error) {
    float *masked = sampler->masked;
    bool has_token = false;
    for (size_t first = 0; first < sampler->vocabulary; first += 64) {
        size_t count = size_min(64, sampler->vocabulary - first);
        uint64_t word = mask[first / 64];
        for (size_t i = 0; i < count && !has_token; i++) {
            has_token = (word >> i & 1) && logits[first + i] != -INFINITY;
        }
        memcpy(masked + first, logits + first, count * sizeof *masked);
        for (uint64_t out = ~word & (UINT64_MAX >> (64 - count)); out; out &= out - 1) {
            masked[first + (size_t)__builtin_ctzll(out)] = -INFINITY;
        }
    }
    if (!has_token) {
        error_format(error, ERROR_INVALID,
                     "the reply's format allows no token that the model and logit_bias do");
        return NULL;
    }
    return masked;
}

bool sampler_pick(Sampler *sampler, PickRule rule, const float *logits, uint64_t noise_key,
                  int32_t *token, Error *error) {
    if (!scan_row(sampler, logits, error)) {
        return false;
    }
    if (rule.scale == 0) {
        *token = (int32_t)sampler->best;
        return true;
    }
    sampler->scale = rule.scale;
    *token = (int32_t)draw_filtered(sampler, rule, noise_key);
    return true;
}

Sampler *sampler_create(Budget *budget, size_t vocabulary, Error *error) {
    Sampler *sampler = budget_alloc(budget, sizeof *sampler, error);
    if (!sampler) {
        return NULL;
    }
    sampler->vocabulary = vocabulary;
    sampler->block_count = size_div_up(vocabulary, LOGIT_BLOCK);
    sampler->block_max = budget_alloc(budget, size_mul(sampler->block_count, sizeof(float)), error);
    sampler->ranks = budget_alloc(budget, size_mul(vocabulary, sizeof(Rank)), error);
    sampler->masked = budget_alloc(budget, size_mul(vocabulary, sizeof(float)), error);
    if (!sampler->block_max || !sampler->ranks || !sampler->masked) {
        sampler_free(sampler);
        return NULL;
    }
    return sampler;
}

void sampler_free(Sampler *sampler) {
    if (sampler) {
        budget_free(sampler->block_max);
        budget_free(sampler->ranks);
        budget_free(sampler->masked);
        budget_free(sampler);
    }
}
