#include "chat/parse/call_reader.h"

#define XML_FUNCTION "<function="
#define LLAMA_TAG "<|python_tag|>"

bool call_reader_sees_call(CallSyntax syntax, Cursor *cursor, bool begins_line) {
    if (syntax == CALLS_LLAMA) {
        return cursor_sees(cursor, LLAMA_TAG) || (begins_line && cursor_sees(cursor, "{"));
    }
    return cursor_sees(cursor, call_markers(syntax).open) ||
           (syntax == CALLS_XML && begins_line && cursor_sees(cursor, XML_FUNCTION));
}

// An unknown tool's call is still a call, so that the client can tell the model of its mistake.
static bool set_name(CallReader *reader, const Cursor *cursor, Slice name) {
    const Tool *tool = tool_find(reader->syntax->tools, reader->syntax->tool_count, name);
    reader->name_start = (size_t)(name.bytes - cursor->text.bytes);
    reader->name_length = name.length;
    reader->parameters = tool ? (Schema){tool->parameters, tool->parameters} : (Schema){0};
    return name.length > 0 && (tool || !reader->must_be_declared);
}

static void begin_arguments(CallReader *reader, const Cursor *cursor, CallPhase phase) {
    reader->phase = phase;
    reader->arguments_start = cursor->at;
    reader->value = (ValueReader){.schema = reader->parameters, .nestings = reader->nestings};
    reader->xml = (XmlReader){.parameters = reader->parameters, .value = reader->value};
}

static bool open_gemma(CallReader *reader, Cursor *cursor, Buffer *out) {
    reader->must_be_declared |= !cursor_take(cursor, "call:");
    cursor_skip_space(cursor);
    if (!set_name(reader, cursor, trim_space(cursor_take_until(cursor, "{(<\n")))) {
        return false;
    }
    if (cursor_sees(cursor, call_markers(CALLS_GEMMA).close)) {
        buffer_append_text(out, "{}");
        reader->phase = CALL_CLOSING;
        return true;
    }
    cursor->at += cursor_sees(cursor, "({");
    begin_arguments(reader, cursor, CALL_VALUE);
    return cursor_sees(cursor, "{") || cursor_sees(cursor, "(");
}

// Models that know one of the two syntaxes within <tool_call> sometimes write the other.
static bool read_opening(CallReader *reader, Cursor *cursor, Buffer *out) {
    CallSyntax syntax = reader->syntax->calls;
    bool is_marked =
        cursor_take(cursor, syntax == CALLS_LLAMA ? LLAMA_TAG : call_markers(syntax).open);
    reader->must_be_declared |= !is_marked;
    cursor_skip_space(cursor);
    if (syntax == CALLS_GEMMA) {
        return open_gemma(reader, cursor, out);
    }
    if (!cursor_take(cursor, XML_FUNCTION)) {
        reader->phase = CALL_ENVELOPE;
        // Qwen2.5's first templates taught it to double the braces.
        return (is_marked && cursor_take(cursor, "{{")) || cursor_take(cursor, "{");
    }
    bool ok = set_name(reader, cursor, trim_space(cursor_take_until(cursor, ">\n"))) &&
              cursor_take(cursor, ">");
    begin_arguments(reader, cursor, CALL_XML);
    return ok;
}

static bool read_member(CallReader *reader, Cursor *cursor) {
    Slice key;
    Slice word;
    if (!take_quoted_word(cursor, &key)) {
        return false;
    }
    cursor_skip_space(cursor);
    bool has_colon = cursor_take(cursor, ":");
    cursor_skip_space(cursor);
    if (!has_colon) {
        return false;
    }
    if (slice_is(key, "name") && reader->name_length == 0) {
        return take_quoted_word(cursor, &word) && set_name(reader, cursor, word);
    }
    if ((slice_is(key, "arguments") || slice_is(key, "parameters")) && !reader->arguments_start) {
        if (cursor_take(cursor, "null") || cursor_take(cursor, "\"\"") ||
            cursor_take(cursor, "[]")) {
            return true;
        }
        reader->is_quoted = cursor_sees(cursor, "\"");
        begin_arguments(reader, cursor, CALL_VALUE);
        return reader->is_quoted || cursor_sees(cursor, "{");
    }
    return (slice_is(key, "type") || slice_is(key, "id")) && take_quoted_word(cursor, &word);
}

static bool read_envelope(CallReader *reader, Cursor *cursor, Buffer *out) {
    size_t start = cursor->at;
    cursor_skip_space(cursor);
    bool goes_on = cursor_take(cursor, ",");
    cursor_skip_space(cursor);
    // After whole arguments, the envelope's own brace is often forgotten.
    bool is_whole = reader->name_length > 0 && reader->arguments_start > 0;
    if (!cursor_take(cursor, "}")) {
        if (!is_whole || goes_on) {
            return read_member(reader, cursor);
        }
        cursor->at = start;
    }
    buffer_append_text(out, reader->arguments_start ? "" : "{}");
    reader->phase = CALL_CLOSING;
    return reader->name_length > 0;
}

// The call is whole, so its closing marker may be missing.
static bool read_closing(CallReader *reader, Cursor *cursor) {
    CallSyntax syntax = reader->syntax->calls;
    cursor_take(cursor, syntax == CALLS_GEMMA ? ")" : "}");
    size_t end = cursor->at;
    cursor_skip_space(cursor);
    if (!cursor_take(cursor, syntax == CALLS_LLAMA ? ";" : call_markers(syntax).close)) {
        bool is_cut_marker = cursor->starved && !cursor->ends_turn && cursor_sees(cursor, "<");
        cursor->at = is_cut_marker ? cursor->text.length : end;
    }
    reader->phase = CALL_DONE;
    return true;
}

bool call_reader_step(CallReader *reader, Cursor *cursor, Buffer *out) {
    bool ok;
    switch (reader->phase) {
    case CALL_OPENING:
        return read_opening(reader, cursor, out);
    case CALL_ENVELOPE:
        return read_envelope(reader, cursor, out);
    case CALL_VALUE:
        ok = value_reader_step(&reader->value, cursor, out);
        if (reader->value.phase == VALUE_DONE) {
            reader->phase = reader->syntax->calls == CALLS_GEMMA ? CALL_CLOSING : CALL_ENVELOPE;
        }
        return ok;
    case CALL_XML:
        ok = xml_reader_step(&reader->xml, cursor, out);
        reader->phase = reader->xml.phase == XML_DONE ? CALL_CLOSING : CALL_XML;
        return ok;
    default:
        return read_closing(reader, cursor);
    }
}

bool call_reader_finish(const CallReader *reader, Buffer *arguments) {
    if (!reader->is_quoted) {
        return true;
    }
    Arena arena = {.budget = arguments->budget};
    Error ignored;
    const Json *string = json_parse(&arena, buffer_slice(arguments), (JsonOptions){0}, &ignored);
    bool ok = json_is(string, JSON_STRING) &&
              json_is(json_parse(&arena, string->text, (JsonOptions){0}, &ignored), JSON_OBJECT);
    if (ok) {
        buffer_truncate(arguments, 0);
        buffer_append(arguments, string->text.bytes, string->text.length);
    }
    arena_free(&arena);
    return ok;
}
