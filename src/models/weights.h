// Lays a network's weights out in one block of device memory, and reads them into it.
#pragma once

#include "base/log.h"
#include "models/binding.h"

// Call it once the formats are known: it also lays out each bank's experts.
size_t weights_size(const Network *network, const Backend *backend, bool with_experts);

// What weights_read charges to the budget while it runs: about 17 MiB, or less for a small model.
size_t weights_staging_size(const Network *network);

// `memory` has weights_size bytes. Reads run ahead of the packing, and past the page cache.
bool weights_read(const Network *network, const Binding *bindings, Backend *backend, void *memory,
                  bool with_experts, const Log *log, Error *error);
