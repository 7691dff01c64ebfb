// Steps whose logits stay on the model's device, which chooses tokens from them if it can.
// What these calls give lasts until the next step.
#pragma once

#include "backend/picking.h"
#include "models/model.h"

// [max_outputs], for the caller to fill: one for each output of the next model_step_picking.
PickRequest *model_pick_requests(Model *model);
// As model_step.
bool model_step_picking(Model *model, const Span *spans, size_t span_count, Error *error);

// Of an output that asked to be scored. NULL if the device left that to the host.
const RowScore *model_picked_score(const Model *model, size_t output);
// For the `nth` of an output's choices. The logit is set only if the row was scored.
TokenLogit model_picked_token(const Model *model, size_t output, size_t nth);
// An output's whole row, which the caller may change. A GPU must copy it, so call this only when
// the two above will not do.
float *model_fetch_row(Model *model, size_t output, Error *error);
