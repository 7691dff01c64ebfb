// Launches are recorded, and run together. A list that comes a second time is captured as a graph
// and replayed from then on. So arguments should not change between steps of one shape: what does
// change belongs in the step's tables.
#pragma once

#include "backend/cuda/driver.h"

// Room for several shapes of a step that the host interrupts in every layer.
#define KNOWN_LISTS 512

typedef struct {
    uint64_t hash[2];
    uint64_t last_run;
    size_t launches;
    Graph *graph; // NULL if it has run only once.
} KnownList;

typedef struct {
    uint64_t batch;
    size_t size;
    size_t count;
} LaunchPoint;

typedef struct {
    uint8_t *bytes;
    size_t size;
    size_t count;
    size_t last_size; // Of the last launch, or 0 if that is not known.
    uint64_t batch;   // How often the queue has been emptied.
    uint64_t runs;
    size_t captured_launches; // In all the graphs.
    KnownList known[KNOWN_LISTS];
} LaunchQueue;

typedef struct Cuda Cuda;

bool launches_init(Cuda *cuda, Error *error);
void launches_free(Cuda *cuda);

// The argument's padding is compared too, so it should have none.
void launches_add(Cuda *cuda, KernelName kernel, Grid grid, const void *argument, size_t size);
// The argument of the last launch if that is of `kernel` and has not run, and otherwise NULL. An
// operation that can do its work too may drop it.
const void *launches_last(const Cuda *cuda, KernelName kernel);
void launches_drop_last(Cuda *cuda);
// Uploads the step's new tables and starts what is recorded. Does not wait.
void launches_run(Cuda *cuda);
// Where the next launch will be recorded. None before it can be dropped any more.
LaunchPoint launches_point(Cuda *cuda);
// As launches_run, but those between two points may stay recorded. Later ones must not need them.
void launches_run_except(Cuda *cuda, LaunchPoint from, LaunchPoint to);

// launch_NAME(cuda, grid, &argument), for every kernel.
#define DEFINE_LAUNCH(name, Argument)                                                   \
    static inline void launch_##name(Cuda *cuda, Grid grid, const Argument *argument) { \
        launches_add(cuda, KERNEL_##name, grid, argument, sizeof *argument);            \
    }
ALL_KERNELS(DEFINE_LAUNCH)
#undef DEFINE_LAUNCH

static inline Grid grid_of(size_t across, size_t down, size_t threads) {
    return (Grid){{(uint32_t)across, (uint32_t)down, 1}, (uint32_t)threads, 0};
}
