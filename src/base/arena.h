// Many small allocations with one lifetime. Not safe to share between threads.
#pragma once

#include "base/budget.h"

typedef struct ArenaBlock ArenaBlock;
typedef struct ArenaDuty ArenaDuty;

// Start one as `Arena arena = {.budget = budget}`.
typedef struct {
    Budget *budget;
    ArenaBlock *blocks;
    size_t size; // Bytes taken from the budget so far.
    ArenaDuty *duties;
} Arena;

// Zeroed, and aligned for any scalar type.
void *arena_alloc(Arena *arena, size_t size, Error *error);
// A copy with a NUL after it.
char *arena_copy(Arena *arena, const char *bytes, size_t length, Error *error);
PRINTF_LIKE(3) char *arena_printf(Arena *arena, Error *error, const char *format, ...);
// Has arena_free call `release` first, for what something in the arena owns outside it.
bool arena_defer(Arena *arena, void (*release)(void *context), void *context, Error *error);
// Frees everything. The arena can be used again.
void arena_free(Arena *arena);
