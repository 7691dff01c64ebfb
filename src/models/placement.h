// Takes the memory that a layout needs beside the weights, the expert cache and the sequences.
#pragma once

#include "models/loaded.h"
#include "models/plan.h"

// Gives the model back ends, buffers and, if it streams, an expert store.
bool placement_take(Model *model, Layout layout, Error *error);
// The same from budgets without a limit, which it starts. It touches no memory and no card.
bool placement_try(Model *model, Budget budgets[SIDE_COUNT], Layout layout, Error *error);
// Also after a failure. The weights go too.
void placement_release(Model *model);
