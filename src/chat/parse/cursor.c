#include "chat/parse/cursor.h"

int cursor_peek(Cursor *cursor) {
    if (cursor->at == cursor->text.length) {
        cursor->starved = true;
        return CURSOR_END;
    }
    return (unsigned char)cursor->text.bytes[cursor->at];
}

bool cursor_take_byte(Cursor *cursor, char expected) {
    bool matches = cursor_peek(cursor) == (unsigned char)expected;
    cursor->at += matches;
    return matches;
}

bool cursor_take(Cursor *cursor, const char *expected) {
    size_t start = cursor->at;
    for (; *expected; expected++) {
        if (!cursor_take_byte(cursor, *expected)) {
            cursor->at = start;
            return false;
        }
    }
    return true;
}

bool cursor_sees(Cursor *cursor, const char *expected) {
    size_t start = cursor->at;
    bool matches = cursor_take(cursor, expected);
    cursor->at = start;
    return matches;
}

Slice cursor_take_character(Cursor *cursor) {
    Slice text = cursor->text;
    size_t start = cursor->at;
    cursor->at += cursor_peek(cursor) != CURSOR_END;
    while (cursor->at < text.length && (text.bytes[cursor->at] & 0xC0) == 0x80) {
        cursor->at++;
    }
    return (Slice){text.bytes + start, cursor->at - start};
}

Slice cursor_take_until(Cursor *cursor, const char *stops) {
    size_t start = cursor->at;
    while (cursor_peek(cursor) == '\0' ||
           (cursor_peek(cursor) > 0 && !strchr(stops, cursor_peek(cursor)))) {
        cursor->at++;
    }
    return (Slice){cursor->text.bytes + start, cursor->at - start};
}

void cursor_skip_space(Cursor *cursor) {
    while (is_space(cursor_peek(cursor))) {
        cursor->at++;
    }
}

bool cursor_at_end_of_turn(Cursor *cursor) {
    return cursor_peek(cursor) == CURSOR_END && cursor->ends_turn;
}

Slice trim_space(Slice text) {
    while (text.length > 0 && is_space(text.bytes[0])) {
        text.bytes++;
        text.length--;
    }
    while (text.length > 0 && is_space(text.bytes[text.length - 1])) {
        text.length--;
    }
    return text;
}
