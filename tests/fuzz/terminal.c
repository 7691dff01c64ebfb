// What the terminal's chat reads: saved conversations, and a server's events.
#include "cli/dialogue.h"
#include "cli/sse_reader.h"
#include "fuzz.h"

// One that loads is saved over itself, and loads again the same.
void fuzz_conversation(Trial *trial) {
    const char *path = fuzz_write("conversation.json", trial->input);
    Dialogue first = {.messages.budget = trial->arena->budget};
    Dialogue second = first;
    if (!dialogue_load(&first, path, trial->error)) {
        fuzz_check_refusal(trial->error);
        REQUIRE(dialogue_count(&first) == 0);
        return;
    }
    REQUIRE(dialogue_save(&first, "model", path, trial->error));
    REQUIRE(dialogue_load(&second, path, trial->error));
    REQUIRE(dialogue_count(&first) == dialogue_count(&second));
    for (size_t i = 0; i < dialogue_count(&first); i++) {
        const Message *a = &dialogue_messages(&first)[i];
        const Message *b = &dialogue_messages(&second)[i];
        REQUIRE(a->role == b->role && slice_equal(a->content, b->content));
        REQUIRE(slice_equal(a->reasoning, b->reasoning));
    }
    dialogue_free(&first);
    dialogue_free(&second);
}

static Buffer read_events(Trial *trial, bool in_pieces) {
    Buffer events = {.budget = trial->arena->budget};
    SseReader reader = {.input.budget = events.budget, .data.budget = events.budget};
    Slice rest = trial->input;
    do {
        Slice piece = in_pieces && rest.length > 0 ? fuzz_take_piece(trial, &rest) : rest;
        buffer_append(&reader.input, piece.bytes, piece.length);
        for (Slice data; sse_reader_next(&reader, &data);) {
            buffer_append(&events, &data.length, sizeof data.length);
            buffer_append(&events, data.bytes, data.length);
        }
    } while (in_pieces && rest.length > 0);
    sse_reader_free(&reader);
    return events;
}

void fuzz_sse(Trial *trial) {
    Buffer whole = read_events(trial, false);
    Buffer streamed = read_events(trial, true);
    REQUIRE(slice_equal(buffer_slice(&whole), buffer_slice(&streamed)));
    buffer_free(&whole);
    buffer_free(&streamed);
}
