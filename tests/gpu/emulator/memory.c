#include "gpu/emulator/memory.h"

#include <string.h>
#include <sys/mman.h>

#include "base/checked.h"
#include "gpu/emulator/sanitizer.h"

#define GRANULE (64 * KIB)
#define MOST_RANGES 4096

typedef struct {
    uintptr_t start;
    size_t size;
} Range;

// In the order of their addresses.
typedef struct {
    Range ranges[MOST_RANGES];
    size_t count;
} Ranges;

char *memory_arena;
static Ranges allocations;
static Ranges pins;

// The first range that ends after `address`.
static size_t place_of(const Ranges *list, uintptr_t address) {
    size_t i = 0;
    while (i < list->count && list->ranges[i].start + list->ranges[i].size <= address) {
        i++;
    }
    return i;
}

static bool holds(const Ranges *list, uintptr_t start, size_t size) {
    size_t i = place_of(list, start);
    return i < list->count && list->ranges[i].start <= start &&
           start + size <= list->ranges[i].start + list->ranges[i].size;
}

static bool insert(Ranges *list, Range range) {
    size_t i = place_of(list, range.start);
    if (list->count == MOST_RANGES ||
        (i < list->count && list->ranges[i].start < range.start + range.size)) {
        return false;
    }
    memmove(list->ranges + i + 1, list->ranges + i, (list->count++ - i) * sizeof range);
    list->ranges[i] = range;
    return true;
}

// Gives its size, or 0 if no range starts there.
static size_t take_out(Ranges *list, uintptr_t start) {
    size_t i = place_of(list, start);
    if (i == list->count || list->ranges[i].start != start) {
        return 0;
    }
    size_t size = list->ranges[i].size;
    memmove(list->ranges + i, list->ranges + i + 1, (--list->count - i) * sizeof(Range));
    return size;
}

static size_t offset_after(Range range) {
    return size_round_up(range.start - (uintptr_t)memory_arena + range.size, GRANULE) + GRANULE;
}

void *memory_alloc(size_t size) {
    if (!memory_arena) {
        char *mapped = mmap(NULL, MEMORY_ARENA_SIZE, PROT_NONE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (mapped == MAP_FAILED) {
            return NULL;
        }
        memory_arena = mapped;
    }
    size_t offset = GRANULE;
    for (size_t i = 0; i < allocations.count; i++) {
        if ((uintptr_t)memory_arena + offset + size + GRANULE <= allocations.ranges[i].start) {
            break;
        }
        offset = offset_after(allocations.ranges[i]);
    }
    if (size > MEMORY_ARENA_SIZE - GRANULE - offset ||
        !insert(&allocations, (Range){(uintptr_t)memory_arena + offset, size})) {
        return NULL;
    }
    // The back end zeroes each block that it cuts from this, which tells its exact bounds.
    FORBID_MEMORY(memory_arena + offset, size);
    return memory_arena + offset;
}

bool memory_free(void *memory) {
    size_t size = take_out(&allocations, (uintptr_t)memory);
    madvise(memory, size, MADV_DONTNEED);
    FORBID_MEMORY(memory, size);
    return size > 0;
}

size_t memory_allocated(void) {
    size_t size = 0;
    for (size_t i = 0; i < allocations.count; i++) {
        size += allocations.ranges[i].size;
    }
    return size;
}

void memory_set_open(bool open) {
    if (allocations.count > 0) {
        mprotect(memory_arena, offset_after(allocations.ranges[allocations.count - 1]),
                 open ? PROT_READ | PROT_WRITE : PROT_NONE);
    }
}

bool memory_pin(void *memory, size_t size) {
    return insert(&pins, (Range){(uintptr_t)memory, size});
}

void memory_unpin(void *memory) {
    take_out(&pins, (uintptr_t)memory);
}

MemoryKind memory_kind(const void *memory, size_t size) {
    uintptr_t start = (uintptr_t)memory;
    if (memory_offset(memory) < MEMORY_ARENA_SIZE) {
        return holds(&allocations, start, size) ? MEMORY_DEVICE : MEMORY_INVALID;
    }
    return holds(&pins, start, size) ? MEMORY_PINNED : MEMORY_PAGEABLE;
}
