// What kernels must know of a step: its rows, their pages, and lists that operations derive from
// them. They are gathered on the host and uploaded in one copy before the launches that use them.
// Their addresses depend only on the shape of the step, so a graph finds them again.
#pragma once

#include "backend/cuda/kernels/device_row.h"
#include "backend/operations.h"

#define STEP_MOST_LISTS 32

// What a list is for, so that all layers share one copy.
typedef struct {
    const void *source; // What it was derived from.
    const void *kind;   // The address of something that its maker owns.
    size_t variant;
} ListKey;

typedef struct {
    uint8_t *host;
    uint8_t *device;
    bool pinned;
    size_t size;
    size_t used;
    size_t uploaded;
    // Page tables vary in length, so they have the end to themselves.
    size_t pages_start;
    size_t pages_used;
    size_t pages_uploaded;
    struct {
        ListKey key;
        size_t offset;
    } lists[STEP_MOST_LISTS];
    size_t list_count;
} StepTables;

typedef struct Cuda Cuda;

// After the rehearsal, which tells how much room the lists need.
bool step_tables_reserve(Cuda *cuda, Error *error);
void step_tables_free(Cuda *cuda);
void step_tables_upload(Cuda *cuda);
// Once the device has finished the step.
void step_tables_clear(Cuda *cuda);

// The device's copy of the rows. NULL in a rehearsal.
const DeviceRow *step_rows(Cuda *cuda, const Row *rows, size_t count);

typedef struct {
    const void *device;
    void *unfilled; // Host memory for the caller to fill, or NULL if there is nothing to do.
} StepList;

// As with carving, `size` must be largest in the largest step. Later lists stay at their addresses
// for as long as it does not change.
StepList step_list(Cuda *cuda, ListKey key, size_t size);
