// What Gemma 4 lends to its assistant, which is a Gemma whose layers all borrow keys and values.
#pragma once

#include "models/blocks/ends.h"

// Of a network that gemma4_declare has declared.
const Ends *gemma4_ends(const Network *network);
// From the residual to the residual, on the cache of the network's target.
void gemma4_run_assistant_layers(const Network *network, Step *step);
