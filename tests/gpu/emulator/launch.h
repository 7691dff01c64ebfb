// Runs one launch, after the checks that a card makes.
#pragma once

#include "backend/cuda/driver.h"

// `backwards` is as for grid_run. The error names the kernel.
bool launch_run(const Launch *launch, const Card *card, bool backwards, Error *error);
