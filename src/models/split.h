// How a network is divided between the CPU and a GPU.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef enum {
    SIDE_HOST,
    SIDE_GPU,
    SIDE_COUNT,
} Side;

// Of weights and buffers.
#define SIDE_ALIGNMENT(side) ((side) == SIDE_GPU ? (size_t)256 : (size_t)64)

// Zeroed, it leaves everything to the CPU.
typedef struct Split {
    size_t gpu_layers; // The last so many run on the GPU and keep their state there, with the head.
    // Weights that the GPU's layers use, but that stay in host memory.
    bool host_tables;  // Those that are only looked up by token.
    size_t host_banks; // Of routed experts.
    size_t host_mlps;
} Split;

typedef struct Network Network;

// The nearest number of GPU layers that works: a layer and those that read its state go together.
size_t split_round_layers(const Network *network, size_t gpu_layers);
// Leaves all that it can of those layers' weights on the host.
Split split_leanest(const Network *network, size_t gpu_layers);
// Gives every layer and weight its side.
void split_apply(Network *network, Split split);
