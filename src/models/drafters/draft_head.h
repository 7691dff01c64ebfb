// A model's drafting head, from its checkpoint to its memory. It runs where the model's last layer
// does, and all of its weights are resident there. Without a head, these calls do nothing.
#pragma once

#include "models/binding.h"
#include "models/drafters/head_network.h"
#include "models/model.h"

// The lists of moves in one pass.
enum {
    MOVES_HIDDEN,
    MOVES_EMBEDDED,
    MOVES_KEPT,
    MOVE_LISTS,
};

typedef struct {
    Network network;
    Checkpoint *checkpoint;  // If it has its own, until the weights are read.
    const Binding *bindings; // NULL if it can only be planned.

    // The rest depends on the plan.
    Side side;
    void *buffers;
    Row *rows;
    RowMove *moves;  // [MOVE_LISTS][capacity]
    size_t capacity; // In rows.
    // The final hidden states of some rows of the latest step.
    float *hidden;
    const Row *followed;
    size_t followed_count;
} DraftHead;

// draft_head.c

// Declares and binds the head that the model's options ask for, once its formats are known.
// `config` is the model's.
bool draft_head_open(Model *model, const Json *config, Error *error);
// Its weights follow the model's in the same block.
bool draft_head_read(Model *model, const Log *log, Error *error);
void draft_head_close(DraftHead *head);

// Takes its buffers, and rehearses it. After the logits are placed and before the workspace is.
bool draft_head_take(Model *model, Budget *budget, Error *error);
// Also after a failure.
void draft_head_release(Model *model);
// Of its weights on one side, once it is taken.
size_t draft_head_size(const Model *model, Side side);
size_t draft_head_staging(const Model *model);

// drafts.c

// The model's Follower.
void draft_head_follow(void *model, const Step *step, Input hidden);
void draft_head_rehearse(Model *model);
// After a sequence gave back some rows of the latest step, and before anything shares its pages.
void draft_head_roll_back(const Sequence *sequence);
