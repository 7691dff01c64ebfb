#include "gpu/emulator/overlap.h"

#include <sys/mman.h>

#include "gpu/emulator/memory.h"

#define PIECE_SIZE 16

// Kernels are numbered from 1.
static uint32_t *writers; // [piece]
static uint32_t current;
static uint32_t oldest_running;
static bool is_settled;

void overlap_start_kernel(bool overlaps) {
    if (!writers) {
        writers = mmap(NULL, MEMORY_ARENA_SIZE / PIECE_SIZE * sizeof *writers,
                       PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    }
    oldest_running = !overlaps ? current + 1 : is_settled ? current : oldest_running;
    current++;
    is_settled = false;
}

void overlap_settle(void) {
    is_settled = true;
}

const char *overlap_access(const void *memory, size_t size, bool writes, bool has_awaited) {
    size_t offset = memory_offset(memory);
    if (offset >= MEMORY_ARENA_SIZE || size == 0 || (has_awaited && !writes)) {
        return NULL;
    }
    if (!has_awaited && writes) {
        return "it wrote before await_inputs()";
    }
    if (writers == MAP_FAILED) {
        return "there is no memory to record its accesses";
    }
    for (size_t piece = offset / PIECE_SIZE; piece * PIECE_SIZE < offset + size; piece++) {
        if (writes) {
            writers[piece] = current;
        } else if (writers[piece] >= oldest_running && writers[piece] != current) {
            return "before await_inputs() it read what a kernel that may still run writes";
        }
    }
    return NULL;
}
