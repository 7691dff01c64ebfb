#include "server/custom_input.h"

#include <stdlib.h>

#include "base/checked.h"
#include "base/utf8.h"
#include "server/responses_tools.h"

#define UNIT_SIZE (sizeof "\\u0000" - 1)

// Where the text begins, if it is the first member. Otherwise 0.
static size_t find_text(const char *arguments) {
    static const char *const opening[] = {"{", ("\"" CUSTOM_TOOL_PARAMETER "\""), ":", "\""};
    size_t at = 0;
    for (size_t i = 0; i < COUNT_OF(opening); i++) {
        at += strspn(arguments + at, " \t\r\n");
        if (strncmp(arguments + at, opening[i], strlen(opening[i])) != 0) {
            return 0;
        }
        at += strlen(opening[i]);
    }
    return at;
}

static int32_t read_unit(const char *escape) {
    char digits[5] = {0};
    memcpy(digits, escape + 2, 4);
    return (int32_t)(strtoul(digits, NULL, 16) & 0xFFFF);
}

// Returns the escape's size, or 0 if more of it is to come.
static size_t decode_escape(Slice rest, Buffer *text) {
    static const char letters[] = "bfnrt";
    if (rest.length < 2) {
        return 0;
    }
    if (rest.bytes[1] != 'u') {
        const char *letter = rest.bytes[1] ? strchr(letters, rest.bytes[1]) : NULL;
        buffer_append(text, letter ? &"\b\f\n\r\t"[letter - letters] : &rest.bytes[1], 1);
        return 2;
    }
    if (rest.length < UNIT_SIZE) {
        return 0;
    }
    int32_t unit = read_unit(rest.bytes);
    int32_t next = 0;
    Slice after = {rest.bytes + UNIT_SIZE, rest.length - UNIT_SIZE};
    bool leads_pair = (unit & 0xFC00) == 0xD800;
    if (leads_pair && memcmp(after.bytes, "\\u", size_min(after.length, 2)) == 0) {
        if (after.length < UNIT_SIZE) {
            return 0;
        }
        next = read_unit(after.bytes);
    }
    int32_t code = utf16_decode(unit, next);
    utf8_append(text, code);
    return code > 0xFFFF ? 2 * UNIT_SIZE : UNIT_SIZE;
}

void custom_input_add(CustomInput *input, Slice arguments, Buffer *text) {
    buffer_append(&input->arguments, arguments.bytes, arguments.length);
    text->failed |= input->arguments.failed;
    Slice all = buffer_slice(&input->arguments);
    if (input->next == 0) {
        input->next = find_text(all.bytes);
    }
    size_t size = input->next > 0;
    while (size > 0) {
        Slice rest = {all.bytes + input->next, all.length - input->next};
        size = strcspn(rest.bytes, "\\\"");
        buffer_append(text, rest.bytes, size);
        if (*rest.bytes == '\\') {
            size = decode_escape(rest, text);
        }
        input->next += size;
    }
}

// A model may put the parameter later, or give it a name of its own. Failing that, the client gets
// the arguments as they are, and can tell the model what is wrong with them.
static void add_misplaced_text(Slice arguments, Arena *arena, Buffer *text) {
    Error error;
    const Json *object = json_parse(arena, arguments, (JsonOptions){0}, &error);
    text->failed |= !object && error.code == ERROR_MEMORY;
    const Json *value = json_get(object, CUSTOM_TOOL_PARAMETER);
    if (json_is(object, JSON_OBJECT) && object->count == 1) {
        value = &object->members[0].value;
    }
    Slice found = json_is(value, JSON_STRING) ? value->text : arguments;
    buffer_append(text, found.bytes, found.length);
}

void custom_input_end(CustomInput *input, Arena *arena, Buffer *text) {
    if (input->next == 0) {
        add_misplaced_text(buffer_slice(&input->arguments), arena, text);
    }
    buffer_free(&input->arguments);
    input->next = 0;
}

const Json *custom_tool_parameters(Arena *arena, Error *error) {
    static const char schema[] =
        "{\"type\":\"object\",\"properties\":{\"" CUSTOM_TOOL_PARAMETER "\":{\"type\":\"string\","
        "\"description\":\"The whole free-form input\"}},\"required\":[\"" CUSTOM_TOOL_PARAMETER
        "\"]}";
    return json_parse(arena, slice_of(schema), (JsonOptions){0}, error);
}
