// An NVIDIA card, as far as plans and launches depend on it. It need not be in the machine.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define CARD_OLDEST_CAPABILITY 80
#define CARD_HOPPER_CAPABILITY 90

typedef struct {
    int index; // The driver's.
    char name[64];
    int capability; // 86 for 8.6.
    // These two are of the code that this build has for the card, which may be an older card's.
    bool overlaps; // A kernel awaits its inputs, so it may start before the last has ended.
    bool has_warpgroups;
    size_t multiprocessors;
    size_t resident_threads; // On all of them together.
    size_t shared_size;      // The most shared memory that a block may have.
    size_t total_size;
    size_t free_size; // As if this process had no context there yet.
} Card;

// What the driver takes on the card for a process: code, graphs, and a stack for every thread.
static inline size_t card_context_size(const Card *card) {
    return ((size_t)352 << 20) + card->resident_threads * 1024;
}
