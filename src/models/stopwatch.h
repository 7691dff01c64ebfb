// Times each operation of a model's steps on its main device, by standing in for the device's
// table.
#pragma once

#include "models/model.h"
#include "models/operation_kinds.h"

typedef struct {
    Operations table; // First, so that the back end leads to the rest.
    const Operations *real;
    const float *logits;
    double *seconds;
} Stopwatch;

// Until it is stopped, steps add to `seconds` and the watch must stay where it is. A GPU then waits
// after every operation, which makes short ones look slower than they are.
void stopwatch_start(Stopwatch *watch, Model *model, double seconds[OPERATION_KINDS]);
void stopwatch_stop(const Stopwatch *watch, Model *model);
