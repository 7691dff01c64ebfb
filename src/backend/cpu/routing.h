// What the `route` operation leaves in the workspace for `run_experts`.
#pragma once

#include "backend/cpu/device.h"

// A choice is one row's use of one expert. Its number is row * chosen + rank.
typedef struct {
    uint32_t *experts; // [choices]
    float *weights;    // [choices]
    uint32_t *grouped; // [choices]: their numbers, by expert and then by row.
    uint32_t *starts;  // [experts + 1]: where each expert's are in `grouped`.
    uint32_t *needed;  // The experts that any row chose, ascending,
    uint32_t *uses;    // and by how many.
    uint32_t *needed_count;
} Routes;

Routes routes_in_workspace(const Cpu *cpu, const Experts *experts, size_t rows);
