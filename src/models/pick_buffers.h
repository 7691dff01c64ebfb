// The memory through which a step's requests and answers pass.
#pragma once

#include "backend/picking.h"
#include "models/model.h"

typedef struct {
    PickRequest *requests; // [max_outputs]
    size_t rows;           // Of the last step.
    // The scores of those rows and then their picks, so that one copy brings both.
    RowScore *device_answers; // NULL if the device does not pick.
    RowScore *answers;
    bool pinned;
} PickBuffers;

// After the logits are placed and before the workspace is, since it rehearses the largest pick.
bool pick_buffers_take(Model *model, Budget *budget, Error *error);
// Also after a failure.
void pick_buffers_release(Model *model);

// Ends a pass that wrote so many rows of logits: has the device answer the requests, if it can.
void pick_on_device(Model *model, size_t rows);
