// From JSON text to a tree, by recursive descent. The children of open containers wait on one
// stack, and move to the arena at their exact size when the container closes.
#include "base/checked.h"
#include "base/file.h"
#include "base/json.h"
#include "base/json_keys.h"
#include "base/saved_text.h"
#include "base/utf8.h"

#define FILE_LIMIT (256 * MIB)
#define TEXT_BLOCK (16 * KIB)
#define END_OF_TEXT (-1)

typedef struct {
    const char *start;
    const char *at;
    const char *end;
    JsonOptions options;
    size_t values;
    Arena *arena;
    Buffer stack;
    Buffer unescaped;
    // Short texts are packed into blocks, because the arena would pad each one.
    char *text_block;
    size_t text_room;
    Error *error;
} Parser;

static bool fail(const Parser *parser, const char *what) {
    size_t line = 1;
    size_t column = 1;
    for (const char *at = parser->start; at < parser->at; at++) {
        line += *at == '\n';
        column = *at == '\n' ? 1 : column + ((*at & 0xC0) != 0x80);
    }
    return error_set(parser->error, ERROR_INVALID, "invalid JSON at line %zu, column %zu: %s%s",
                     line, column, what, parser->at == parser->end ? ", but the text ends" : "");
}

static int peek(const Parser *parser) {
    return parser->at < parser->end ? (uint8_t)*parser->at : END_OF_TEXT;
}

static Slice rest(const Parser *parser) {
    return (Slice){parser->at, (size_t)(parser->end - parser->at)};
}

static bool take(Parser *parser, char byte) {
    bool found = peek(parser) == byte;
    parser->at += found;
    return found;
}

static bool take_word(Parser *parser, const char *word) {
    bool found = slice_starts_with(rest(parser), word);
    parser->at += found ? strlen(word) : 0;
    return found;
}

static void skip_space(Parser *parser) {
    const char *at = parser->at;
    while (at < parser->end && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')) {
        at++;
    }
    parser->at = at;
}

static bool take_after_space(Parser *parser, char byte) {
    skip_space(parser);
    return take(parser, byte);
}

static bool keep_text(Parser *parser, Slice text, Slice *kept) {
    if (text.length >= TEXT_BLOCK / 16) {
        char *copy = arena_copy(parser->arena, text.bytes, text.length, parser->error);
        *kept = (Slice){copy, text.length};
        return copy != NULL;
    }
    if (!parser->text_block || text.length >= parser->text_room) {
        parser->text_room = size_min(TEXT_BLOCK, text.length + 1 + rest(parser).length);
        parser->text_block = arena_alloc(parser->arena, parser->text_room, parser->error);
        if (!parser->text_block) {
            return false;
        }
    }
    *kept = (Slice){memcpy(parser->text_block, text.bytes, text.length), text.length};
    parser->text_block += text.length + 1;
    parser->text_room -= text.length + 1;
    return true;
}

// The unit of a "\uXXXX" at the start of `text`, or -1.
static int32_t escaped_unit(Slice text) {
    if (text.length < 6 || !slice_starts_with(text, "\\u")) {
        return -1;
    }
    int32_t unit = 0;
    for (size_t i = 2; i < 6; i++) {
        int byte = (uint8_t)text.bytes[i];
        int letter = byte | 0x20;
        if (byte >= '0' && byte <= '9') {
            unit = unit * 16 + (byte - '0');
        } else if (letter >= 'a' && letter <= 'f') {
            unit = unit * 16 + (letter - 'a' + 10);
        } else {
            return -1;
        }
    }
    return unit;
}

static bool parse_escape(Parser *parser) {
    int32_t unit = escaped_unit(rest(parser));
    if (unit >= 0) {
        parser->at += 6;
        int32_t code = utf16_decode(unit, escaped_unit(rest(parser)));
        parser->at += code > 0xFFFF ? 6 : 0;
        utf8_append(&parser->unescaped, code);
        return true;
    }
    static const char names[] = "\"\\/bfnrt";
    static const char meanings[] = "\"\\/\b\f\n\r\t";
    parser->at++;
    const char *name = peek(parser) > 0 ? strchr(names, peek(parser)) : NULL;
    if (!name) {
        return fail(parser, "expected an escape such as \\n or \\u00e9");
    }
    parser->at++;
    buffer_append_byte(&parser->unescaped, meanings[name - names]);
    return true;
}

// Passes the characters that stand for themselves.
static bool parse_plain_run(Parser *parser, Slice *run) {
    const char *at = parser->at;
    uint8_t seen = 0;
    while (at < parser->end && *at != '"' && *at != '\\' && (uint8_t)*at >= ' ') {
        seen |= (uint8_t)*at++;
    }
    *run = (Slice){parser->at, (size_t)(at - parser->at)};
    parser->at += seen < 0x80 ? run->length : utf8_valid_length(*run);
    return parser->at == at || fail(parser, "the bytes are not UTF-8");
}

// The opening quote has been taken.
static bool parse_string(Parser *parser, Slice *text) {
    Buffer *unescaped = &parser->unescaped;
    buffer_truncate(unescaped, 0);
    Slice run;
    while (parse_plain_run(parser, &run)) {
        if (unescaped->length == 0 && take(parser, '"')) {
            return buffer_check(unescaped, parser->error) && keep_text(parser, run, text);
        }
        buffer_append(unescaped, run.bytes, run.length);
        if (take(parser, '"')) {
            return buffer_check(unescaped, parser->error) &&
                   keep_text(parser, buffer_slice(unescaped), text);
        }
        if (peek(parser) != '\\') {
            return fail(parser, peek(parser) == END_OF_TEXT
                                    ? "expected a closing quote"
                                    : "a control character in a string must be escaped");
        }
        if (!parse_escape(parser)) {
            break;
        }
    }
    return false;
}

static bool is_digit(int byte) {
    return byte >= '0' && byte <= '9';
}

static bool parse_digits(Parser *parser) {
    const char *first = parser->at;
    while (is_digit(peek(parser))) {
        parser->at++;
    }
    return parser->at > first || fail(parser, "expected a digit");
}

static bool parse_finite_number(Parser *parser) {
    if (!take(parser, '-') && !is_digit(peek(parser))) {
        return fail(parser, "expected a value");
    }
    if (!take(parser, '0') && !parse_digits(parser)) {
        return false;
    }
    if (take(parser, '.') && !parse_digits(parser)) {
        return false;
    }
    if (take(parser, 'e') || take(parser, 'E')) {
        parser->at += peek(parser) == '+' || peek(parser) == '-';
        return parse_digits(parser);
    }
    return true;
}

static bool parse_number(Parser *parser, Slice *text) {
    const char *first = parser->at;
    bool non_finite = parser->options.allow_non_finite &&
                      (take_word(parser, "NaN") || take_word(parser, "Infinity") ||
                       take_word(parser, "-Infinity"));
    return (non_finite || parse_finite_number(parser)) &&
           keep_text(parser, (Slice){first, (size_t)(parser->at - first)}, text);
}

static bool parse_value(Parser *parser, size_t depth, Json *value);

static bool push_item(Parser *parser, size_t depth) {
    Json item;
    if (!parse_value(parser, depth, &item)) {
        return false;
    }
    buffer_append(&parser->stack, &item, sizeof item);
    return buffer_check(&parser->stack, parser->error);
}

static bool push_member(Parser *parser, size_t depth) {
    JsonMember member;
    if (!take_after_space(parser, '"')) {
        return fail(parser, "expected a key in double quotes");
    }
    if (!parse_string(parser, &member.key)) {
        return false;
    }
    if (!take_after_space(parser, ':')) {
        return fail(parser, "expected ':'");
    }
    if (!parse_value(parser, depth, &member.value)) {
        return false;
    }
    buffer_append(&parser->stack, &member, sizeof member);
    return buffer_check(&parser->stack, parser->error);
}

// Moves the children above `base` from the stack into the arena.
static bool close_container(Parser *parser, size_t base, Json *container) {
    void *children = parser->stack.bytes + base;
    size_t child_size = container->type == JSON_OBJECT ? sizeof(JsonMember) : sizeof(Json);
    container->count = (parser->stack.length - base) / child_size;
    if (container->type == JSON_OBJECT &&
        !json_merge_repeated_keys(parser->arena->budget, children, &container->count,
                                  parser->error)) {
        return false;
    }
    void *kept = arena_alloc(parser->arena, container->count * child_size, parser->error);
    if (!kept) {
        return false;
    }
    container->items = memcpy(kept, children, container->count * child_size);
    buffer_truncate(&parser->stack, base);
    return true;
}

// The opening bracket has been taken.
static bool parse_container(Parser *parser, size_t depth, Json *container) {
    if (depth > JSON_MAX_DEPTH) {
        return error_set(parser->error, ERROR_INVALID, "the JSON is nested more than %d deep",
                         JSON_MAX_DEPTH);
    }
    bool is_object = container->type == JSON_OBJECT;
    char closer = is_object ? '}' : ']';
    if (take_after_space(parser, closer)) {
        return true;
    }
    size_t base = parser->stack.length;
    do {
        if (!(is_object ? push_member(parser, depth) : push_item(parser, depth))) {
            return false;
        }
    } while (take_after_space(parser, ','));
    if (!take(parser, closer)) {
        return fail(parser, is_object ? "expected ',' or '}'" : "expected ',' or ']'");
    }
    return close_container(parser, base, container);
}

static bool parse_value(Parser *parser, size_t depth, Json *value) {
    if (++parser->values > parser->options.max_values && parser->options.max_values > 0) {
        return error_set(parser->error, ERROR_INVALID, "the JSON holds more than %zu values",
                         parser->options.max_values);
    }
    skip_space(parser);
    int first = peek(parser);
    if (take(parser, '"')) {
        *value = (Json){.type = JSON_STRING};
        return parse_string(parser, &value->text);
    }
    if (take(parser, '{') || take(parser, '[')) {
        *value = (Json){.type = first == '{' ? JSON_OBJECT : JSON_ARRAY, .count = 0};
        return parse_container(parser, depth + 1, value);
    }
    if (take_word(parser, "true") || take_word(parser, "false")) {
        *value = (Json){.type = JSON_BOOL, .boolean = first == 't'};
        return true;
    }
    if (take_word(parser, "null")) {
        *value = (Json){.type = JSON_NULL};
        return true;
    }
    *value = (Json){.type = JSON_NUMBER};
    return parse_number(parser, &value->text);
}

const Json *json_parse(Arena *arena, Slice text, JsonOptions options, Error *error) {
    const char *bytes = text.bytes ? text.bytes : "";
    Parser parser = {
        .at = bytes,
        .end = bytes + text.length,
        .options = options,
        .arena = arena,
        .stack = {.budget = arena->budget},
        .unescaped = {.budget = arena->budget},
        .error = error,
    };
    take_word(&parser, UTF8_BYTE_ORDER_MARK);
    parser.start = parser.at;

    if (saved_text_is_wide(text)) {
        error_format(error, ERROR_INVALID, "invalid JSON: it must be UTF-8, not UTF-16 or UTF-32");
        return NULL;
    }
    Json *root = arena_alloc(arena, sizeof *root, error);
    bool ok = root && parse_value(&parser, 0, root);
    if (ok) {
        skip_space(&parser);
        ok = parser.at == parser.end || fail(&parser, "more text follows the value");
    }
    buffer_free(&parser.stack);
    buffer_free(&parser.unescaped);
    return ok ? root : NULL;
}

const Json *json_read_file(Arena *arena, const char *path, Error *error) {
    Buffer text = {.budget = arena->budget};
    const Json *root = NULL;
    if (file_read_text(path, FILE_LIMIT, &text, error)) {
        root =
            json_parse(arena, buffer_slice(&text), (JsonOptions){.allow_non_finite = true}, error);
        if (!root) {
            error_format_prefix(error, "%s", path);
        }
    }
    buffer_free(&text);
    return root;
}
