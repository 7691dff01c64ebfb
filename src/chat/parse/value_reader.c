#include "chat/parse/value_reader.h"

#include <ctype.h>

#include "base/checked.h"
#include "chat/parse/json_text.h"
#include "chat/syntax.h"

#define ENDS_BARE_KEY ":=,{}[]()<\"'\n"
#define ENDS_BARE_VALUE ",{}[]()<\"\n"

// NULL if none is next.
static const char *take_quote(Cursor *cursor) {
    static const char *const quotes[] = {"\"", "'", GEMMA_QUOTE};
    for (size_t i = 0; i < COUNT_OF(quotes); i++) {
        if (cursor_take(cursor, quotes[i])) {
            return quotes[i];
        }
    }
    return NULL;
}

static bool is_gemmas(const char *quote) {
    return *quote == '<';
}

bool take_quoted_word(Cursor *cursor, Slice *word) {
    const char *quote = take_quote(cursor);
    if (!quote) {
        return false;
    }
    *word = cursor_take_until(cursor, (char[]){*quote, '\n', '\0'});
    return cursor_take(cursor, quote);
}

static Schema enclosing_schema(const ValueReader *reader) {
    return (Schema){reader->schema.root, reader->nestings[reader->depth - 1].schema};
}

static bool end_value(ValueReader *reader) {
    reader->phase = reader->depth > 0 ? VALUE_END : VALUE_DONE;
    reader->is_first = false;
    return true;
}

// What follows a backslash. One that begins no escape, as in a regular expression, is kept.
static void copy_escape(Cursor *cursor, Buffer *out) {
    size_t start = cursor->at;
    int letter = cursor_peek(cursor);
    if (cursor_take(cursor, "u")) {
        while (cursor->at < start + 5 && isxdigit(cursor_peek(cursor))) {
            cursor->at++;
        }
        cursor->at = cursor->at == start + 5 ? cursor->at : start;
    } else if (letter > 0 && strchr("\"\\/bfnrt", letter)) {
        cursor->at++;
    } else if (cursor_take(cursor, "'")) {
        buffer_append_byte(out, '\'');
        return;
    }
    buffer_append_text(out, cursor->at > start ? "\\" : "\\\\");
    buffer_append(out, cursor->text.bytes + start, cursor->at - start);
}

// Between Gemma's quotes nothing is escaped.
static bool copy_character(Cursor *cursor, const char *quote, Buffer *out) {
    if (!is_gemmas(quote) && cursor_take(cursor, "\\")) {
        copy_escape(cursor, out);
        return true;
    }
    Slice character = cursor_take_character(cursor);
    append_escaped(out, character);
    return character.length > 0;
}

// Whether all brackets and the call end here, with nothing after it but another call.
static bool sees_end_of_call(const ValueReader *reader, Cursor *cursor) {
    size_t start = cursor->at;
    size_t depth = reader->depth;
    while (depth > 0 && cursor_take_byte(cursor, reader->nestings[depth - 1].closer)) {
        depth--;
    }
    Markers call = call_markers(CALLS_GEMMA);
    bool ends = depth == 0 && cursor_take(cursor, call.close);
    if (ends) {
        cursor_skip_space(cursor);
        ends = cursor_at_end_of_turn(cursor) || cursor_sees(cursor, call.open);
    }
    cursor->at = start;
    return ends;
}

// Whether a declared key is next, and then a quote that can only open a string.
static bool sees_next_string(ValueReader *reader, Cursor *cursor) {
    size_t start = cursor->at;
    if (reader->depth == 0 || !cursor_take(cursor, ",")) {
        return false;
    }
    Slice key = trim_space(cursor_take_until(cursor, ENDS_BARE_KEY));
    bool is_key = cursor_take(cursor, ":") && schema_property(enclosing_schema(reader), key).node;
    reader->is_doubtful |= is_key;
    bool opens = is_key && cursor_take(cursor, GEMMA_QUOTE);
    if (opens) {
        cursor_skip_space(cursor);
        opens = cursor_peek(cursor) > 0 && !strchr(",}])", cursor_peek(cursor));
    }
    cursor->at = start;
    return opens;
}

static bool read_string(ValueReader *reader, Cursor *cursor, Buffer *out) {
    bool ends = cursor_take(cursor, reader->quote);
    if (!ends && is_gemmas(reader->quote)) {
        bool ends_call = sees_end_of_call(reader, cursor);
        char last = cursor->text.bytes[cursor->at - 1];
        if (ends_call && (reader->is_doubtful || last == '"' || last == '\'')) {
            return false;
        }
        bool was_doubtful = reader->is_doubtful;
        ends = ends_call || sees_next_string(reader, cursor);
        if (ends && was_doubtful) {
            return false;
        }
    }
    if (!ends) {
        return copy_character(cursor, reader->quote, out);
    }
    buffer_append_byte(out, '"');
    return end_value(reader);
}

// Spaces and a separator together may be several entries that lack their commas.
static bool is_one_value(Slice word) {
    bool has_separator =
        memchr(word.bytes, ':', word.length) || memchr(word.bytes, '=', word.length);
    return word.length > 0 && !(has_separator && memchr(word.bytes, ' ', word.length));
}

static bool read_bare_value(ValueReader *reader, Cursor *cursor, Buffer *out) {
    unsigned types = schema_types(reader->schema);
    Slice written = cursor_take_until(cursor, ENDS_BARE_VALUE);
    Slice word = trim_space(written);
    if (cursor_take(cursor, GEMMA_QUOTE)) { // Only the opening one was forgotten.
        append_quoted(out, written);
        return end_value(reader);
    }
    // Without quotes, null means no value, whatever the schema wants.
    if (!append_scalar(out, word, types | TYPE_NULL)) {
        if (!(types & TYPE_STRING) || !is_one_value(word)) {
            return false;
        }
        append_quoted(out, word);
    }
    return end_value(reader);
}

// As in "3", where the schema wants a number.
static bool read_quoted_scalar(const ValueReader *reader, Cursor *cursor, Buffer *out) {
    size_t start = cursor->at;
    unsigned types = schema_types(reader->schema);
    Slice word;
    if (!(types & TYPE_STRING) && take_quoted_word(cursor, &word) &&
        append_scalar(out, word, types | TYPE_STRING)) {
        return true;
    }
    cursor->at = start;
    return false;
}

static bool open_nesting(ValueReader *reader, char closer, Buffer *out) {
    if (reader->depth == VALUE_MAX_DEPTH) {
        return false;
    }
    reader->nestings[reader->depth++] = (Nesting){closer, reader->schema.node};
    reader->phase = VALUE_ENTRY;
    reader->is_first = true;
    buffer_append_byte(out, closer == ']' ? '[' : '{');
    return true;
}

static bool start_value(ValueReader *reader, Cursor *cursor, Buffer *out) {
    if (cursor_take(cursor, "{")) {
        return open_nesting(reader, '}', out);
    }
    if (cursor_take(cursor, "[")) {
        return open_nesting(reader, ']', out);
    }
    if (reader->depth == 0 && cursor_take(cursor, "(")) {
        return open_nesting(reader, ')', out);
    }
    if (read_quoted_scalar(reader, cursor, out)) {
        return end_value(reader);
    }
    reader->quote = take_quote(cursor);
    if (!reader->quote) {
        return read_bare_value(reader, cursor, out);
    }
    reader->phase = VALUE_STRING;
    reader->is_doubtful = false;
    buffer_append_byte(out, '"');
    return true;
}

// A key that the schema lists may hold any character. Of several, it is the longest.
static Slice take_bare_key(const Json *schema, Cursor *cursor) {
    const Json *properties = json_get(schema, "properties");
    size_t start = cursor->at;
    Slice key = {cursor->text.bytes + start, 0};
    for (size_t i = 0; json_is(properties, JSON_OBJECT) && i < properties->count; i++) {
        if (cursor_take(cursor, properties->members[i].key.bytes) && cursor_sees(cursor, ":")) {
            key.length = size_max(key.length, cursor->at - start);
        }
        cursor->at = start;
    }
    cursor->at += key.length;
    return key.length > 0 ? key : trim_space(cursor_take_until(cursor, ENDS_BARE_KEY));
}

static bool read_key(ValueReader *reader, Cursor *cursor, Buffer *out) {
    Schema object = enclosing_schema(reader);
    const char *quote = take_quote(cursor);
    Slice key = {cursor->text.bytes + cursor->at, 0};
    if (quote) {
        buffer_append_byte(out, '"');
        while (!cursor_take(cursor, quote)) {
            if (!copy_character(cursor, quote, out)) {
                return false;
            }
            key.length = (size_t)(cursor->text.bytes + cursor->at - key.bytes);
        }
        buffer_append_byte(out, '"');
    } else {
        key = take_bare_key(object.node, cursor);
        append_quoted(out, key);
    }
    buffer_append_byte(out, ':');
    reader->schema = schema_property(object, key);
    cursor_skip_space(cursor);
    return (quote || key.length > 0) && (cursor_take(cursor, ":") || cursor_take(cursor, "="));
}

static bool read_entry(ValueReader *reader, Cursor *cursor, Buffer *out) {
    char closer = reader->nestings[reader->depth - 1].closer;
    if (cursor_take_byte(cursor, closer)) {
        buffer_append_byte(out, closer == ']' ? ']' : '}');
        reader->depth--;
        return end_value(reader);
    }
    if (reader->phase == VALUE_END) {
        reader->phase = VALUE_ENTRY;
        return cursor_take(cursor, ",");
    }
    buffer_append_text(out, reader->is_first ? "" : ",");
    reader->phase = VALUE_START;
    if (closer == ']') {
        reader->schema = schema_items(enclosing_schema(reader));
        return true;
    }
    return read_key(reader, cursor, out);
}

bool value_reader_step(ValueReader *reader, Cursor *cursor, Buffer *out) {
    if (reader->phase == VALUE_STRING) {
        return read_string(reader, cursor, out);
    }
    cursor_skip_space(cursor);
    return reader->phase == VALUE_START ? start_value(reader, cursor, out)
                                        : read_entry(reader, cursor, out);
}
