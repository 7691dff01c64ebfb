#include "engine/pace.h"

#include <math.h>

// No model's attention costs as much as the rest of a row before this position.
#define ATTENTION_DEPTH 1024.0
#define DECODE_MEMORY 8

void pace_note(Pace *pace, StepTime step) {
    pace->latest = step;
    if (step.prefill_rows == 0) {
        pace->decode_seconds += (step.seconds - pace->decode_seconds) / DECODE_MEMORY;
    }
}

// A row is no dearer in a larger step, so scaling up the latest step errs on the quick side, and
// repeating that closes in on the aim. Scaling down a full step would err on the slow side.
size_t pace_prefill_rows(const Pace *pace, size_t decode_rows, size_t turns, size_t depth) {
    StepTime latest = pace->latest;
    if (latest.decode_rows == 0) {
        return PACE_LEAST_ROWS;
    }
    double aim = fmax(PACE_SECONDS / (double)turns, PACE_SLOWDOWN * pace->decode_seconds);
    double deeper = (ATTENTION_DEPTH + (double)depth) / (ATTENTION_DEPTH + (double)latest.depth);
    double rows = (double)(latest.decode_rows + latest.prefill_rows) * aim /
                  (fmax(latest.seconds, 1e-6) * fmax(deeper, 1));
    return (size_t)fmax(rows - (double)decode_rows, PACE_LEAST_ROWS);
}
