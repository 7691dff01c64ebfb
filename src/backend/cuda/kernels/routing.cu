#include "backend/cuda/kernels/arithmetic.cuh"
#include "backend/cuda/kernels/routing.h"

// A lane keeps so many of its scores in registers.
#define HELD_SCORES 8
#define RANKS_A_LANE (ROUTING_MOST_CHOSEN / WARP_LANES)

// Keys are ordered as scores are, with the lower expert above on a tie. None is 0.
DEVICE uint64_t key_of(float score, uint32_t expert) {
    uint32_t bits = __float_as_uint(score + 0.0F);
    return (uint64_t)(bits >> 31 ? ~bits : bits | 1U << 31) << 32 | ~expert;
}

DEVICE float score_of(uint64_t key) {
    uint32_t bits = (uint32_t)(key >> 32);
    return __uint_as_float(bits >> 31 ? bits & ~(1U << 31) : ~bits);
}

DEVICE uint64_t warp_largest(uint64_t key) {
    uint32_t high = __reduce_max_sync(ALL_LANES, (uint32_t)(key >> 32));
    uint32_t low = __reduce_max_sync(ALL_LANES, key >> 32 == high ? (uint32_t)key : 0U);
    return (uint64_t)high << 32 | low;
}

struct RowScores {
    const float *scores;
    uint32_t count;
    uint64_t held[HELD_SCORES];

    MEMBER RowScores(const float *all, uint32_t experts) : scores(all), count(experts) {
#pragma unroll
        for (uint32_t i = 0; i < HELD_SCORES; i++) {
            uint32_t expert = lane_index() + i * WARP_LANES;
            held[i] = expert < count ? key_of(scores[expert], expert) : 0;
        }
    }

    MEMBER uint64_t best_up_to(uint64_t most) const {
        uint64_t best = 0;
#pragma unroll
        for (uint32_t i = 0; i < HELD_SCORES; i++) {
            best = held[i] <= most && held[i] > best ? held[i] : best;
        }
        for (uint32_t expert = lane_index() + HELD_SCORES * WARP_LANES; expert < count;
             expert += WARP_LANES) {
            uint64_t key = key_of(scores[expert], expert);
            best = key <= most && key > best ? key : best;
        }
        return warp_largest(best);
    }
};

// keys[i] is of rank lane + 32 i.
DEVICE void write_choices(const ChooseTask &task, uint32_t row, const float *scores,
                          const uint64_t keys[RANKS_A_LANE]) {
    float factor = task.score_factor * LOG2_E;
    float top = __shfl_sync(ALL_LANES, score_of(keys[0]), 0);
    float weights[RANKS_A_LANE];
    float total = 0;
#pragma unroll
    for (uint32_t i = 0; i < RANKS_A_LANE; i++) {
        weights[i] = keys[i] ? fast_exp2((score_of(keys[i]) - top) * factor) : 0.0F;
        total += task.renormalize ? weights[i] : 0.0F;
    }
    for (uint32_t expert = lane_index(); !task.renormalize && expert < task.count;
         expert += WARP_LANES) {
        total += fast_exp2((scores[expert] - top) * factor);
    }
    total = warp_sum(total);
#pragma unroll
    for (uint32_t i = 0; i < RANKS_A_LANE; i++) {
        uint32_t choice = row * task.chosen + lane_index() + i * WARP_LANES;
        uint32_t expert = ~(uint32_t)keys[i];
        if (keys[i] && task.groups) {
            task.groups[choice] = {expert, choice, 1, 0};
        }
        if (keys[i]) {
            task.experts[choice] = expert;
            task.weights[choice] =
                weights[i] / total * (task.expert_scales ? task.expert_scales[expert] : 1.0F);
        }
    }
}

KERNEL(choose_experts, ChooseTask, CHOOSE_WARPS *WARP_LANES, 1) {
    release_next();
    if (task.expert_scales && threadIdx.x * WARP_LANES < task.count) {
        prefetch_line(task.expert_scales + threadIdx.x * WARP_LANES);
    }
    await_inputs();
    uint32_t row = blockIdx.x * CHOOSE_WARPS + warp_index();
    if (row >= task.rows) {
        return;
    }
    RowScores scores(task.scores + (size_t)row * task.count, task.count);
    uint64_t keys[RANKS_A_LANE] = {};
    uint64_t most = UINT64_MAX;
    for (uint32_t rank = 0; rank < task.chosen; rank++) {
        uint64_t best = scores.best_up_to(most);
#pragma unroll
        for (uint32_t i = 0; i < RANKS_A_LANE; i++) {
            keys[i] = rank == lane_index() + i * WARP_LANES ? best : keys[i];
        }
        most = best - 1;
    }
    write_choices(task, row, scores.scores, keys);
}

KERNEL(group_choices, GroupTask, GROUP_THREADS, 1) {
    __shared__ uint32_t placed_choices;
    __shared__ uint32_t placed_groups;
    uint32_t *counts = (uint32_t *)shared_memory(); // And then, where an expert's next choice goes.
    release_next();
    for (uint32_t expert = threadIdx.x; expert < task.count; expert += GROUP_THREADS) {
        counts[expert] = 0;
    }
    if (threadIdx.x == 0) {
        placed_choices = 0;
        placed_groups = 0;
    }
    await_inputs();
    __syncthreads();
#pragma unroll 8
    for (uint32_t choice = threadIdx.x; choice < task.choices; choice += GROUP_THREADS) {
        atomicAdd(counts + task.experts[choice], 1U);
    }
    __syncthreads();
    for (uint32_t expert = threadIdx.x; expert < task.count; expert += GROUP_THREADS) {
        uint32_t count = counts[expert];
        uint32_t first = atomicAdd(&placed_choices, count);
        uint32_t group =
            atomicAdd(&placed_groups, (count + task.group_tokens - 1) / task.group_tokens);
        for (uint32_t done = 0; done < count; done += task.group_tokens) {
            task.groups[group++] = {expert, first + done, min(task.group_tokens, count - done), 0};
        }
        counts[expert] = first;
    }
    __syncthreads();
#pragma unroll 8
    for (uint32_t choice = threadIdx.x; choice < task.choices; choice += GROUP_THREADS) {
        task.grouped[atomicAdd(counts + task.experts[choice], 1U)] = choice;
    }
    for (uint32_t group = placed_groups + threadIdx.x; group < task.group_count;
         group += GROUP_THREADS) {
        task.groups[group] = {};
    }
}

KERNEL(combine_experts, CombineTask, COMBINE_THREADS, 1) {
    release_next();
    await_inputs();
    uint32_t column = blockIdx.y * COMBINE_THREADS + threadIdx.x;
    if (column >= task.width) {
        return;
    }
    size_t first = (size_t)blockIdx.x * task.chosen;
    float *out = task.out + (size_t)blockIdx.x * task.width + column;
    float before = task.accumulate ? *out : 0.0F;
    float sum = 0;
#pragma unroll 8
    for (uint32_t rank = 0; rank < task.chosen; rank++) {
        sum = fmaf(task.results[(first + rank) * task.width + column], task.weights[first + rank],
                   sum);
    }
    *out = before + sum;
}
