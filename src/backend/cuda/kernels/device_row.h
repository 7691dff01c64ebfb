// A row of a step, and a norm, as kernels see them.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define WARP_LANES 32
#define DEVICE_STATE_KINDS 3

// A run is the adjacent rows of one sequence.
typedef struct {
    int32_t token;
    uint32_t position;
    uint32_t slot;
    uint32_t last_visible;
    uint32_t run_rows;
    uint32_t place_in_run;
    // By StateKind. Only the entries up to the run's last visible page exist, and of a window only
    // those that the sequence still holds.
    void *const *pages[DEVICE_STATE_KINDS];
} DeviceRow;
