// Times a layer of the delta rule on a card, in the shapes of Qwen3.6-35B and Qwen3.8-27B.
// With arguments, only one case: value heads, sequences, and rows of each.
#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/system.h"
#include "gpu/support/side.h"

#define WARM_STEPS 4
#define TIMED_STEPS 8
#define DRAWN_FLOATS ((size_t)1 << 18)

typedef struct {
    size_t heads;
    size_t sequences;
    size_t rows;
} Case;

typedef struct {
    DeltaRule rule;
    DeltaInputs inputs;
    float *out;
    size_t layers;
} Pass;

static void run_pass(Side *side, const void *context) {
    const Pass *pass = context;
    DeltaInputs inputs = pass->inputs;
    for (size_t layer = 0; layer < pass->layers; layer++) {
        inputs.page_offset = layer * side->backend->delta_state_size(pass->rule.shape);
        OPERATE(side, run_delta_rule, &pass->rule, &inputs, pass->out);
    }
}

static float *filled(Side *side, const float *drawn, size_t count) {
    float *floats = side_alloc(side, count * sizeof *floats);
    for (size_t done = 0; done < count; done += DRAWN_FLOATS) {
        size_t size = size_min(DRAWN_FLOATS, count - done) * sizeof *floats;
        side->backend->copy(side->backend, floats + done, drawn, size);
    }
    return floats;
}

// There are enough layers to hide the cost of starting a step, and to overflow the cache.
static Pass make_pass(Side *side, Case timed) {
    DeltaShape shape = {16, timed.heads, .key_size = 128, .value_size = 128, .taps = 4};
    const float *drawn = side_draw_floats(side, &(Random){0}, DRAWN_FLOATS, 1);
    size_t rows = timed.sequences * timed.rows;
    size_t width = timed.heads * shape.value_size;
    return (Pass){.rule = {.shape = shape,
                           .convolution = filled(side, drawn, shape.taps * delta_channels(shape)),
                           .log_rates = filled(side, drawn, timed.heads),
                           .step_biases = filled(side, drawn, timed.heads),
                           .norm = {filled(side, drawn, shape.value_size), 1e-6F}},
                  .inputs = {.row_count = rows,
                             .mixed = filled(side, drawn, rows * delta_channels(shape)),
                             .gates = filled(side, drawn, rows * width),
                             .steps = filled(side, drawn, rows * timed.heads),
                             .strengths = filled(side, drawn, rows * timed.heads)},
                  .out = side_alloc(side, rows * width * sizeof(float)),
                  .layers = rows <= 8 ? 240 : 24};
}

static double layer_seconds(SideKind kind, Case timed) {
    Side *side = side_open(kind);
    Pass pass = make_pass(side, timed);
    Row *rows = side_alloc_host(side, pass.inputs.row_count * sizeof *rows);
    void **pages = side_alloc_host(side, timed.sequences * sizeof *pages);
    for (size_t i = 0; i < timed.sequences; i++) {
        pages[i] = side_alloc(side, pass.layers * side->backend->delta_state_size(pass.rule.shape));
    }
    pass.inputs.rows = rows;
    double start = 0;
    for (size_t step = 0; step < WARM_STEPS + TIMED_STEPS; step++) {
        for (size_t i = 0; i < timed.sequences * timed.rows; i++) {
            size_t sequence = i / timed.rows;
            rows[i] = (Row){.sequence = (uint32_t)sequence,
                            .slot = (uint32_t)(sequence + step * timed.rows + i % timed.rows),
                            .pages[STATE_RECURRENT] = &pages[sequence]};
        }
        start = step == WARM_STEPS ? system_seconds() : start;
        side_run(side, run_pass, &pass);
    }
    double seconds = (system_seconds() - start) / (double)(TIMED_STEPS * pass.layers);
    side_close(side);
    return seconds;
}

static void report(Case timed) {
    double overlapped = layer_seconds(SIDE_GPU, timed);
    double general = layer_seconds(SIDE_GPU_GENERAL, timed);
    printf("%5zu %9zu %5zu %10.2f %9.1f %17.2f\n", timed.heads, timed.sequences, timed.rows,
           1e6 * overlapped, 1e9 * overlapped / (double)(timed.sequences * timed.rows),
           1e6 * general);
}

int main(int argc, char **argv) {
    static const Case CASES[] = {{32, 1, 1},  {32, 1, 4},   {32, 1, 8},    {32, 8, 1},
                                 {32, 32, 1}, {32, 1, 512}, {32, 1, 4096}, {32, 8, 512},
                                 {48, 1, 1},  {48, 32, 1},  {48, 1, 512},  {48, 1, 4096}};
    gpu_require_card();
    printf("heads sequences  rows us a layer  ns a row us with no overlap\n");
    if (argc == 4) {
        report((Case){strtoul(argv[1], NULL, 10), strtoul(argv[2], NULL, 10),
                      strtoul(argv[3], NULL, 10)});
        return 0;
    }
    for (size_t i = 0; i < sizeof CASES / sizeof *CASES; i++) {
        report(CASES[i]);
    }
    return 0;
}
