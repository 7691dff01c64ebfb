// A place in text that is still arriving. Readers are written as if all of it were there: a look
// past its end sets `starved`, and then the step is undone, to be tried again with more text.
#pragma once

#include "base/slice.h"

#define CURSOR_END (-1)

typedef struct {
    Slice text;
    size_t at;
    bool ends_turn; // The model has stopped here of its own accord.
    bool starved;
} Cursor;

// The next byte, or CURSOR_END.
int cursor_peek(Cursor *cursor);
// Whether the text goes on with `expected`. Taking it also moves past it.
bool cursor_sees(Cursor *cursor, const char *expected);
bool cursor_take(Cursor *cursor, const char *expected);
bool cursor_take_byte(Cursor *cursor, char expected);
// Empty at the end of the text.
Slice cursor_take_character(Cursor *cursor);
// Up to one of the bytes of `stops`, or the end.
Slice cursor_take_until(Cursor *cursor, const char *stops);
void cursor_skip_space(Cursor *cursor);
bool cursor_at_end_of_turn(Cursor *cursor);

static inline bool is_space(int byte) {
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

Slice trim_space(Slice text);
