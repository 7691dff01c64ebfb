// Gated DeltaNet. Each value head has a part of the state to itself, with its own copy of the
// convolution's history, so that no block overwrites what another has yet to read.
#include "backend/cuda/device.h"

static size_t head_channels(DeltaShape shape) {
    return 2 * shape.key_size + shape.value_size;
}

static size_t head_size(DeltaShape shape) {
    size_t floats = shape.key_size * shape.value_size + (shape.taps - 1) * head_channels(shape);
    return floats * sizeof(float);
}

size_t cuda_delta_state_size(DeltaShape shape) {
    return size_round_up(shape.value_heads * head_size(shape), DEVICE_ALIGNMENT);
}

// Returns their number. `runs` may be NULL.
static size_t list_runs(const DeltaInputs *inputs, DeltaRun *runs) {
    const Row *rows = inputs->rows;
    size_t count = 0;
    for (size_t first = 0, end = 0; first < inputs->row_count; first = end, count++) {
        while (end < inputs->row_count && rows[end].sequence == rows[first].sequence) {
            end++;
        }
        if (runs) {
            runs[count] = (DeltaRun){rows[first].pages[STATE_RECURRENT][0], (uint32_t)first,
                                     (uint32_t)(end - first)};
        }
    }
    return count;
}

void cuda_run_delta_rule(Backend *backend, const DeltaRule *rule, const DeltaInputs *inputs,
                         float *out) {
    static const char kind = 0;
    Cuda *cuda = cuda_of(backend);
    DeltaShape shape = rule->shape;
    StepList list = step_list(cuda, (ListKey){inputs->rows, &kind, inputs->row_count},
                              inputs->row_count * sizeof(DeltaRun));
    if (cuda->rehearses) {
        return;
    }
    DeltaTask task = {.runs = list.device,
                      .convolution = rule->convolution,
                      .log_rates = rule->log_rates,
                      .step_biases = rule->step_biases,
                      .norm_weight = rule->norm.weight,
                      .mixed = inputs->mixed,
                      .gates = inputs->gates,
                      .steps = inputs->steps,
                      .strengths = inputs->strengths,
                      .out = out,
                      .page_offset = inputs->page_offset,
                      .head_size = head_size(shape),
                      .key_heads = (uint32_t)shape.key_heads,
                      .value_heads = (uint32_t)shape.value_heads,
                      .key_size = (uint32_t)shape.key_size,
                      .value_size = (uint32_t)shape.value_size,
                      .taps = (uint32_t)shape.taps,
                      .norm_epsilon = rule->norm.epsilon};
    Grid grid = grid_of(list_runs(inputs, list.unfilled), shape.value_heads, DELTA_ANY_THREADS);
    grid.shared_size = (uint32_t)(head_channels(shape) * sizeof(float));
    launch_delta_any_shape(cuda, grid, &task);
}
