// Linked around the model's steps in `apus_faulty`, a server whose device misbehaves when a prompt
// says so.
#include <stdio.h>
#include <unistd.h>

#include "models/encoding.h"
#include "models/picks.h"

#define TOKEN_FAIL 1      // The device fails for good.
#define TOKEN_STALL 2     // The step lasts until a byte comes on standard input.
#define ENDLESS_ASPECT 20 // A tower never finishes an image that is so many times as wide as high.
#define PIECE_MICROSECONDS 1000

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names.
bool __real_model_step_picking(Model *model, const Span *spans, size_t span_count, Error *error);
bool __wrap_model_step_picking(Model *model, const Span *spans, size_t span_count, Error *error);
bool __real_model_advance_encoding(Model *model, TowerWork *work, Error *error);
bool __wrap_model_advance_encoding(Model *model, TowerWork *work, Error *error);

// Twice in a row, which no sampled token can be in one step.
static bool asks_for(int32_t token, const Span *spans, size_t span_count) {
    for (const Span *span = spans; span < spans + span_count; span++) {
        for (size_t i = 1; i < span->count; i++) {
            if (span->tokens[i - 1] == token && span->tokens[i] == token) {
                return true;
            }
        }
    }
    return false;
}

bool __wrap_model_step_picking(Model *model, const Span *spans, size_t span_count, Error *error) {
    if (asks_for(TOKEN_STALL, spans, span_count)) {
        fputs("stalling\n", stderr);
        getchar();
    }
    if (asks_for(TOKEN_FAIL, spans, span_count)) {
        error_format(error, ERROR_DEVICE, "the GPU fell off the bus");
        return false;
    }
    return __real_model_step_picking(model, spans, span_count, error);
}

bool __wrap_model_advance_encoding(Model *model, TowerWork *work, Error *error) {
    const MediaItem *item = work->item;
    if (work->done == 0 || item->grid_width <= ENDLESS_ASPECT * item->grid_height) {
        return __real_model_advance_encoding(model, work, error);
    }
    usleep(PIECE_MICROSECONDS);
    return true;
}
// NOLINTEND(bugprone-reserved-identifier)
