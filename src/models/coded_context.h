// How long a sequence may grow in another KV coding than the one that was planned for.
#pragma once

#include "models/model.h"

// For a model that has its plan.
size_t coded_context(const Model *model, KvCoding coding);
