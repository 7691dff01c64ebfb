// The inside of a Model, for the files of this folder.
#pragma once

#include "models/binding.h"
#include "models/plan.h"

struct Model {
    Budget *budget;
    ModelOptions options; // Read only until the plan is chosen.
    Arena arena;          // Holds the network and the bindings.
    Network network;
    ModelInfo info;

    // Until the weights are read, or for as long as experts are streamed.
    Checkpoint *checkpoint;
    const Binding *bindings;
    const StoredBank *banks;

    // The rest depends on the plan.
    Plan plan;
    Backend *backend;
    ExpertStore *experts;     // NULL if they are resident.
    Row *rows;                // [max_rows]
    Row *output_rows;         // [max_outputs]
    uint32_t *output_indexes; // [max_outputs]

    // Device memory.
    void *weights;
    void *buffers; // The network's, and then the logits.
    float *logits;

    atomic_size_t state_size; // Of all sequences' pages, each counted once.
};

// A step over the model's own arrays of rows, which model_add_row fills.
Step model_empty_step(Model *model, const Operations *operations);
void model_add_row(Model *model, Step *step, Row row, bool wants_logits);
