#include "base/arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"

#define SMALLEST_BLOCK (4 * KIB)
#define LARGEST_SHARED_BLOCK MIB

struct ArenaBlock {
    ArenaBlock *next;
    size_t used;
    size_t capacity;
    _Alignas(max_align_t) char bytes[];
};

// Blocks double with the arena. A request larger than that gets a block of its own, which goes
// second in the list so that the room left in the first is not lost.
static ArenaBlock *add_block(Arena *arena, size_t size, Error *error) {
    size_t shared = size_min(size_max(arena->size, SMALLEST_BLOCK), LARGEST_SHARED_BLOCK);
    size_t capacity = size_max(size, shared);
    ArenaBlock *block = budget_alloc(arena->budget, size_add(sizeof *block, capacity), error);
    if (!block) {
        return NULL;
    }
    ArenaBlock **link = size > shared && arena->blocks ? &arena->blocks->next : &arena->blocks;
    block->next = *link;
    block->capacity = capacity;
    *link = block;
    arena->size += capacity;
    return block;
}

void *arena_alloc(Arena *arena, size_t size, Error *error) {
    size = size_round_up(size, _Alignof(max_align_t));
    ArenaBlock *block = arena->blocks;
    if (!block || size > block->capacity - block->used) {
        block = add_block(arena, size, error);
    }
    if (!block) {
        return NULL;
    }
    block->used += size;
    return block->bytes + block->used - size;
}

char *arena_copy(Arena *arena, const char *bytes, size_t length, Error *error) {
    char *copy = arena_alloc(arena, size_add(length, 1), error);
    if (copy && length > 0) {
        memcpy(copy, bytes, length);
    }
    return copy;
}

char *arena_printf(Arena *arena, Error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t size = size_add((size_t)vsnprintf(NULL, 0, format, arguments), 1);
    va_end(arguments);

    char *text = arena_alloc(arena, size, error);
    if (text) {
        va_start(arguments, format);
        vsnprintf(text, size, format, arguments);
        va_end(arguments);
    }
    return text;
}

struct ArenaDuty {
    void (*release)(void *context);
    void *context;
    ArenaDuty *next;
};

bool arena_defer(Arena *arena, void (*release)(void *context), void *context, Error *error) {
    ArenaDuty *duty = arena_alloc(arena, sizeof *duty, error);
    if (duty) {
        *duty = (ArenaDuty){release, context, arena->duties};
        arena->duties = duty;
    }
    return duty != NULL;
}

void arena_free(Arena *arena) {
    for (; arena->duties; arena->duties = arena->duties->next) {
        arena->duties->release(arena->duties->context);
    }
    while (arena->blocks) {
        ArenaBlock *next = arena->blocks->next;
        budget_free(arena->blocks);
        arena->blocks = next;
    }
    arena->size = 0;
}
