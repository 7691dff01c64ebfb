#include "text/jinja/lexer.h"

#include "base/utf8.h"
#include "text/jinja/string_tools.h"
#include "text/jinja/unicode.h"

// Every kind of line end becomes "\n", and one at the very end is dropped.
Lexer lexer_start(Vm *vm, Slice source) {
    if (slice_starts_with(source, "\xEF\xBB\xBF")) {
        source = (Slice){source.bytes + 3, source.length - 3};
    }
    size_t valid = utf8_valid_length(source);
    Value text = string_new(vm, (Slice){source.bytes, valid}, JINJA_FROM_TEMPLATE);
    Value newline = string_literal(vm, "\n");
    text = string_replace(vm, text, string_literal(vm, "\r\n"), newline, -1);
    text = string_replace(vm, text, string_literal(vm, "\r"), newline, -1);
    if (valid < source.length) {
        vm->line = string_split(vm, text, newline, -1, SIDE_LEFT).length;
        vm_fail(vm, "the template is not valid UTF-8");
    }
    text.length -= slice_ends_with(string_slice(text), "\n");
    return (Lexer){.vm = vm, .source = text, .line = 1};
}

static char peek(const Lexer *lexer, size_t at) {
    return string_byte(lexer->source, at);
}

static bool has_at(const Lexer *lexer, size_t at, const char *text) {
    return slice_starts_with(string_slice(string_from(lexer->source, at)), text);
}

static void move_to(Lexer *lexer, size_t at) {
    for (; lexer->at < at; lexer->at++) {
        lexer->line += peek(lexer, lexer->at) == '\n';
    }
    lexer->vm->line = lexer->line;
}

static size_t after_space(const Lexer *lexer, size_t at) {
    Value rest = string_from(lexer->source, at);
    return lexer->source.length - string_strip(lexer->vm, rest, ABSENT, SIDE_LEFT).length;
}

// If a tag ends at `at` with `closer`, where the text after it begins; otherwise 0.
static size_t after_closer(const Lexer *lexer, size_t at, const char *closer) {
    bool is_block = closer[0] != '}';
    if (has_at(lexer, at, closer)) {
        return at + 2 + (is_block && peek(lexer, at + 2) == '\n');
    }
    if (peek(lexer, at) == '-' && has_at(lexer, at + 1, closer)) {
        return after_space(lexer, at + 3);
    }
    return is_block && peek(lexer, at) == '+' && has_at(lexer, at + 1, closer) ? at + 3 : 0;
}

static size_t after_opener(const Lexer *lexer, size_t at) {
    return at + 2 + (peek(lexer, at + 2) == '-' || peek(lexer, at + 2) == '+');
}

// If the tag at `at` is only `word`, where the text after it begins; otherwise 0.
static size_t after_bare_tag(const Lexer *lexer, size_t at, const char *word) {
    if (!has_at(lexer, at, "{%")) {
        return 0;
    }
    at = after_space(lexer, after_opener(lexer, at));
    if (!has_at(lexer, at, word)) {
        return 0;
    }
    at = after_space(lexer, at + strlen(word));
    // The line end after {% raw %} is kept.
    return strcmp(word, "raw") == 0 && has_at(lexer, at, "%}") ? at + 2
                                                               : after_closer(lexer, at, "%}");
}

static size_t find_opener(const Lexer *lexer, size_t at) {
    while ((at = string_find(lexer->vm, lexer->source, slice_of("{"), at)) != NOT_FOUND) {
        char kind = peek(lexer, ++at);
        if (kind == '{' || kind == '%' || kind == '#') {
            return at - 1;
        }
    }
    return lexer->source.length;
}

// The text up to the tag at `end`, less the white space that the tag removes.
static Lexeme take_text(Lexer *lexer, size_t end) {
    Value text = string_part(lexer->source, lexer->at, end);
    size_t kept = string_strip(lexer->vm, text, ABSENT, SIDE_RIGHT).length;
    char sign = peek(lexer, end + 2);
    if (sign == '-') {
        text.length = (uint32_t)kept;
    } else if (end < lexer->source.length && sign != '+' && peek(lexer, end + 1) != '{') {
        size_t line_start = end;
        while (line_start > lexer->at + kept && peek(lexer, line_start - 1) != '\n') {
            line_start--;
        }
        if (line_start == 0 || peek(lexer, line_start - 1) == '\n') {
            text.length = (uint32_t)(line_start - lexer->at);
        }
    }
    Lexeme lexeme = {LEXEME_TEXT, lexer->line, text};
    move_to(lexer, end);
    return lexeme;
}

static Lexeme take_raw(Lexer *lexer, size_t start) {
    for (size_t at = start; (at = find_opener(lexer, at)) < lexer->source.length; at++) {
        size_t after = after_bare_tag(lexer, at, "endraw");
        if (after) {
            move_to(lexer, start);
            Lexeme text = take_text(lexer, at);
            move_to(lexer, after);
            return text;
        }
    }
    vm_fail(lexer->vm, "'raw' has no 'endraw'");
}

static void skip_comment(Lexer *lexer) {
    for (size_t at = after_opener(lexer, lexer->at); at < lexer->source.length; at++) {
        size_t after = after_closer(lexer, at, "#}");
        if (after) {
            move_to(lexer, after);
            return;
        }
    }
    vm_fail(lexer->vm, "a comment is never closed");
}

static Lexeme take(Lexer *lexer, LexemeKind kind, size_t end) {
    Lexeme lexeme = {kind, lexer->line, string_part(lexer->source, lexer->at, end)};
    move_to(lexer, end);
    return lexeme;
}

static Lexeme next_outside_tags(Lexer *lexer) {
    while (has_at(lexer, lexer->at, "{#")) {
        skip_comment(lexer);
    }
    size_t opener = find_opener(lexer, lexer->at);
    if (opener > lexer->at) {
        return take_text(lexer, opener);
    }
    if (opener == lexer->source.length) {
        return take(lexer, LEXEME_END, opener);
    }
    size_t raw = after_bare_tag(lexer, opener, "raw");
    if (raw) {
        return take_raw(lexer, raw);
    }
    bool is_output = peek(lexer, opener + 1) == '{';
    lexer->closer = is_output ? LEXEME_OUTPUT_END : LEXEME_TAG_END;
    return take(lexer, is_output ? LEXEME_OUTPUT_BEGIN : LEXEME_TAG_BEGIN,
                after_opener(lexer, opener));
}

static Lexeme take_symbol(Lexer *lexer) {
    static const char *const pairs[] = {"//", "**", "==", "!=", "<=", ">="};
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        if (has_at(lexer, lexer->at, pairs[i])) {
            return take(lexer, LEXEME_SYMBOL, lexer->at + 2);
        }
    }
    char symbol = peek(lexer, lexer->at);
    if (symbol == '\0' || !strchr("+-*/%~<>=.:|,()[]{}", symbol)) {
        vm_fail(lexer->vm, "unexpected character '%.*s'",
                (int)string_character_at(lexer->source, lexer->at).size,
                string_slice(lexer->source).bytes + lexer->at);
    }
    lexer->open_brackets += strchr("([{", symbol) != NULL;
    lexer->open_brackets -= strchr(")]}", symbol) && lexer->open_brackets > 0;
    return take(lexer, LEXEME_SYMBOL, lexer->at + 1);
}

static Lexeme take_literal(Lexer *lexer, LexemeKind kind) {
    Value rest = string_from(lexer->source, lexer->at);
    size_t size;
    Value value =
        kind == LEXEME_STRING
            ? literal_read_string(lexer->vm, rest, &size)
            : literal_read_number(lexer->vm, rest, peek(lexer, lexer->at - 1) == '.', &size);
    Lexeme lexeme = take(lexer, kind, lexer->at + size);
    lexeme.value = value;
    return lexeme;
}

Lexeme lexer_next(Lexer *lexer) {
    lexer->vm->line = lexer->line;
    LexemeKind closer = lexer->closer;
    if (closer == LEXEME_END) {
        return next_outside_tags(lexer);
    }
    move_to(lexer, after_space(lexer, lexer->at));
    if (lexer->at == lexer->source.length) {
        return take(lexer, LEXEME_END, lexer->at);
    }
    size_t end = after_closer(lexer, lexer->at, closer == LEXEME_TAG_END ? "%}" : "}}");
    if (end && lexer->open_brackets == 0) {
        lexer->closer = LEXEME_END;
        return take(lexer, closer, end);
    }
    char first = peek(lexer, lexer->at);
    if (first == '"' || first == '\'') {
        return take_literal(lexer, LEXEME_STRING);
    }
    if (first >= '0' && first <= '9') {
        return take_literal(lexer, LEXEME_NUMBER);
    }
    end = lexer->at;
    for (Character next;
         unicode_is_identifier((next = string_character_at(lexer->source, end)).code);) {
        end += next.size;
    }
    return end > lexer->at ? take(lexer, LEXEME_NAME, end) : take_symbol(lexer);
}
