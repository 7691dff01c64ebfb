#include "gpu/emulator/launch.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gpu/emulator/grid.h"
#include "gpu/emulator/memory.h"

#define MOST_BLOCKS_DOWN 65535
// Where Linux puts heaps and stacks.
#define LOWEST_HOST_ADDRESS UINT64_C(0x500000000000)
#define HIGHEST_HOST_ADDRESS UINT64_C(0xFFFFFFFFFFFF)

// The emulator's KERNEL macro defines these.
#define DECLARE(name, Argument) \
    Kernel emulated_##name;     \
    extern const uint32_t most_threads_of_##name;
ALL_KERNELS(DECLARE)

#define DESCRIBE(name, Argument) {#name, emulated_##name, &most_threads_of_##name},
static const struct {
    const char *name;
    Kernel *run;
    const uint32_t *most_threads;
} KERNELS[KERNEL_COUNT] = {ALL_KERNELS(DESCRIBE)};

// An emulated kernel could follow such a pointer, and a real one could not.
static bool points_to_pageable_memory(uint64_t word) {
    if (word < LOWEST_HOST_ADDRESS || word > HIGHEST_HOST_ADDRESS) {
        return false;
    }
    char *address = (char *)(uintptr_t)word; // NOLINT(performance-no-int-to-ptr)
    unsigned char resident;
    return memory_kind(address, 1) == MEMORY_PAGEABLE &&
           mincore(address - word % (uint64_t)getpagesize(), 1, &resident) == 0;
}

static const char *refusal(const Launch *launch, const Card *card) {
    Grid grid = launch->grid;
    if (grid.threads == 0 || grid.threads > GRID_MOST_THREADS ||
        grid.threads > *KERNELS[launch->kernel].most_threads) {
        return "it cannot have that many threads";
    }
    if (grid.blocks[0] > INT32_MAX || grid.blocks[1] > MOST_BLOCKS_DOWN ||
        grid.blocks[2] > MOST_BLOCKS_DOWN) {
        return "it has too many blocks";
    }
    if (grid.shared_size > card->shared_size) {
        return "it asks for more shared memory than the card has";
    }
    if (!card->has_warpgroups && strstr(KERNELS[launch->kernel].name, "hopper")) {
        return "the card's code has no warpgroups";
    }
    const uint64_t *end = (const uint64_t *)launch_after(launch);
    for (const uint64_t *word = (const uint64_t *)(launch + 1); word < end; word++) {
        if (points_to_pageable_memory(*word)) {
            return "its argument points to host memory that is not pinned";
        }
    }
    return NULL;
}

bool launch_run(const Launch *launch, const Card *card, bool backwards, Error *error) {
    const char *cause = refusal(launch, card);
    if (!cause) {
        // An argument may need more alignment than a list of launches gives it.
        _Alignas(64) char argument[4096];
        memcpy(argument, launch + 1, launch->size - sizeof *launch);
        cause = grid_run(KERNELS[launch->kernel].run, argument, launch->grid, backwards);
    }
    return !cause ||
           error_set(error, ERROR_DEVICE, "in kernel %s, %s", KERNELS[launch->kernel].name, cause);
}
