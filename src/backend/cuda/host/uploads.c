#include "backend/cuda/device.h"

#define LARGEST_PIECE (96 * MIB)
#define PIECES_A_CARD 128

_Static_assert(MARK_USED + UPLOAD_SLOTS <= DRIVER_MARKS, "every slot has its marks");

size_t uploads_largest_piece(const Cuda *cuda) {
    return size_min(LARGEST_PIECE, cuda->options.card.total_size / PIECES_A_CARD);
}

size_t uploads_divide(Cuda *cuda, size_t count, size_t size, size_t most) {
    size_t fitting = size_max(1, size_min(uploads_largest_piece(cuda) / size, most));
    size_t even = size_div_up(count, size_div_up(count, fitting));
    Uploads *uploads = &cuda->host_weights.uploads;
    if (cuda->rehearses) {
        size_t needed = size_round_up(size_mul(even, size), DEVICE_ALIGNMENT);
        uploads->slot_size = size_max(uploads->slot_size, needed);
    }
    return even;
}

bool uploads_reserve(Cuda *cuda, Error *error) {
    Uploads *uploads = &cuda->host_weights.uploads;
    if (uploads->slot_size == 0) {
        return true;
    }
    uploads->memory =
        cuda->base.alloc(&cuda->base, size_mul(UPLOAD_SLOTS, uploads->slot_size), error);
    // The first uploads must follow the zeroing.
    for (size_t i = 0; cuda->driver && i < UPLOAD_SLOTS; i++) {
        slot_close(cuda, (Slot){.index = i});
    }
    return uploads->memory != NULL;
}

void uploads_free(Cuda *cuda) {
    cuda->base.release(&cuda->base, cuda->host_weights.uploads.memory);
}

Slot slot_open(Cuda *cuda) {
    Uploads *uploads = &cuda->host_weights.uploads;
    size_t index = uploads->next++ % UPLOAD_SLOTS;
    // The step's tables take the same bus, and should go first.
    launches_run(cuda);
    driver_follow_mark(cuda->driver, STREAM_UPLOAD, MARK_USED + index);
    return (Slot){index, uploads->memory + index * uploads->slot_size};
}

void slot_fill(Cuda *cuda, Slot slot, size_t offset, const void *from, size_t size) {
    driver_copy(cuda->driver, STREAM_UPLOAD, slot.memory + offset, from, size);
    driver_set_mark(cuda->driver, STREAM_UPLOAD, MARK_FILLED + slot.index);
}

void slot_await(Cuda *cuda, Slot slot) {
    driver_await_mark(cuda->driver, MARK_FILLED + slot.index);
}

void slot_use(Cuda *cuda, Slot slot) {
    launches_run(cuda);
    driver_follow_mark(cuda->driver, STREAM_COMPUTE, MARK_FILLED + slot.index);
}

void slot_close(Cuda *cuda, Slot slot) {
    launches_run(cuda);
    driver_set_mark(cuda->driver, STREAM_COMPUTE, MARK_USED + slot.index);
}
