#include "gpu/support/side.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "backend/cpu/cpu.h"
#include "gpu/emulator/settings.h"

#define STATUS_SKIPPED 77

struct Owned {
    void *memory;
    bool on_device;
    Owned *next;
};

static Backend *create_gpu(Side *side, bool general, Error *error) {
    CudaOptions options = {.general = general,
                           .limits = {.rows = 4096, .sequences = 64, .context = 131072},
                           .host_budget = &side->host_budget,
                           .device_budget = &side->device_budget};
    setenv(EMULATED_CARDS, general ? "ampere" : "hopper", true);
    bool found = cuda_find_card(CUDA_ANY_CARD, &options.card, error);
    unsetenv(EMULATED_CARDS);
    return found ? cuda_backend_create(&options, error) : NULL;
}

static Side *open_with(SideKind kind, const char *isa, size_t threads) {
    Side *side = calloc(1, sizeof *side);
    unit_require(side, "out of memory", __FILE__, __LINE__);
    budget_init(&side->host_budget, SIZE_MAX / 2);
    budget_init(&side->device_budget, SIZE_MAX / 2);
    Error error;
    side->backend = kind == SIDE_CPU
                        ? cpu_backend_create(&side->device_budget, isa, threads, &error)
                        : create_gpu(side, kind == SIDE_GPU_GENERAL, &error);
    assert_ok(side->backend, &error);
    side->operations = side->backend->operations;
    return side;
}

Side *side_open(SideKind kind) {
    return open_with(kind, "portable", 1);
}

Side *side_open_cpu(const char *isa, size_t threads) {
    return open_with(SIDE_CPU, isa, threads);
}

void side_close(Side *side) {
    while (side->owned) {
        Owned *owned = side->owned;
        side->owned = owned->next;
        if (owned->on_device) {
            side->backend->release(side->backend, owned->memory);
        } else {
            budget_free(owned->memory);
        }
        budget_free(owned);
    }
    side->backend->destroy(side->backend);
    size_t unreturned = side->host_budget.used + side->device_budget.used;
    free(side);
    assert_int_equal(unreturned, 0);
}

static void *own(Side *side, size_t size, bool on_device) {
    Error error;
    Owned *owned = budget_alloc(&side->host_budget, sizeof *owned, &error);
    assert_ok(owned, &error);
    void *memory = on_device ? side->backend->alloc(side->backend, size, &error)
                             : budget_alloc(&side->host_budget, size, &error);
    assert_ok(memory, &error);
    *owned = (Owned){memory, on_device, side->owned};
    side->owned = owned;
    return memory;
}

void *side_alloc(Side *side, size_t size) {
    return own(side, size, true);
}

void *side_alloc_host(Side *side, size_t size) {
    return own(side, size, false);
}

void *side_upload(Side *side, const void *data, size_t size) {
    if (!data) {
        return NULL;
    }
    void *copy = side_alloc(side, size);
    side->backend->copy(side->backend, copy, data, size);
    return copy;
}

static void finish(Side *side) {
    Error error;
    assert_ok(side->backend->finish(side->backend, &error), &error);
}

void *side_download(Side *side, const void *data, size_t size) {
    void *copy = side_alloc_host(side, size);
    side->backend->copy(side->backend, copy, data, size);
    finish(side);
    return copy;
}

float *side_draw_floats(Side *side, Random *random, size_t count, float size) {
    float *floats = side_alloc_host(side, count * sizeof *floats);
    for (size_t i = 0; i < count; i++) {
        floats[i] = random_signed(random) * size;
    }
    return floats;
}

void side_rehearse(Side *side, SideStep *step, const void *context) {
    assert_false(side->rehearsed);
    side->operations = side->backend->rehearsal;
    step(side, context);
    side->operations = side->backend->operations;
}

void side_reserve(Side *side) {
    Error error;
    assert_ok(side->backend->reserve_workspace(side->backend, &error), &error);
    side->rehearsed = true;
}

void side_run(Side *side, SideStep *step, const void *context) {
    if (!side->rehearsed) {
        side_rehearse(side, step, context);
        side_reserve(side);
    }
    step(side, context);
    finish(side);
}

bool gpu_is_emulated(void) {
    static Card card;
    Error error;
    return (card.name[0] || cuda_find_card(CUDA_ANY_CARD, &card, &error)) &&
           strncmp(card.name, "Emulated", strlen("Emulated")) == 0;
}

bool gpu_is_slow(void) {
    return gpu_is_emulated() || getenv("APUS_SMALL_CASES");
}

void gpu_require_card(void) {
    Card card;
    Error error;
    if (!cuda_find_card(CUDA_ANY_CARD, &card, &error)) {
        printf("skipped: %s\n", error.message);
        exit(STATUS_SKIPPED);
    }
}

void assert_near(const float *actual, const float *expected, size_t count, double tolerance) {
    for (size_t i = 0; i < count; i++) {
        if (!(fabs((double)actual[i] - expected[i]) <= tolerance)) {
            fail_msg("value %zu of %zu is %.9g, and not within %.3g of %.9g", i, count, actual[i],
                     tolerance, expected[i]);
        }
    }
}

void assert_same_bits(const float *actual, const float *expected, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (f32_to_bits(actual[i]) != f32_to_bits(expected[i])) {
            fail_msg("value %zu of %zu is %a, not %a", i, count, actual[i], expected[i]);
        }
    }
}
