// Runs a checkpoint's tower on patches or frames from standard input, and writes the embeddings.
// Each item's seconds, on the clock and of the processor, go to standard error. With no items it
// only binds the tower. It fails if the tower's memory is not as it stated.
// Usage: tower_driver FOLDER vision|audio ISA|cuda THREADS MAX_TOKENS
// [WIDTH,HEIGHT,TOKENS,VALUES]... A clip is one frame wide.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "backend/cpu/cpu.h"
#include "backend/cuda/cuda.h"
#include "base/checked.h"
#include "base/system.h"
#include "models/towers/tower.h"

#define FIXED_ARGUMENTS 6

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
void __wrap_media_read_rows(const MediaItem *item, size_t first, size_t count, float *rows);

void __wrap_media_read_rows(const MediaItem *item, size_t first, size_t count, float *rows) {
    memcpy(rows, (const float *)item->data + first * item->row_width,
           count * item->row_width * sizeof *rows);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)

typedef struct {
    Budget budgets[SIDE_COUNT];
    MediaKind kind;
    TowerPlace place;
    Checkpoint *checkpoint;
    Tower *tower;
} Run;

static bool create_backend(Run *run, const char *device, size_t threads, Error *error) {
    if (strcmp(device, "cuda") != 0) {
        run->place.backend = cpu_backend_create(&run->budgets[SIDE_HOST], device, threads, error);
        return run->place.backend != NULL;
    }
    CudaOptions options = {.limits = {1, 1, 1},
                           .host_budget = &run->budgets[SIDE_HOST],
                           .device_budget = &run->budgets[SIDE_GPU]};
    run->place.side = SIDE_GPU;
    if (cuda_find_card(CUDA_ANY_CARD, &options.card, error)) {
        run->place.backend = cuda_backend_create(&options, error);
    }
    return run->place.backend != NULL;
}

static bool bind(Run *run, const char *folder, Error *error) {
    Budget *budget = &run->budgets[SIDE_HOST];
    run->checkpoint = checkpoint_open(budget, folder, error);
    if (run->checkpoint) {
        run->tower = tower_declare(budget, checkpoint_config(run->checkpoint), run->kind, error);
    }
    return run->tower && tower_bind(run->tower, run->checkpoint, error);
}

// From here on, each budget has just what the tower said that it needs.
static bool load_as_stated(Run *run, Error *error) {
    TowerSizes sizes = tower_rehearse(run->tower, run->place);
    if (!run->place.backend->reserve_workspace(run->place.backend, error)) {
        return false;
    }
    for (Side side = 0; side < SIDE_COUNT; side++) {
        run->budgets[side].limit = atomic_load(&run->budgets[side].used);
    }
    run->budgets[run->place.side].limit += sizes.weights + sizes.buffers;
    run->budgets[SIDE_HOST].limit += sizes.host + sizes.staging;
    if (!tower_load(run->tower, &(Log){0}, error)) {
        return false;
    }
    tower_unload(run->tower);
    return tower_load(run->tower, &(Log){0}, error);
}

// The first attempt is dropped after one piece, as by a cancellation.
static bool encode(Tower *tower, const MediaItem *item, float *embeddings, Error *error) {
    TowerWork work;
    bool ok = tower_start(tower, item, embeddings, &work, error) &&
              tower_advance(tower, &work, error) &&
              tower_start(tower, item, embeddings, &work, error);
    double start = system_seconds();
    clock_t ticks = clock();
    while (ok && !tower_work_is_done(&work)) {
        ok = tower_advance(tower, &work, error);
    }
    if (ok) {
        fprintf(stderr, "%f %f\n", system_seconds() - start,
                (double)(clock() - ticks) / CLOCKS_PER_SEC);
    }
    return ok;
}

static bool encode_from_input(Tower *tower, MediaKind kind, char *sizes, Error *error) {
    MediaItem item = {.kind = kind};
    size_t *fields[] = {&item.grid_width, &item.grid_height, &item.token_count, &item.row_width};
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        *fields[i] = strtoul(sizes + (*sizes == ','), &sizes, 10);
    }
    item.row_count = item.grid_width * item.grid_height;
    size_t inputs = item.row_count * item.row_width;
    size_t outputs = item.token_count * tower_output_width(tower);
    item.data = calloc(inputs, sizeof(float));
    float *embeddings = calloc(outputs, sizeof(float));
    bool ok = item.data && embeddings && fread(item.data, sizeof(float), inputs, stdin) == inputs
                  ? encode(tower, &item, embeddings, error)
                  : error_set(error, ERROR_IO, "the patches cannot be read");
    if (ok) {
        fwrite(embeddings, sizeof(float), outputs, stdout);
    }
    free(item.data);
    free(embeddings);
    return ok;
}

int main(int argc, char **argv) {
    if (argc < FIXED_ARGUMENTS) {
        return 2;
    }
    Run run = {.kind = strcmp(argv[2], "audio") == 0 ? MEDIA_AUDIO : MEDIA_IMAGE,
               .place.max_tokens = strtoul(argv[5], NULL, 10)};
    budget_init(&run.budgets[SIDE_HOST], SIZE_MAX);
    budget_init(&run.budgets[SIDE_GPU], SIZE_MAX);
    Error error;
    bool ok = bind(&run, argv[1], &error);
    if (ok && argc > FIXED_ARGUMENTS) {
        ok = create_backend(&run, argv[3], strtoul(argv[4], NULL, 10), &error) &&
             load_as_stated(&run, &error);
    }
    for (int i = FIXED_ARGUMENTS; ok && i < argc; i++) {
        ok = encode_from_input(run.tower, run.kind, argv[i], &error);
    }
    if (!ok) {
        bool is_mismatch = error.code == ERROR_INVALID || error.code == ERROR_UNSUPPORTED;
        fprintf(stderr, "%s: %s\n", is_mismatch ? "mismatch" : "failure", error.message);
    }
    tower_free(run.tower);
    if (run.place.backend) {
        run.place.backend->destroy(run.place.backend);
    }
    checkpoint_close(run.checkpoint);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
