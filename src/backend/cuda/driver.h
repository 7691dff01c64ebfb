// Every call to the CUDA runtime. The linker picks one implementation: runtime/driver.c, or
// runtime/absent.c in a build without CUDA, or the tests' emulator.
//
// Work is only queued. The first failure is kept, makes later calls do nothing, and comes out of
// driver_finish.
#pragma once

#include "backend/cuda/card.h"
#include "backend/cuda/kernels/list.h"
#include "base/budget.h"

typedef struct Driver Driver;
typedef struct Graph Graph;

typedef enum {
    STREAM_COMPUTE, // All kernels.
    STREAM_UPLOAD,
    STREAM_COUNT,
} Stream;

typedef struct {
    uint32_t blocks[3];
    uint32_t threads;
    uint32_t shared_size; // Dynamic.
} Grid;

// Its kernel's argument follows it, and then the next launch of a list.
typedef struct {
    Grid grid;
    uint32_t kernel; // A KernelName.
    uint64_t size;   // With the argument. A multiple of 8.
} Launch;

static inline const Launch *launch_after(const Launch *launch) {
    return (const Launch *)((const char *)launch + launch->size);
}

// Fails with ERROR_DEVICE, and says what to do, if there is no CUDA, no driver or no card.
bool driver_count_cards(int *count, Error *error);
// What is free on a card, or 0 if that cannot be found. Unlike driver_describe, it leaves nothing
// of this process there.
size_t driver_peek_free(int index);
bool driver_describe(int index, Card *card, Error *error);

// With `overlaps`, a kernel may start before the last has ended, if the card can do that.
Driver *driver_open(Budget *budget, const Card *card, bool overlaps, Error *error);
void driver_close(Driver *driver);

// A refusal is ERROR_MEMORY, and leaves the driver working.
void *driver_alloc(Driver *driver, size_t size, Error *error);
void driver_free(Driver *driver, void *memory);
// Locks host memory, which the card then copies at full speed while the host goes on. Gives the
// address at which kernels can use it, or NULL if the system refuses. Copies work either way.
void *driver_pin(Driver *driver, void *memory, size_t size);
void driver_unpin(Driver *driver, void *memory);

// Either side may be host memory. Unless that is pinned, it is free again on return.
void driver_copy(Driver *driver, Stream stream, void *to, const void *from, size_t size);
void driver_zero(Driver *driver, void *memory, size_t size);

void driver_launch(Driver *driver, const Launch *first, size_t count);
// Runs nothing. NULL after a failure.
Graph *driver_capture(Driver *driver, const Launch *first, size_t count);
void driver_replay(Driver *driver, Graph *graph);
void driver_free_graph(Driver *driver, Graph *graph);

// A mark is a point in a stream, for another stream to follow or for the host to await.
#define DRIVER_MARKS 16
void driver_set_mark(Driver *driver, Stream stream, size_t mark);
void driver_follow_mark(Driver *driver, Stream stream, size_t mark);
void driver_await_mark(Driver *driver, size_t mark);

// For a fault that the back end finds in itself.
void driver_fail(Driver *driver, const char *cause);
// Waits for both streams.
bool driver_finish(Driver *driver, Error *error);
