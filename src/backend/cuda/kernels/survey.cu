// The one pass over whole rows of logits. It leaves enough about each run to rule most of them out.
#include "backend/cuda/kernels/logit_runs.cuh"

#define HELD (SURVEY_TOKENS / SURVEY_THREADS)
#define RUN_LANES (GUMBEL_BLOCK / HELD)

// The lanes of a run take its quads in turn.
DEVICE uint32_t held_token(uint32_t run, uint32_t i) {
    return run * GUMBEL_BLOCK + (i / 4 * RUN_LANES + threadIdx.x % RUN_LANES) * 4 + i % 4;
}

DEVICE Rank best_of_run(const float held[HELD], uint32_t run) {
    float max = -INFINITY;
    uint32_t place = 0;
#pragma unroll
    for (uint32_t i = 0; i < HELD; i++) {
        float logit = held[i] < INFINITY ? held[i] : INFINITY; // A NaN must come out on top.
        place = logit > max ? i : place;
        max = fmaxf(max, logit);
    }
    Rank best = rank_of(max, held_token(run, place));
#pragma unroll
    for (int distance = RUN_LANES / 2; distance > 0; distance /= 2) {
        best = better_rank(best, __shfl_xor_sync(ALL_LANES, best, distance));
    }
    return best;
}

DEVICE float weight_of_run(const float held[HELD], float max, float scale) {
    float weight = 0;
#pragma unroll
    for (uint32_t i = 0; i < HELD; i++) {
        weight += weight_of(held[i], max, scale);
    }
#pragma unroll
    for (int distance = RUN_LANES / 2; distance > 0; distance /= 2) {
        weight += __shfl_xor_sync(ALL_LANES, weight, distance);
    }
    return max > -INFINITY ? weight : 0.0F;
}

// A `scale` of 0 asks for no weights.
DEVICE void survey(const PickTask &task, const float *logits, const Survey &out, float scale) {
    uint32_t run = (blockIdx.x * SURVEY_THREADS + threadIdx.x) / RUN_LANES;
    float held[HELD];
#pragma unroll
    for (uint32_t first = 0; first < HELD; first += 4) {
        Quad quad = load_quad(logits, task.vocabulary, held_token(run, first));
#pragma unroll
        for (uint32_t i = 0; i < 4; i++) {
            held[first + i] = quad.logits[i];
        }
    }
    Rank best = best_of_run(held, run);
    float weight = scale > 0 ? weight_of_run(held, rank_logit(best), scale) : 0.0F;
    if (threadIdx.x % RUN_LANES == 0 && run < task.runs) {
        out.ranks[blockIdx.y * task.runs + run] = best;
        out.weights[blockIdx.y * task.runs + run] = weight;
    }
}

// A place at or a little before this block's first adjustment, found in one trip to memory.
DEVICE uint32_t find_adjustments(const PickRequest &request) {
    uint32_t stride = request.adjustments.count / SURVEY_THREADS + 1;
    uint32_t probe = (threadIdx.x + 1) * stride - 1;
    bool is_earlier = probe < request.adjustments.count &&
                      (uint32_t)request.adjustments.list[probe].token / SURVEY_TOKENS < blockIdx.x;
    return (uint32_t)__syncthreads_count(is_earlier) * stride;
}

DEVICE void adjust(const PickRequest &request, uint32_t start, float *logits) {
    __syncthreads();
    for (uint32_t i = start + threadIdx.x; i < request.adjustments.count; i += SURVEY_THREADS) {
        uint32_t block = (uint32_t)request.adjustments.list[i].token / SURVEY_TOKENS;
        if (block > blockIdx.x) {
            break;
        }
        if (block == blockIdx.x) {
            adjustment_apply(&request.adjustments.list[i], request.adjustments.rates, logits);
        }
    }
    __syncthreads();
}

KERNEL(survey_logits, PickTask, SURVEY_THREADS, 4) {
    release_next();
    const PickRequest request = task.requests[blockIdx.y];
    float *logits = task.logits + (size_t)blockIdx.y * task.vocabulary;
    uint32_t start = request.adjustments.count > 0 ? find_adjustments(request) : 0;
    await_inputs();
    if (request.scored) {
        survey(task, logits, task.own, 1);
    }
    if (request.adjustments.count > 0) {
        adjust(request, start, logits);
    }
    if (request.choices > 0) {
        survey(task, logits, task.adjusted, weighs_row(request.rule) ? request.rule.scale : 0.0F);
    }
}
