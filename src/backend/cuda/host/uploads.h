// Weights cross the bus in pieces, into a few slots that are used in turn. The host only queues the
// copies, and is far ahead of the card, so the slots fill while earlier layers still run.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

#define UPLOAD_SLOTS 3

// The driver's marks.
enum {
    MARK_EXCHANGE,
    MARK_FILLED,                            // One a slot.
    MARK_USED = MARK_FILLED + UPLOAD_SLOTS, // The same.
};

typedef struct {
    uint8_t *memory;
    size_t slot_size;
    size_t next;
} Uploads;

typedef struct {
    size_t index;
    uint8_t *memory;
} Slot;

typedef struct Cuda Cuda;

size_t uploads_largest_piece(const Cuda *cuda);
// How many of `count` things of `size` bytes go in a piece, at most `most`. A rehearsal makes room.
size_t uploads_divide(Cuda *cuda, size_t count, size_t size, size_t most);
bool uploads_reserve(Cuda *cuda, Error *error);
void uploads_free(Cuda *cuda);

// A slot's life, in this order. Up to UPLOAD_SLOTS may be open, and they are closed in turn.
Slot slot_open(Cuda *cuda);
void slot_fill(Cuda *cuda, Slot slot, size_t offset, const void *from, size_t size);
// Returns when the host memory that it was filled from may change.
void slot_await(Cuda *cuda, Slot slot);
// The launches that are recorded between these two may read it.
void slot_use(Cuda *cuda, Slot slot);
void slot_close(Cuda *cuda, Slot slot);
