// Splits server-sent events out of bytes that arrive in pieces of any size.
#pragma once

#include "base/buffer.h"

// Start one as `SseReader reader = {.input.budget = budget, .data.budget = budget}`.
typedef struct {
    Buffer input; // The caller appends what arrives.
    Buffer data;
    size_t consumed;
    bool follows_return; // A line feed that comes next ends no further line.
    bool is_delivered;
} SseReader;

// Gives the data of the next whole event, which lives until the next call. False if there is none
// yet. Comments, and fields other than `data`, are passed over.
bool sse_reader_next(SseReader *reader, Slice *data);
void sse_reader_free(SseReader *reader);
