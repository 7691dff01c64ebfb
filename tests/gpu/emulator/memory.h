// The emulated cards' memory. Touching it while it is closed is a segmentation fault, as it is for
// host code that follows a real card's pointer. One call at a time.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MEMORY_ARENA_SIZE ((size_t)32 << 30)
// NULL until the first allocation.
extern char *memory_arena;

// At least MEMORY_ARENA_SIZE for host memory.
static inline size_t memory_offset(const void *memory) {
    return memory_arena ? (uintptr_t)memory - (uintptr_t)memory_arena : SIZE_MAX;
}

// NULL if there is no room.
void *memory_alloc(size_t size);
// False if it was not allocated.
bool memory_free(void *memory);
size_t memory_allocated(void);
void memory_set_open(bool open);

// False if it overlaps memory that is pinned already.
bool memory_pin(void *memory, size_t size);
void memory_unpin(void *memory);

typedef enum {
    MEMORY_PAGEABLE,
    MEMORY_PINNED,
    MEMORY_DEVICE,
    MEMORY_INVALID, // Among the cards' addresses, but not within one allocation.
} MemoryKind;

MemoryKind memory_kind(const void *memory, size_t size);
