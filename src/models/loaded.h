// The inside of a Model, for the files of this folder.
#pragma once

#include "models/binding.h"
#include "models/drafters/draft_head.h"
#include "models/gpu_offer.h"
#include "models/pick_buffers.h"
#include "models/plan.h"
#include "models/senses.h"

// What a model has on one side. All is zero where it has nothing.
typedef struct {
    Backend *backend;
    void *weights;
    bool weights_pinned;
    void *buffers;    // The network's, and on the head's side the logits.
    Row *rows;        // [max_rows]
    Row *window_rows; // The same, if images are read both ways.
    // With every layer of that kind and side in it.
    size_t page_sizes[KV_CODINGS][STATE_KINDS];
} ModelSide;

struct Model {
    Budget *budget;
    ModelOptions options; // Read only until the plan is chosen.
    Arena arena;          // Holds the network and the bindings.
    Network network;
    DraftHead *draft_head; // NULL if there is none.
    ModelInfo info;
    Digest checkpoint_digest;
    GpuOffer gpu;
    size_t idle_driver_charge;
    Budget gpu_budget;
    size_t guest_size;     // Charged for a draft model.
    size_t guest_gpu_size; // Taken off the GPU's limit for it.
    Senses senses;

    // Until the weights are read, or for as long as experts are streamed or a tower may be loaded.
    Checkpoint *checkpoint;
    const Binding *bindings;
    StoredBank *banks;

    // The rest depends on the plan.
    Plan plan;
    char description[256];
    ModelSide sides[SIDE_COUNT];
    Backend *backend;         // The head's.
    ExpertStore *experts;     // NULL if they are resident.
    Row *output_rows;         // [max_outputs]
    uint32_t *output_indexes; // [max_outputs]
    float *logits;            // In the memory of the head's back end.
    float *fetched_logits;    // Their copy on the host, if that is a GPU.
    bool logits_pinned;
    PickBuffers picks;

    atomic_size_t state_size; // Of all sequences' pages, each counted once.
    atomic_size_t host_state_size;
};

// A step over the model's own arrays of rows, which model_add_row fills.
Step model_empty_step(Model *model);
// The row gets the coding and the pages of `sequence`, which is NULL in a dry step.
void model_add_row(Model *model, Step *step, Row row, const Sequence *sequence, bool wants_logits);

// Asks the device for what the host will read of a step's logits.
typedef void StepEnding(Model *model, size_t outputs);
// As model_step. `ending` comes between the forward pass and the wait for the device.
bool model_run_step(Model *model, const Span *spans, size_t span_count, StepEnding *ending,
                    Error *error);
