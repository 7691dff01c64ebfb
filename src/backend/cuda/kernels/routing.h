// Chooses each row's experts, groups the choices by expert, and adds up the experts' results.
// Choice number row * chosen + rank is a row's choice of one expert.
#pragma once

#include "backend/cuda/kernels/device_row.h"

#define ROUTING_MOST_CHOSEN 64
#define CHOOSE_WARPS 4
#define GROUP_THREADS 1024
#define COMBINE_THREADS 128

// Choices of one expert that one block of a product takes together.
typedef struct {
    uint32_t expert;
    uint32_t first; // Among the grouped choices.
    uint32_t count; // 0 if the group is not used.
    uint32_t unused;
} TokenGroup;

// A warp a row. As in Experts.
typedef struct {
    const float *scores;
    const float *expert_scales;
    uint32_t *experts;  // [choices]
    float *weights;     // [choices]
    TokenGroup *groups; // Unless NULL, each choice is made a group of its own.
    uint32_t rows;
    uint32_t count;
    uint32_t chosen;
    uint32_t renormalize;
    float score_factor;
    uint32_t unused;
} ChooseTask;

// One block, with a word of shared memory an expert. The order that it leaves changes no result.
typedef struct {
    const uint32_t *experts;
    uint32_t *grouped; // [choices]
    TokenGroup *groups;
    uint32_t choices;
    uint32_t count;
    uint32_t group_tokens;
    uint32_t group_count;
} GroupTask;

// A thread a column of a row.
typedef struct {
    const float *results; // [choices][width]
    const float *weights;
    float *out;
    uint32_t width;
    uint32_t chosen;
    uint32_t accumulate;
    uint32_t unused;
} CombineTask;

#define ROUTING_KERNELS(X)        \
    X(choose_experts, ChooseTask) \
    X(group_choices, GroupTask)   \
    X(combine_experts, CombineTask)
