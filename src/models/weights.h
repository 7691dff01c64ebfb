// Lays a network's weights out in one block of device memory, and reads them into it.
#pragma once

#include "base/log.h"
#include "models/binding.h"

size_t weights_size(const Network *network, const Backend *backend);

// `memory` has weights_size bytes. What is read does not stay in the page cache.
bool weights_read(const Network *network, const Binding *bindings, Backend *backend, void *memory,
                  const Log *log, Error *error);
