#include "text/grammar/regex.h"

#include "base/utf8.h"
#include "text/grammar/classes.h"
#include "text/grammar/expression.h"

#define DEEPEST_GROUP 64
#define LARGEST_COUNT 1000000000

typedef struct {
    GrammarBuilder *builder;
    Slice rest;
    size_t depth;
    bool is_wide;
} Parser;

static void advance(Parser *parser, size_t size) {
    parser->rest = (Slice){parser->rest.bytes + size, parser->rest.length - size};
}

static bool skip(Parser *parser, const char *text) {
    bool found = slice_starts_with(parser->rest, text);
    advance(parser, found ? strlen(text) : 0);
    return found;
}

static bool next_is_in(const Parser *parser, const char *bytes) {
    return parser->rest.length > 0 && *parser->rest.bytes && strchr(bytes, *parser->rest.bytes);
}

static int32_t read_character(Parser *parser) {
    int32_t code = 0;
    if (parser->rest.length == 0) {
        builder_refuse(parser->builder, "it ends too early");
    } else {
        advance(parser, utf8_decode(parser->rest, &code));
    }
    return code;
}

// The text up to `end`, which is skipped too.
static Slice read_name(Parser *parser, const char *end) {
    Slice name = {parser->rest.bytes, 0};
    while (builder_ok(parser->builder) && !skip(parser, end)) {
        read_character(parser);
        name.length = (size_t)(parser->rest.bytes - name.bytes);
    }
    return name;
}

static int32_t read_hex(Parser *parser, size_t least, size_t most) {
    int32_t value = 0;
    size_t count = 0;
    for (; count < most && next_is_in(parser, "0123456789abcdefABCDEF"); count++) {
        int32_t digit = read_character(parser);
        value = value * 16 + (digit <= '9' ? digit - '0' : (digit | 0x20) - 'a' + 10);
    }
    if (count < least || value > LAST_CHARACTER) {
        builder_refuse(parser->builder, "an escape has bad hexadecimal digits");
    }
    return value;
}

static int32_t read_code(Parser *parser) {
    if (skip(parser, "{")) {
        int32_t code = read_hex(parser, 1, 6);
        read_name(parser, "}");
        return code;
    }
    int32_t unit = read_hex(parser, 4, 4);
    Parser ahead = *parser;
    if (unit >= 0xD800 && unit < 0xDC00 && skip(&ahead, "\\u")) {
        int32_t code = utf16_decode(unit, read_hex(&ahead, 0, 4));
        *parser = code > 0xFFFF ? ahead : *parser;
        return code > 0xFFFF ? code : unit;
    }
    return unit;
}

// What follows a backslash.
static CharacterSet read_escape(Parser *parser, bool is_wide) {
    static const char LETTERS[] = "tnvfr0b";
    GrammarBuilder *builder = parser->builder;
    if (next_is_in(parser, "dswDSW")) {
        return class_named(builder, (char)read_character(parser), is_wide);
    }
    if (skip(parser, "p{")) {
        return class_of_category(builder, read_name(parser, "}"));
    }
    if (skip(parser, "P{")) {
        return characters_invert(builder, class_of_category(builder, read_name(parser, "}")));
    }
    bool is_letter = next_is_in(parser, LETTERS);
    int32_t code = read_character(parser);
    if (is_letter) {
        code = (uint8_t) "\t\n\v\f\r\0\b"[strchr(LETTERS, code) - LETTERS];
    } else if (code == 'x') {
        code = read_hex(parser, 2, 2);
    } else if (code == 'u') {
        code = read_code(parser);
    } else if ((code >= '1' && code <= '9') || ((code | 0x20) >= 'a' && (code | 0x20) <= 'z')) {
        builder_refuse(builder, "\\%c is not supported", (char)code);
    }
    return characters_one(builder, code);
}

static CharacterSet read_characters(Parser *parser, bool is_wide) {
    return skip(parser, "\\") ? read_escape(parser, is_wide)
                              : characters_one(parser->builder, read_character(parser));
}

static bool is_single(CharacterSet set) {
    return set.count == 1 && set.ranges->first == set.ranges->last;
}

// What follows a '['.
static CharacterSet read_class(Parser *parser) {
    GrammarBuilder *builder = parser->builder;
    bool is_negated = skip(parser, "^");
    Buffer ranges = {.budget = builder->budget};
    while (builder_ok(builder) && !skip(parser, "]")) {
        CharacterSet from = read_characters(parser, parser->is_wide != is_negated);
        builder_spend(builder, 8 * from.count);
        ranges_push_set(&ranges, from);
        if (!is_single(from) || slice_starts_with(parser->rest, "-]") || !skip(parser, "-")) {
            continue;
        }
        CharacterSet to = read_characters(parser, parser->is_wide != is_negated);
        if (!is_single(to)) {
            ranges_push(&ranges, '-', '-');
            ranges_push_set(&ranges, to);
        } else if (from.ranges->first <= to.ranges->first) {
            ranges_push(&ranges, from.ranges->first, to.ranges->first);
        } else {
            builder_refuse(builder, "a range of characters is out of order");
        }
    }
    CharacterSet set = characters_from_ranges(builder, &ranges);
    return is_negated ? characters_invert(builder, set) : set;
}

static bool read_count(Parser *parser, uint32_t *count) {
    if (!next_is_in(parser, "0123456789")) {
        return false;
    }
    for (*count = 0; next_is_in(parser, "0123456789");) {
        uint32_t digit = (uint32_t)(read_character(parser) - '0');
        *count = *count < LARGEST_COUNT / 10 ? *count * 10 + digit : LARGEST_COUNT;
    }
    return true;
}

// A brace that opens no count is an ordinary character.
static bool read_quantifier(Parser *parser, uint32_t *least, uint32_t *most) {
    *least = next_is_in(parser, "+");
    *most = next_is_in(parser, "?") ? 1 : GRAMMAR_UNBOUNDED;
    if (skip(parser, "*") || skip(parser, "+") || skip(parser, "?")) {
        return true;
    }
    Parser ahead = *parser;
    if (!skip(&ahead, "{") || !(read_count(&ahead, least) || next_is_in(&ahead, ","))) {
        return false;
    }
    if (skip(&ahead, ",")) {
        read_count(&ahead, most);
    } else {
        *most = *least;
    }
    if (!skip(&ahead, "}")) {
        return false;
    }
    *parser = ahead;
    return *least <= *most || builder_refuse(parser->builder, "a count is out of order");
}

static void read_choice(Parser *parser, Expression *parent);

static void read_group(Parser *parser, Expression *parent) {
    if (++parser->depth > DEEPEST_GROUP) {
        builder_refuse(parser->builder, "groups nest more than %d deep", DEEPEST_GROUP);
        return;
    }
    read_choice(parser, parent);
    parser->depth--;
    if (!skip(parser, ")")) {
        builder_refuse(parser->builder, "a group is not closed");
    }
}

static void read_group_kind(Parser *parser) {
    if (!skip(parser, "?") || skip(parser, ":")) {
        return;
    }
    if ((skip(parser, "<") || skip(parser, "P<")) && !next_is_in(parser, "=!")) {
        read_name(parser, ">");
    } else {
        builder_refuse(
            parser->builder,
            "flags, lookbehind, and lookahead that does not follow a leading ^ are not supported");
    }
}

static void read_atom(Parser *parser, Expression *parent) {
    GrammarBuilder *builder = parser->builder;
    if (skip(parser, "(")) {
        read_group_kind(parser);
        read_group(parser, parent);
    } else if (skip(parser, "^") || skip(parser, "\\A")) {
        expression_add(builder, parent, EXPRESSION_START);
    } else if (skip(parser, "$") || skip(parser, "\\Z") || skip(parser, "\\z")) {
        expression_add(builder, parent, EXPRESSION_END);
    } else if (skip(parser, "[")) {
        expression_add_characters(builder, parent, read_class(parser));
    } else if (skip(parser, ".")) {
        expression_add_characters(builder, parent, class_named(builder, '.', parser->is_wide));
    } else if (skip(parser, "\\b")) {
        builder_refuse(builder, "\\b is not supported");
    } else if (next_is_in(parser, "*+?")) {
        builder_refuse(builder, "a quantifier has nothing to repeat");
    } else {
        expression_add_characters(builder, parent, read_characters(parser, parser->is_wide));
    }
}

// Every atom is a repeat, if only of one.
static void read_choice(Parser *parser, Expression *parent) {
    GrammarBuilder *builder = parser->builder;
    Expression *choice = expression_add(builder, parent, EXPRESSION_CHOICE);
    do {
        Expression *sequence = expression_add(builder, choice, EXPRESSION_SEQUENCE);
        while (parser->rest.length > 0 && !next_is_in(parser, "|)")) {
            Expression *repeat = expression_add(builder, sequence, EXPRESSION_REPEAT);
            if (!repeat) {
                return;
            }
            read_atom(parser, repeat);
            if (read_quantifier(parser, &repeat->least, &repeat->most)) {
                skip(parser, "?"); // Laziness changes where a match ends, not whether there is one.
            } else {
                repeat->least = 1;
                repeat->most = 1;
            }
        }
    } while (skip(parser, "|"));
}

// At the start of the text, a lookahead is one more pattern that must match there, or must not.
static const Dfa *read_lookahead(Parser *parser, bool is_negative) {
    Expression ahead = {.kind = EXPRESSION_SEQUENCE};
    expression_add(parser->builder, &ahead, EXPRESSION_START);
    parser->is_wide ^= is_negative;
    read_group(parser, &ahead);
    parser->is_wide ^= is_negative;
    const Dfa *dfa = expression_search(parser->builder, &ahead);
    return is_negative ? dfa_not(parser->builder, dfa) : dfa;
}

const Dfa *regex_search(GrammarBuilder *builder, Slice pattern, bool is_wide) {
    Parser parser = {.builder = builder, .rest = pattern, .is_wide = is_wide};
    Expression whole = {.kind = EXPRESSION_SEQUENCE};
    const Dfa *dfa = dfa_any();
    bool looks_ahead = slice_starts_with(pattern, "^(?=") || slice_starts_with(pattern, "^(?!");
    if (looks_ahead) {
        read_atom(&parser, &whole);
        while (dfa && (skip(&parser, "(?=") || skip(&parser, "(?!"))) {
            dfa = dfa_both(builder, dfa, read_lookahead(&parser, parser.rest.bytes[-1] == '!'));
        }
    }
    read_choice(&parser, &whole);
    if (parser.rest.length > 0) {
        builder_refuse(builder, "a group is not opened");
    }
    if (builder_ok(builder) && looks_ahead && whole.last_part->last_part->previous) {
        builder_refuse(builder, "alternatives after a lookahead must be in a group");
    }
    return dfa_both(builder, dfa, expression_search(builder, &whole));
}
