// Gated DeltaNet. Each value head has a part of the state to itself, with its own copy of the
// convolution's history, so that no block overwrites what another has yet to read.
#include "backend/cuda/device.h"

// Stepping through fewer takes less time than the scan's three kernels.
#define FEWEST_SCANNED_ROWS 8

// A sequence's rows are cut into runs, which go in this order.
typedef enum {
    STAGE_FIRST_STEPS, // Up to a group's start, or all rows if they are few or end in drafts.
    STAGE_SCAN,
    STAGE_LAST_STEPS,
    STAGE_COUNT,
} Stage;

typedef struct {
    DeltaRun *runs[STAGE_COUNT]; // On the host. NULL while they are only counted.
    size_t counts[STAGE_COUNT];
    size_t groups;
    bool has_drafts; // New ones, or some to replay.
} Cut;

// The same on the device.
typedef struct {
    const DeltaRun *runs[STAGE_COUNT];
    const DeltaGroup *groups;
    Cut cut;
} Schedule;

static bool is_tuned(DeltaShape shape) {
    return shape.key_size == DELTA_HEAD && shape.value_size == DELTA_HEAD &&
           shape.taps == DELTA_GROUP;
}

static size_t head_channels(DeltaShape shape) {
    return 2 * shape.key_size + shape.value_size;
}

static size_t head_floats(DeltaShape shape) {
    if (is_tuned(shape)) {
        return sizeof(DeltaHeadState) / sizeof(float);
    }
    return shape.key_size * shape.value_size + (shape.taps - 1) * head_channels(shape);
}

size_t cuda_delta_state_size(DeltaShape shape) {
    return size_round_up(shape.value_heads * head_floats(shape) * sizeof(float), DEVICE_ALIGNMENT);
}

// In whole quads.
static size_t saved_floats(DeltaShape shape) {
    return size_round_up(head_channels(shape) + 2, 4);
}

size_t cuda_delta_draft_size(DeltaShape shape) {
    return size_round_up(shape.value_heads * saved_floats(shape) * sizeof(float), DEVICE_ALIGNMENT);
}

// The first steps replay drafts, even if they have no rows of their own.
static void add_run(Cut *cut, Stage stage, const Row *rows, size_t first, size_t end) {
    uint16_t replayed = stage == STAGE_FIRST_STEPS ? rows[first].replayed : 0;
    if (first == end && replayed == 0) {
        return;
    }
    uint16_t drafts = 0;
    while (first + drafts < end && rows[end - 1 - drafts].is_draft) {
        drafts++;
    }
    if (cut->runs[stage]) {
        cut->runs[stage][cut->counts[stage]] =
            (DeltaRun){.page = rows[first].pages[STATE_RECURRENT][0],
                       .first_row = (uint32_t)first,
                       .rows = (uint32_t)(end - first),
                       .first_slot = rows[first].slot,
                       .replayed = replayed,
                       .drafts = drafts};
    }
    cut->counts[stage]++;
    cut->has_drafts |= replayed + drafts > 0;
}

static void cut_rows(Cut *cut, const DeltaInputs *inputs, bool scans) {
    const Row *rows = inputs->rows;
    for (size_t first = 0, end = 0; first < inputs->row_count; first = end) {
        while (end < inputs->row_count && rows[end].sequence == rows[first].sequence) {
            end++;
        }
        size_t scan_first = first + -rows[first].slot % DELTA_GROUP;
        if (!scans || rows[end - 1].is_draft || scan_first + FEWEST_SCANNED_ROWS > end) {
            scan_first = end;
        }
        size_t groups = (end - scan_first) / DELTA_GROUP;
        size_t scan_end = scan_first + groups * DELTA_GROUP;
        add_run(cut, STAGE_FIRST_STEPS, rows, first, scan_first);
        add_run(cut, STAGE_SCAN, rows, scan_first, scan_end);
        add_run(cut, STAGE_LAST_STEPS, rows, scan_end, end);
        cut->groups += groups;
    }
}

// Backwards, so that each kernel starts with the rows that the one before it left in the cache.
static void list_groups(const Cut *cut, DeltaGroup *groups) {
    DeltaGroup *next = groups + cut->groups;
    for (size_t i = 0; i < cut->counts[STAGE_SCAN]; i++) {
        DeltaRun run = cut->runs[STAGE_SCAN][i];
        for (uint32_t row = 0; row < run.rows; row += DELTA_GROUP) {
            *--next = (DeltaGroup){run.page, run.first_row + row, .begins_run = row == 0,
                                   .ends_run = row + DELTA_GROUP == run.rows};
        }
    }
}

// All layers share it. The list has room for a run a row, and then for the groups.
static Schedule schedule_rows(Cuda *cuda, const DeltaInputs *inputs, bool scans) {
    static const char kind = 0;
    size_t rows = inputs->row_count;
    size_t size = rows * sizeof(DeltaRun) + rows / DELTA_GROUP * sizeof(DeltaGroup);
    StepList list = step_list(cuda, (ListKey){inputs->rows, &kind, 2 * rows + scans}, size);
    Schedule schedule = {0};
    if (!list.device) {
        return schedule;
    }
    cut_rows(&schedule.cut, inputs, scans);
    Cut filled = {0};
    for (size_t stage = 0, start = 0; stage < STAGE_COUNT; start += schedule.cut.counts[stage++]) {
        schedule.runs[stage] = (const DeltaRun *)list.device + start;
        filled.runs[stage] = list.unfilled ? (DeltaRun *)list.unfilled + start : NULL;
    }
    schedule.groups = (const DeltaGroup *)((const DeltaRun *)list.device + rows);
    if (list.unfilled) {
        cut_rows(&filled, inputs, scans);
        list_groups(&filled, (DeltaGroup *)((DeltaRun *)list.unfilled + rows));
    }
    return schedule;
}

static DeltaSaves saves_of(const DeltaLayer *layer, DeltaShape shape) {
    return (DeltaSaves){layer->page_offset + cuda_delta_state_size(shape), saved_floats(shape)};
}

static void run_any_shape(Cuda *cuda, const DeltaLayer *layer, DeltaShape shape,
                          const Schedule *schedule, bool may_draft) {
    DeltaAnyTask task = {.layer = *layer,
                         .runs = schedule->runs[STAGE_FIRST_STEPS],
                         .key_size = (uint32_t)shape.key_size,
                         .value_size = (uint32_t)shape.value_size,
                         .taps = (uint32_t)shape.taps,
                         .head_floats = (uint32_t)head_floats(shape),
                         .saves = saves_of(layer, shape)};
    if (may_draft) {
        Carver carver = {cuda, AREA_SCRATCH, 0};
        task.spares = carve(&carver, cuda->options.limits.sequences * cuda_delta_state_size(shape));
    }
    size_t runs = schedule->cut.counts[STAGE_FIRST_STEPS];
    Grid grid = grid_of(runs, shape.value_heads, DELTA_ANY_THREADS);
    grid.shared_size = (uint32_t)(head_channels(shape) * sizeof(float));
    launch_delta_any_shape(cuda, grid, &task);
}

// The first steps may read their states early: an earlier step wrote them, and since then the
// layer's products have awaited it.
static void run_steps(Cuda *cuda, const DeltaLayer *layer, const Schedule *schedule, Stage stage) {
    DeltaStepTask task = {*layer, schedule->runs[stage], .settled = stage == STAGE_FIRST_STEPS};
    Grid grid = grid_of(schedule->cut.counts[stage], layer->value_heads, DELTA_STEP_THREADS);
    launch_delta_step(cuda, grid, &task);
}

// It reads the states early too.
static void run_drafts(Cuda *cuda, const DeltaLayer *layer, DeltaShape shape,
                       const Schedule *schedule) {
    DeltaVerifyTask task = {*layer, schedule->runs[STAGE_FIRST_STEPS], saves_of(layer, shape)};
    size_t runs = schedule->cut.counts[STAGE_FIRST_STEPS];
    launch_delta_verify(cuda, grid_of(runs, layer->value_heads, DELTA_STEP_THREADS), &task);
}

// Blocks start wherever the kernel before leaves room. If each can have a multiprocessor to itself,
// asking for most of the shared memory makes sure that it does.
static Grid scan_grid(const Card *card, size_t bundles, size_t runs) {
    size_t size = sizeof(DeltaStaged) * DELTA_TILES * DELTA_TILE_GROUPS;
    if (DELTA_STRIPS * bundles * runs <= card->multiprocessors) {
        size = size_max(size, card->shared_size / 2 + KIB);
    }
    return (Grid){
        {DELTA_STRIPS, (uint32_t)bundles, (uint32_t)runs}, DELTA_SCAN_THREADS, (uint32_t)size};
}

static void launch_scan(Cuda *cuda, const DeltaScanTask *task, size_t runs) {
    const Card *card = &cuda->options.card;
    size_t heads = task->layer.value_heads;
    size_t heads_a_key = heads / task->layer.key_heads;
    if (heads_a_key % 3 == 0) {
        launch_delta_scan_3(cuda, scan_grid(card, heads / 3, runs), task);
    } else if (heads_a_key % 2 == 0) {
        launch_delta_scan_2(cuda, scan_grid(card, heads / 2, runs), task);
    } else {
        launch_delta_scan_1(cuda, scan_grid(card, heads, runs), task);
    }
}

static void run_scan(Cuda *cuda, const DeltaLayer *layer, const Schedule *schedule, size_t rows) {
    Carver carver = {cuda, AREA_SCRATCH, 0};
    DeltaScanTask task = {.layer = *layer,
                          .runs = schedule->runs[STAGE_SCAN],
                          .groups = schedule->groups,
                          .group_count = (uint32_t)schedule->cut.groups,
                          .rows = (uint32_t)rows};
    task.probes = carve(&carver, layer->key_heads * rows * sizeof *task.probes);
    task.factors = carve(&carver, layer->value_heads * rows * sizeof *task.factors);
    size_t blocks = size_div_up(task.group_count, DELTA_GROUPS_A_BLOCK);
    launch_delta_prepare(cuda, grid_of(layer->key_heads, blocks, DELTA_GROUP_THREADS), &task);
    launch_scan(cuda, &task, schedule->cut.counts[STAGE_SCAN]);
    launch_delta_finish(cuda, grid_of(layer->value_heads, blocks, DELTA_GROUP_THREADS), &task);
}

void cuda_run_delta_rule(Backend *backend, const DeltaRule *rule, const DeltaInputs *inputs,
                         float *out) {
    Cuda *cuda = cuda_of(backend);
    DeltaShape shape = rule->shape;
    DeltaLayer layer = {.convolution = rule->convolution,
                        .log_rates = rule->log_rates,
                        .step_biases = rule->step_biases,
                        .norm_weight = rule->norm.weight,
                        .mixed = inputs->mixed,
                        .gates = inputs->gates,
                        .steps = inputs->steps,
                        .strengths = inputs->strengths,
                        .out = out,
                        .page_offset = inputs->page_offset,
                        .key_heads = (uint32_t)shape.key_heads,
                        .value_heads = (uint32_t)shape.value_heads,
                        .channels = (uint32_t)delta_channels(shape),
                        .norm_epsilon = rule->norm.epsilon};
    Schedule schedule = schedule_rows(cuda, inputs, is_tuned(shape));
    if (!is_tuned(shape)) {
        run_any_shape(cuda, &layer, shape, &schedule, inputs->most_drafts > 0);
        return;
    }
    if (schedule.cut.has_drafts) {
        run_drafts(cuda, &layer, shape, &schedule);
    } else {
        run_steps(cuda, &layer, &schedule, STAGE_FIRST_STEPS);
    }
    run_scan(cuda, &layer, &schedule, inputs->row_count);
    run_steps(cuda, &layer, &schedule, STAGE_LAST_STEPS);
}
