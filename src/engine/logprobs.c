#include "engine/logprobs.h"

#include "base/checked.h"
#include "base/elementary.h"
#include "engine/logit_block.h"

bool logprobs_check_max(float max, Error *error) {
    if (max == INFINITY) {
        return error_set(
            error, ERROR_UNSUPPORTED,
            "the model gave a logit that is NaN or infinite: its weights may be damaged");
    }
    if (max == -INFINITY) {
        return error_set(error, ERROR_INVALID, "every token is ruled out: all logits are -inf");
    }
    return true;
}

bool logprobs_normalizer(const float *logits, size_t count, double *normalizer, Error *error) {
    float spare[LOGIT_BLOCK];
    float max = -INFINITY;
    double sum = 0; // Relative to the largest logit so far, so that the row is read once.
    for (size_t first = 0; first < count && max < INFINITY; first += LOGIT_BLOCK) {
        const float *block = logit_block_at(logits, count, first, spare);
        float block_max = logit_block_max(block);
        if (block_max > max) {
            sum *= elementary_exp((double)max - block_max);
            max = block_max;
        }
        if (block_max - max > LOGIT_NEGLIGIBLE) {
            sum += logit_block_weight(block, max, 1);
        }
    }
    *normalizer = max + elementary_log(sum);
    return logprobs_check_max(max, error);
}

// Puts a token in order among the first `found`, and overwrites the place after them.
static void insert(const float *logits, TokenScore score, TokenScore *top, size_t found) {
    size_t place = found;
    for (; place > 0 && logits[top[place - 1].token] < logits[score.token]; place--) {
        top[place] = top[place - 1];
    }
    top[place] = score;
}

size_t logprobs_top(const float *logits, size_t count, double normalizer, TokenScore *top,
                    size_t wanted) {
    float spare[LOGIT_BLOCK];
    float to_beat = -INFINITY;
    size_t found = 0;
    for (size_t first = 0; first < count && wanted > 0; first += LOGIT_BLOCK) {
        if (logit_block_max(logit_block_at(logits, count, first, spare)) <= to_beat) {
            continue;
        }
        for (size_t token = first; token < size_min(count, first + LOGIT_BLOCK); token++) {
            if (logits[token] > to_beat) {
                found = size_min(found + 1, wanted);
                TokenLogit scored = {(int32_t)token, logits[token]};
                insert(logits, logprobs_score(scored, normalizer), top, found - 1);
                to_beat = found == wanted ? logits[top[found - 1].token] : -INFINITY;
            }
        }
    }
    return found;
}
