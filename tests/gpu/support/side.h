// One side of a comparison: a back end, and the memory that a test has put on it. The same test
// code drives each side. Any failure ends the test.
#pragma once

#include "backend/backend.h"
#include "backend/cuda/cuda.h"
#include "base/random.h"
#include "support/unit.h"

typedef enum {
    SIDE_CPU,         // With the portable kernels, which are the definition.
    SIDE_GPU,         // If it is emulated, a Hopper.
    SIDE_GPU_GENERAL, // With only the general kernels. If it is emulated, an RTX 3090.
} SideKind;

typedef struct Owned Owned;

typedef struct {
    Backend *backend;
    const Operations *operations; // Those of the rehearsal, during one.
    bool rehearsed;
    Budget host_budget;
    Budget device_budget;
    Owned *owned;
} Side;

// Steps may be as large as 4096 rows in 64 sequences of 131072 tokens.
Side *side_open(SideKind kind);
// The arguments are those of cpu_backend_create.
Side *side_open_cpu(const char *isa, size_t threads);
// Frees all that the functions below have given, and checks that the budgets are whole again.
void side_close(Side *side);

// Both are zeroed.
void *side_alloc(Side *side, size_t size);
void *side_alloc_host(Side *side, size_t size);
// A copy on the device. NULL gives NULL.
void *side_upload(Side *side, const void *data, size_t size);
// A copy on the host.
void *side_download(Side *side, const void *data, size_t size);
// On the host, uniform within `size`.
float *side_draw_floats(Side *side, Random *random, size_t count, float size);

// A step calls its operations through this, since a rehearsal may lack some.
#define OPERATE(side, name, ...) \
    ((side)->operations->name ? (side)->operations->name((side)->backend, __VA_ARGS__) : (void)0)

typedef void SideStep(Side *side, const void *context);

// Notes the workspace that a step needs. It may be called for several, before the first run.
void side_rehearse(Side *side, SideStep *step, const void *context);
// Ends the rehearsals. Matrices can be loaded only after this.
void side_reserve(Side *side);
// Runs a step and waits for it. The first step of a side is rehearsed too, and no later one may
// need more workspace than those that were rehearsed.
void side_run(Side *side, SideStep *step, const void *context);

bool gpu_is_emulated(void);
// On the emulator, or if APUS_SMALL_CASES is set, as it is for compute-sanitizer.
bool gpu_is_slow(void);
// For the start of main: without a card, says why and exits with the status of a skipped test.
void gpu_require_card(void);

// Fails at the first value that is NaN, or further than `tolerance` from the expected one.
void assert_near(const float *actual, const float *expected, size_t count, double tolerance);
void assert_same_bits(const float *actual, const float *expected, size_t count);
