#include "text/grammar/characters.h"

#include <stdlib.h>

#include "base/checked.h"
#include "base/utf8.h"

static int compare_ranges(const void *left, const void *right) {
    return ((const CharacterRange *)left)->first - ((const CharacterRange *)right)->first;
}

CharacterSet characters_from_ranges(GrammarBuilder *builder, Buffer *ranges) {
    size_t count = ranges->length / sizeof(CharacterRange);
    CharacterRange *list = builder_keep(builder, ranges);
    if (!list) {
        return (CharacterSet){0};
    }
    qsort(list, count, sizeof *list, compare_ranges);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (kept == 0 || list[i].first > list[kept - 1].last + 1) {
            list[kept++] = list[i];
        } else if (list[i].last > list[kept - 1].last) {
            list[kept - 1].last = list[i].last;
        }
    }
    return (CharacterSet){list, kept};
}

CharacterSet characters_one(GrammarBuilder *builder, int32_t code) {
    CharacterRange *range = builder_alloc(builder, sizeof *range);
    if (range) {
        *range = (CharacterRange){code, code};
    }
    return (CharacterSet){range, range != NULL};
}

CharacterSet characters_invert(GrammarBuilder *builder, CharacterSet set) {
    Buffer gaps = {.budget = builder->budget};
    int32_t first = 0;
    for (size_t i = 0; i < set.count; i++) {
        if (set.ranges[i].first > first) {
            ranges_push(&gaps, first, set.ranges[i].first - 1);
        }
        first = set.ranges[i].last + 1;
    }
    if (first <= LAST_CHARACTER) {
        ranges_push(&gaps, first, LAST_CHARACTER);
    }
    return characters_from_ranges(builder, &gaps);
}

bool characters_have(CharacterSet set, int32_t code) {
    size_t low = 0;
    for (size_t high = set.count; low < high;) {
        size_t middle = (low + high) / 2;
        if (set.ranges[middle].last < code) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low < set.count && set.ranges[low].first <= code;
}

// Where to cut a range of characters of one size, so that each byte runs freely between those of
// its ends. -1 if they already do.
static int32_t find_cut(int32_t first, int32_t last) {
    for (int32_t low = 0x3F; low <= 0x3FFFF && (first & ~low) != (last & ~low);
         low = low << 6 | 0x3F) {
        if (first & low) {
            return first | low;
        }
        if (~last & low) {
            return (last & ~low) - 1;
        }
    }
    return -1;
}

static void spell_range(GrammarBuilder *builder, int32_t first, int32_t last, Buffer *ways) {
    int32_t cut = find_cut(first, last);
    if (cut >= 0) {
        spell_range(builder, first, cut, ways);
        spell_range(builder, cut + 1, last, ways);
        return;
    }
    char from[4];
    char to[4];
    Rule bytes[4];
    size_t size = utf8_encode(first, from);
    utf8_encode(last, to);
    for (size_t i = 0; i < size; i++) {
        ByteSet set = {0};
        byte_set_add(&set, (uint8_t)from[i], (uint8_t)to[i]);
        bytes[i] = builder_byte_set(builder, &set);
    }
    words_push(ways, grammar_sequence(builder, bytes, size));
}

static void spell_above_ascii(GrammarBuilder *builder, CharacterSet set, Buffer *ways) {
    static const CharacterRange SIZES[] = {
        {0x80, 0x7FF}, {0x800, 0xD7FF}, {0xE000, 0xFFFF}, {0x10000, LAST_CHARACTER}};
    for (const CharacterRange *range = set.ranges; range < set.ranges + set.count; range++) {
        for (size_t i = 0; i < COUNT_OF(SIZES); i++) {
            int32_t first = range->first > SIZES[i].first ? range->first : SIZES[i].first;
            int32_t last = range->last < SIZES[i].last ? range->last : SIZES[i].last;
            if (first <= last) {
                spell_range(builder, first, last, ways);
            }
        }
    }
}

#define HEX "0123456789abcdefABCDEF"

// One of each string's bytes in turn.
static Rule spell_digits(GrammarBuilder *builder, const char *const digits[4]) {
    Rule rules[4];
    for (size_t i = 0; i < 4; i++) {
        rules[i] = builder_one_of(builder, digits[i]);
    }
    return grammar_sequence(builder, rules, 4);
}

// What follows \u for any character above ASCII. Surrogates come only in pairs.
static Rule spell_any_code(GrammarBuilder *builder) {
    uint32_t place;
    Rule known = builder_recall(builder, "u", 1, &place);
    if (known != RULE_NEVER) {
        return known;
    }
    static const char *const CODES[][4] = {
        {"0", "0", "89abcdefABCDEF", HEX},
        {"0", &HEX[1], HEX, HEX},
        {"123456789abcefABCEF", HEX, HEX, HEX},
        {"dD", "01234567", HEX, HEX},
        {"dD", "89abAB", HEX, HEX},
        {"dD", "cdefCDEF", HEX, HEX},
    };
    Rule ways[COUNT_OF(CODES)];
    for (size_t i = 0; i < COUNT_OF(CODES); i++) {
        ways[i] = spell_digits(builder, CODES[i]);
    }
    ways[4] = GRAMMAR_SEQUENCE(builder, ways[4], builder_literal(builder, "\\u"), ways[5]);
    return builder_remember(builder, place, grammar_choice(builder, ways, 5));
}

// What follows \u for the set's control characters from `first`, which is 0 or 16.
static Rule spell_controls(GrammarBuilder *builder, CharacterSet set, int32_t first) {
    char digits[sizeof HEX] = "";
    for (size_t i = 0, count = 0; HEX[i]; i++) {
        if (characters_have(set, first + (int32_t)(i < 16 ? i : i - 6))) {
            digits[count++] = HEX[i];
        }
    }
    return *digits ? spell_digits(builder, (const char *[]){"0", "0", first ? "1" : "0", digits})
                   : RULE_NEVER;
}

static Rule spell_escapes(GrammarBuilder *builder, CharacterSet set) {
    static const char MEANINGS[] = "\"\\/\b\f\n\r\t";
    char letters[sizeof MEANINGS] = "";
    for (size_t i = 0, count = 0; MEANINGS[i]; i++) {
        if (characters_have(set, MEANINGS[i])) {
            letters[count++] = "\"\\/bfnrt"[i];
        }
    }
    CharacterRange top = set.ranges[set.count - 1];
    bool has_all = top.first <= 0x80 && top.last == LAST_CHARACTER;
    Rule code =
        GRAMMAR_CHOICE(builder, spell_controls(builder, set, 0), spell_controls(builder, set, 16),
                       has_all ? spell_any_code(builder) : RULE_NEVER);
    Rule escape = GRAMMAR_CHOICE(builder, *letters ? builder_one_of(builder, letters) : RULE_NEVER,
                                 GRAMMAR_SEQUENCE(builder, builder_literal(builder, "u"), code));
    return GRAMMAR_SEQUENCE(builder, builder_literal(builder, "\\"), escape);
}

static Rule spell(GrammarBuilder *builder, CharacterSet set, Spelling spelling) {
    Buffer ways = {.budget = builder->budget};
    ByteSet ascii = {0};
    bool has_ascii = false;
    for (unsigned code = 0; code < 0x80; code++) {
        bool is_escaped = spelling == SPELLING_JSON && (code < ' ' || code == '"' || code == '\\');
        if (!is_escaped && characters_have(set, (int32_t)code)) {
            byte_set_add(&ascii, code, code);
            has_ascii = true;
        }
    }
    if (has_ascii) {
        words_push(&ways, builder_byte_set(builder, &ascii));
    }
    spell_above_ascii(builder, set, &ways);
    if (spelling == SPELLING_JSON) {
        words_push(&ways, spell_escapes(builder, set));
    }
    return builder_join(builder, NODE_CHOICE, &ways);
}

Rule characters_spell(GrammarBuilder *builder, CharacterSet set, Spelling spelling) {
    Buffer key = {.budget = builder->budget};
    buffer_append_byte(&key, (char)spelling);
    ranges_push_set(&key, set);
    uint32_t place = 0;
    Rule rule = builder_check(builder, &key)
                    ? builder_recall(builder, key.bytes, key.length, &place)
                    : RULE_NEVER;
    buffer_free(&key);
    if (rule != RULE_NEVER || set.count == 0 || !builder_spend(builder, 256)) {
        return rule;
    }
    return builder_remember(builder, place, spell(builder, set, spelling));
}
