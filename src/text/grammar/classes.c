#include "text/grammar/classes.h"

#include <utf8proc.h>

#include "base/checked.h"

// Planes above this hold only marks of format, and private use.
#define LAST_ASSIGNED 0x323AF

static const CharacterRange DIGITS[] = {{'0', '9'}};
static const CharacterRange WORD[] = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
static const CharacterRange SPACES[] = {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},
                                        {0x1680, 0x1680}, {0x2000, 0x200A}, {0x2028, 0x2029},
                                        {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}};
static const CharacterRange DISPUTED_SPACES[] = {{0x1C, 0x1F}, {0x85, 0x85}, {0xFEFF, 0xFEFF}};
static const CharacterRange LINE[] = {{0, 9}, {11, 12}, {14, 0x2027}, {0x202A, LAST_CHARACTER}};
static const CharacterRange DISPUTED_LINE[] = {{'\r', '\r'}, {0x2028, 0x2029}};
static const CharacterRange NOT_ASCII[] = {{0x80, LAST_CHARACTER}};

#define SET_OF(ranges) ((CharacterSet){ranges, COUNT_OF(ranges)})

static CharacterSet widen(GrammarBuilder *builder, CharacterSet narrow, CharacterSet more,
                          bool is_wide) {
    if (!is_wide) {
        return narrow;
    }
    Buffer ranges = {.budget = builder->budget};
    ranges_push_set(&ranges, narrow);
    ranges_push_set(&ranges, more);
    return characters_from_ranges(builder, &ranges);
}

CharacterSet class_named(GrammarBuilder *builder, char name, bool is_wide) {
    switch (name) {
    case '.':
        return widen(builder, SET_OF(LINE), SET_OF(DISPUTED_LINE), is_wide);
    case 'd':
        return is_wide ? class_of_category(builder, slice_of("Nd")) : SET_OF(DIGITS);
    case 's':
        return widen(builder, SET_OF(SPACES), SET_OF(DISPUTED_SPACES), is_wide);
    case 'w':
        return widen(builder, SET_OF(WORD), SET_OF(NOT_ASCII), is_wide);
    default:
        return characters_invert(builder, class_named(builder, (char)(name - 'A' + 'a'), !is_wide));
    }
}

CharacterSet class_of_category(GrammarBuilder *builder, Slice name) {
    bool is_short = name.length == 1 || name.length == 2;
    if (!is_short || name.bytes[0] == 'C' || !builder_spend(builder, LAST_ASSIGNED)) {
        name = (Slice){"??", 2};
    }
    Buffer ranges = {.budget = builder->budget};
    for (int32_t code = 0, first = 0; code <= LAST_ASSIGNED + 1; code++) {
        if (code > LAST_ASSIGNED ||
            memcmp(utf8proc_category_string(code), name.bytes, name.length) != 0) {
            if (first < code) {
                ranges_push(&ranges, first, code - 1);
            }
            first = code + 1;
        }
    }
    CharacterSet set = characters_from_ranges(builder, &ranges);
    if (set.count == 0) {
        builder_refuse(builder, "\\p takes only general categories, such as L and Nd");
    }
    return set;
}
