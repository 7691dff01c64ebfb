// Lays a network's weights out in one block of memory on each side, and reads them into them.
#pragma once

#include "base/log.h"
#include "models/binding.h"

// Of the weights that the split gave to `side`. Call it once the formats are known: it also lays
// out the experts of that side's banks.
size_t weights_size(const Network *network, Side side, const Backend *backend, bool with_experts);

// What weights_read charges to the budget while it runs: about 17 MiB, or less for a small model.
size_t weights_staging_size(const Network *network);

typedef struct {
    Backend *backend;
    void *memory; // Of weights_size bytes.
    bool with_experts;
} WeightHome;

// Reads run ahead of the packing, and past the page cache.
bool weights_read(const Network *network, const Binding *bindings,
                  const WeightHome homes[SIDE_COUNT], const Log *log, Error *error);
