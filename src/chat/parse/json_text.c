#include "chat/parse/json_text.h"

#include <ctype.h>

#include "base/checked.h"
#include "chat/parse/cursor.h"
#include "chat/parse/schema_types.h"

void append_escaped(Buffer *out, Slice text) {
    static const char plain[] = "\"\\\n\r\t";
    static const char letters[] = "\"\\nrt";
    for (size_t i = 0; i < text.length; i++) {
        unsigned char byte = (unsigned char)text.bytes[i];
        const char *special = memchr(plain, byte, sizeof plain - 1);
        if (special) {
            buffer_append_byte(out, '\\');
            buffer_append_byte(out, letters[special - plain]);
        } else if (byte < ' ') {
            buffer_printf(out, "\\u%04x", byte);
        } else {
            buffer_append_byte(out, (char)byte);
        }
    }
}

void append_quoted(Buffer *out, Slice text) {
    buffer_append_byte(out, '"');
    append_escaped(out, text);
    buffer_append_byte(out, '"');
}

static bool take_digits(Cursor *cursor) {
    size_t start = cursor->at;
    while (isdigit(cursor_peek(cursor))) {
        cursor->at++;
    }
    return cursor->at > start;
}

// 0 if JSON would not read it as a number.
static unsigned number_type(Slice word) {
    Cursor cursor = {.text = word};
    cursor_take(&cursor, "-");
    bool ok = cursor_take(&cursor, "0") || take_digits(&cursor);
    size_t whole = cursor.at;
    if (cursor_take(&cursor, ".")) {
        ok = take_digits(&cursor) && ok;
    }
    if (cursor_take(&cursor, "e") || cursor_take(&cursor, "E")) {
        cursor.at += cursor_sees(&cursor, "+") || cursor_sees(&cursor, "-");
        ok = take_digits(&cursor) && ok;
    }
    if (!ok || cursor.at < word.length) {
        return 0;
    }
    return cursor.at == whole ? TYPE_INTEGER : TYPE_FRACTION;
}

bool append_scalar(Buffer *out, Slice word, unsigned types) {
    static const struct {
        const char *json;
        const char *python;
        unsigned type;
    } literals[] = {{"true", "True", TYPE_BOOLEAN},
                    {"false", "False", TYPE_BOOLEAN},
                    {"null", "None", TYPE_NULL}};
    unsigned type = number_type(word);
    for (size_t i = 0; i < COUNT_OF(literals); i++) {
        if (slice_is(word, literals[i].json) || slice_is(word, literals[i].python)) {
            type = literals[i].type;
            word = slice_of(literals[i].json);
        }
    }
    if (type == 0 || (types & TYPE_STRING && !(types & type))) {
        return false;
    }
    buffer_append(out, word.bytes, word.length);
    return true;
}
