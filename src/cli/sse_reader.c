#include "cli/sse_reader.h"

static bool next_line(SseReader *reader, Slice *line) {
    Slice input = buffer_slice(&reader->input);
    if (reader->follows_return && reader->consumed < input.length) {
        reader->consumed += input.bytes[reader->consumed] == '\n';
        reader->follows_return = false;
    }
    for (size_t end = reader->consumed; end < input.length; end++) {
        if (input.bytes[end] == '\n' || input.bytes[end] == '\r') {
            *line = (Slice){input.bytes + reader->consumed, end - reader->consumed};
            reader->follows_return = input.bytes[end] == '\r';
            reader->consumed = end + 1;
            return true;
        }
    }
    if (reader->consumed > 0) {
        buffer_consume(&reader->input, reader->consumed);
        reader->consumed = 0;
    }
    return false;
}

bool sse_reader_next(SseReader *reader, Slice *data) {
    if (reader->is_delivered) {
        buffer_truncate(&reader->data, 0);
        reader->is_delivered = false;
    }
    Slice line;
    while (next_line(reader, &line)) {
        if (line.length == 0 && reader->data.length > 0) {
            *data = (Slice){reader->data.bytes, reader->data.length - 1};
            reader->is_delivered = true;
            return true;
        }
        if (slice_starts_with(line, "data:")) {
            size_t skipped = strlen(slice_starts_with(line, "data: ") ? "data: " : "data:");
            buffer_append(&reader->data, line.bytes + skipped, line.length - skipped);
            buffer_append_byte(&reader->data, '\n');
        }
    }
    return false;
}

void sse_reader_free(SseReader *reader) {
    buffer_free(&reader->input);
    buffer_free(&reader->data);
}
