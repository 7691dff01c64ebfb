#include "chat/parse/xml_reader.h"

#include "chat/parse/json_text.h"

// A longer value is no number or word, and is not held back to see whether it is well formed.
#define LONGEST_UNDECIDED 256

// 0 for a key that is not among the first 64 properties.
static uint64_t property_bit(const XmlReader *reader, Slice key) {
    const Json *properties = json_get(reader->parameters.node, "properties");
    for (size_t i = 0; json_is(properties, JSON_OBJECT) && i < properties->count && i < 64; i++) {
        if (slice_equal(properties->members[i].key, key)) {
            return (uint64_t)1 << i;
        }
    }
    return 0;
}

static bool take_opening_tag(Cursor *cursor, Slice *key) {
    if (!cursor_take(cursor, "<parameter=")) {
        return false;
    }
    *key = trim_space(cursor_take_until(cursor, ">\n"));
    return cursor_take(cursor, ">");
}

// A value may quote its closing tag, so that counts only before what can follow a parameter.
static bool take_closing_tag(Cursor *cursor) {
    if (!cursor_take(cursor, "</parameter>")) {
        return false;
    }
    cursor_skip_space(cursor);
    return cursor_sees(cursor, "<parameter=") || cursor_sees(cursor, "</function>") ||
           cursor_sees(cursor, "</tool_call>") || cursor_peek(cursor) == CURSOR_END;
}

// A forgotten closing tag shows in a parameter that is still to come, or in the end of the turn.
static bool sees_what_follows(const XmlReader *reader, Cursor *cursor) {
    size_t start = cursor->at;
    Slice key;
    bool follows = false;
    if (take_opening_tag(cursor, &key)) {
        follows = property_bit(reader, key) & ~reader->given;
    } else if (cursor_take(cursor, "</function>\n</tool_call>")) {
        cursor_skip_space(cursor);
        follows = cursor_at_end_of_turn(cursor) || cursor_sees(cursor, "<tool_call>");
    }
    cursor->at = start;
    return follows;
}

static bool sees_end_of_last_call(Cursor *cursor) {
    size_t start = cursor->at;
    bool ends = cursor_take(cursor, "</function>\n</tool_call>");
    if (ends) {
        cursor_skip_space(cursor);
        ends = cursor_at_end_of_turn(cursor);
    }
    cursor->at = start;
    return ends;
}

// One newline on either side of a value belongs to the syntax.
static bool take_end_of_value(const XmlReader *reader, Cursor *cursor) {
    size_t start = cursor->at;
    bool begins_line = cursor_take(cursor, "\n");
    if (begins_line && reader->quoting == XML_QUOTES_NOTHING && sees_what_follows(reader, cursor)) {
        return true;
    }
    if (take_closing_tag(cursor) &&
        (reader->quoting != XML_QUOTES_PARAMETER || sees_end_of_last_call(cursor))) {
        return true;
    }
    cursor->at = start;
    return false;
}

static Slice take_character(XmlReader *reader, Cursor *cursor) {
    bool begins_line = cursor->text.bytes[cursor->at - 1] == '\n';
    if (reader->quoting == XML_QUOTES_PARAMETER) {
        reader->quoting = cursor_sees(cursor, "</parameter>") ? XML_QUOTES_CALL : reader->quoting;
    } else if (begins_line && cursor_sees(cursor, "<function=")) {
        reader->quoting = XML_QUOTES_CALL;
    } else if (cursor_sees(cursor, "</function>")) {
        reader->quoting = XML_QUOTES_NOTHING;
    } else if (begins_line && reader->quoting == XML_QUOTES_CALL &&
               cursor_sees(cursor, "<parameter=")) {
        reader->quoting = XML_QUOTES_PARAMETER;
    }
    return cursor_take_character(cursor);
}

// Whether the text opens an array or an object that the schema allows.
static bool may_be_nested(Slice text, unsigned types) {
    return (slice_starts_with(text, "[") && types & TYPE_ARRAY) ||
           (slice_starts_with(text, "{") && types & TYPE_OBJECT);
}

static bool is_json(Slice text, Budget *budget) {
    Arena arena = {.budget = budget};
    Error ignored;
    bool parses = json_parse(&arena, text, (JsonOptions){0}, &ignored) != NULL;
    arena_free(&arena);
    return parses;
}

static bool append_nested(ValueReader reader, Slice text, Buffer *out) {
    Cursor cursor = {.text = text};
    size_t length = out->length;
    bool ok = true;
    while (ok && reader.phase != VALUE_DONE) {
        ok = value_reader_step(&reader, &cursor, out);
    }
    if (ok && cursor.at == text.length) {
        return true;
    }
    buffer_truncate(out, length);
    return false;
}

// Where a string is allowed, only an exact spelling makes anything else. What fits no type stays a
// string, for the client to complain of.
static void append_typed(const XmlReader *reader, Slice text, Buffer *out) {
    bool may_be_string = reader->types & TYPE_STRING;
    Slice word = may_be_string ? text : trim_space(text);
    bool is_nested = may_be_nested(word, reader->types) &&
                     (!may_be_string || is_json(word, out->budget)) &&
                     append_nested(reader->value, trim_space(word), out);
    if (!is_nested && !append_scalar(out, word, reader->types)) {
        append_quoted(out, text);
    }
}

static bool read_undecided(XmlReader *reader, Cursor *cursor, Buffer *out) {
    Slice text = {cursor->text.bytes + reader->value_start, cursor->at - reader->value_start};
    if (take_end_of_value(reader, cursor)) {
        if (!cursor->starved || cursor->ends_turn) { // Otherwise this would be undone.
            append_typed(reader, text, out);
            reader->phase = XML_BETWEEN;
            return true;
        }
        return false;
    }
    bool may_be_string = reader->types & TYPE_STRING;
    bool is_nested = text.length > LONGEST_UNDECIDED &&
                     may_be_nested(may_be_string ? text : trim_space(text), reader->types);
    if (text.length <= LONGEST_UNDECIDED || (is_nested && may_be_string)) {
        return take_character(reader, cursor).length > 0;
    }
    cursor->at = reader->value_start;
    reader->quoting = XML_QUOTES_NOTHING;
    reader->phase = is_nested ? XML_NESTED : XML_STRING;
    buffer_append_text(out, is_nested ? "" : "\"");
    return true;
}

static bool read_string(XmlReader *reader, Cursor *cursor, Buffer *out) {
    if (take_end_of_value(reader, cursor)) {
        buffer_append_byte(out, '"');
        reader->phase = XML_BETWEEN;
        return true;
    }
    Slice character = take_character(reader, cursor);
    append_escaped(out, character);
    return character.length > 0;
}

static bool read_nested(XmlReader *reader, Cursor *cursor, Buffer *out) {
    if (reader->value.phase != VALUE_DONE) {
        return value_reader_step(&reader->value, cursor, out);
    }
    cursor_skip_space(cursor);
    cursor_take(cursor, "</parameter>");
    reader->phase = XML_BETWEEN;
    return true;
}

static void begin_parameter(XmlReader *reader, Slice key, Cursor *cursor, Buffer *out) {
    Schema schema = schema_property(reader->parameters, key);
    reader->value = (ValueReader){.schema = schema, .nestings = reader->value.nestings};
    reader->types = schema_types(schema);
    reader->given |= property_bit(reader, key);
    reader->phase = reader->types == TYPE_STRING ? XML_STRING : XML_UNDECIDED;
    buffer_append_byte(out, reader->count++ > 0 ? ',' : '{');
    append_quoted(out, key);
    buffer_append_text(out, reader->phase == XML_STRING ? ":\"" : ":");
    cursor_take(cursor, "\n");
    reader->value_start = cursor->at;
    reader->quoting = XML_QUOTES_NOTHING;
}

static bool read_between(XmlReader *reader, Cursor *cursor, Buffer *out) {
    cursor_skip_space(cursor);
    if (cursor_take(cursor, "</function>") || cursor_sees(cursor, "</tool_call>") ||
        (reader->count > 0 && cursor_at_end_of_turn(cursor))) {
        buffer_append_text(out, reader->count > 0 ? "}" : "{}");
        reader->phase = XML_DONE;
        return true;
    }
    Slice key;
    if (!take_opening_tag(cursor, &key)) {
        return false;
    }
    begin_parameter(reader, key, cursor, out);
    return true;
}

bool xml_reader_step(XmlReader *reader, Cursor *cursor, Buffer *out) {
    switch (reader->phase) {
    case XML_UNDECIDED:
        return read_undecided(reader, cursor, out);
    case XML_STRING:
        return read_string(reader, cursor, out);
    case XML_NESTED:
        return read_nested(reader, cursor, out);
    default:
        return read_between(reader, cursor, out);
    }
}
