// The formats that a checkpoint's matrices should have, told from its config.json alone.
#pragma once

#include "models/network.h"

// Sets every matrix's format. Unless `bits` is 0, they are those of an MLX conversion to so many.
void expect_formats(Network *network, const Json *config, size_t bits);
