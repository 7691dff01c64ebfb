#include "backend/cuda/slabs.h"

#include "base/checked.h"

#define GRANULE (2 * MIB)
#define BLOCK_ALIGNMENT 256
#define LEAST_SHARED_SIZE (8 * MIB)
#define MOST_SHARED_SIZE (32 * MIB)
#define WASTED_SHARE 25
#define MOST_BLOCKS 64

struct Slab {
    uint8_t *memory;
    size_t size;
    size_t block_size;
    uint64_t taken; // A bit a block.
    Slab *next;
};

static size_t block_size_for(size_t size) {
    return size_round_up(size_max(size, 1), BLOCK_ALIGNMENT);
}

// The fewest that make a slab worth asking for, and that nearly fill its granules.
static size_t blocks_in_slab(size_t block_size) {
    size_t most = size_min(size_max(MOST_SHARED_SIZE / block_size, 1), MOST_BLOCKS);
    size_t fewest = size_div_up(LEAST_SHARED_SIZE, block_size);
    for (size_t count = size_max(fewest, 1); count < most; count++) {
        size_t size = size_round_up(count * block_size, GRANULE);
        if (size - count * block_size <= size / WASTED_SHARE) {
            return count;
        }
    }
    return most;
}

static size_t slab_size(size_t block_size) {
    return size_round_up(blocks_in_slab(block_size) * block_size, GRANULE);
}

size_t slabs_cost(size_t size, size_t count) {
    size_t block_size = block_size_for(size);
    return size_mul(size_div_up(count, blocks_in_slab(block_size)), slab_size(block_size));
}

// Past the last slab, so that a dry block can be told from every other.
static uint8_t *dry_address(const Slabs *slabs) {
    const Slab *last = slabs->first;
    uintptr_t address = last ? (uintptr_t)last->memory + last->size : GRANULE;
    return (uint8_t *)address; // NOLINT(performance-no-int-to-ptr)
}

static uint8_t *take_memory(Slabs *slabs, size_t size, Error *error) {
    if (!budget_charge(slabs->device_budget, size, error)) {
        error_format_prefix(error, "on the GPU");
        return NULL;
    }
    uint8_t *memory = slabs->driver ? driver_alloc(slabs->driver, size, error) : dry_address(slabs);
    if (!memory) {
        budget_refund(slabs->device_budget, size);
    }
    return memory;
}

static Slab *add_slab(Slabs *slabs, size_t block_size, Error *error) {
    Slab *slab = budget_alloc(slabs->host_budget, sizeof *slab, error);
    if (!slab) {
        return NULL;
    }
    uint8_t *memory = take_memory(slabs, slab_size(block_size), error);
    if (!memory && slabs_trim(slabs)) {
        memory = take_memory(slabs, slab_size(block_size), error);
    }
    if (!memory) {
        budget_free(slab);
        return NULL;
    }
    *slab = (Slab){.memory = memory,
                   .size = slab_size(block_size),
                   .block_size = block_size,
                   .next = slabs->first};
    slabs->first = slab;
    return slab;
}

// The fullest, so that others may become empty.
static Slab *slab_with_room(const Slabs *slabs, size_t block_size) {
    Slab *best = NULL;
    int most = (int)blocks_in_slab(block_size);
    for (Slab *slab = slabs->first; slab; slab = slab->next) {
        int taken = __builtin_popcountll(slab->taken);
        if (slab->block_size == block_size && taken < most &&
            (!best || taken > __builtin_popcountll(best->taken))) {
            best = slab;
        }
    }
    return best;
}

void *slabs_alloc(Slabs *slabs, size_t size, Error *error) {
    size_t block_size = block_size_for(size);
    Slab *slab = slab_with_room(slabs, block_size);
    slab = slab ? slab : add_slab(slabs, block_size, error);
    if (!slab) {
        return NULL;
    }
    size_t index = (size_t)__builtin_ctzll(~slab->taken);
    slab->taken |= UINT64_C(1) << index;
    return slab->memory + index * block_size;
}

void slabs_release(Slabs *slabs, void *block) {
    for (Slab *slab = slabs->first; block && slab; slab = slab->next) {
        size_t offset = (uintptr_t)block - (uintptr_t)slab->memory;
        if (offset < slab->size) {
            slab->taken &= ~(UINT64_C(1) << offset / slab->block_size);
            return;
        }
    }
}

bool slabs_trim(Slabs *slabs) {
    bool any = false;
    for (Slab **link = &slabs->first; *link;) {
        Slab *slab = *link;
        if (slab->taken) {
            link = &slab->next;
            continue;
        }
        if (slabs->driver) {
            driver_free(slabs->driver, slab->memory);
        }
        budget_refund(slabs->device_budget, slab->size);
        *link = slab->next;
        budget_free(slab);
        any = true;
    }
    return any;
}

const void *slabs_largest(const Slabs *slabs, size_t *size) {
    const void *memory = NULL;
    *size = 0;
    for (const Slab *slab = slabs->first; slab; slab = slab->next) {
        if (slab->size > *size) {
            memory = slab->memory;
            *size = slab->size;
        }
    }
    return memory;
}
