#include "text/jinja/unicode.h"

#include <utf8proc.h>

#include "base/checked.h"

#define CAPITAL_I_WITH_DOT 0x130
#define IOTA_SUBSCRIPT 0x345
#define SMALL_IOTA 0x3B9

typedef struct {
    int32_t first;
    int32_t last;
} Interval;

// Properties from the Unicode database that general categories do not give.
static const Interval OTHER_LOWERCASE[] = {
    {0xAA, 0xAA},       {0xBA, 0xBA},       {0x2B0, 0x2B8},     {0x2C0, 0x2C1},
    {0x2E0, 0x2E4},     {0x345, 0x345},     {0x37A, 0x37A},     {0x1D2C, 0x1D6A},
    {0x1D78, 0x1D78},   {0x1D9B, 0x1DBF},   {0x2071, 0x2071},   {0x207F, 0x207F},
    {0x2090, 0x209C},   {0x2170, 0x217F},   {0x24D0, 0x24E9},   {0x2C7C, 0x2C7D},
    {0xA69C, 0xA69D},   {0xA770, 0xA770},   {0xA7F8, 0xA7F9},   {0xAB5C, 0xAB5F},
    {0x10780, 0x10780}, {0x10783, 0x10785}, {0x10787, 0x107B0}, {0x107B2, 0x107BA},
};
static const Interval OTHER_UPPERCASE[] = {
    {0x2160, 0x216F}, {0x24B6, 0x24CF}, {0x1F130, 0x1F149}, {0x1F150, 0x1F169}, {0x1F170, 0x1F189},
};
static const Interval OTHER_DIGITS[] = {
    {0xB2, 0xB3},       {0xB9, 0xB9},       {0x1369, 0x1371},   {0x19DA, 0x19DA},
    {0x2070, 0x2070},   {0x2074, 0x2079},   {0x2080, 0x2089},   {0x2460, 0x2468},
    {0x2474, 0x247C},   {0x2488, 0x2490},   {0x24EA, 0x24EA},   {0x24F5, 0x24FD},
    {0x24FF, 0x24FF},   {0x2776, 0x277E},   {0x2780, 0x2788},   {0x278A, 0x2792},
    {0x10A40, 0x10A43}, {0x10E60, 0x10E68}, {0x11052, 0x1105A}, {0x1F100, 0x1F10A},
};
static const Interval WORD_PUNCTUATION[] = {
    {0x27, 0x27},     {0x2E, 0x2E},     {0x3A, 0x3A},     {0xB7, 0xB7},
    {0x387, 0x387},   {0x55F, 0x55F},   {0x5F4, 0x5F4},   {0x2018, 0x2019},
    {0x2024, 0x2024}, {0x2027, 0x2027}, {0xFE13, 0xFE13}, {0xFE52, 0xFE52},
    {0xFE55, 0xFE55}, {0xFF07, 0xFF07}, {0xFF0E, 0xFF0E}, {0xFF1A, 0xFF1A},
};

static bool is_among(int32_t code, const Interval *intervals, size_t count) {
    for (size_t i = 0; i < count && code >= intervals[i].first; i++) {
        if (code <= intervals[i].last) {
            return true;
        }
    }
    return false;
}

#define IS_AMONG(code, intervals) is_among(code, intervals, COUNT_OF(intervals))
#define CATEGORY(name) (1U << UTF8PROC_CATEGORY_##name)

static bool is_in(int32_t code, uint32_t categories) {
    return categories >> utf8proc_category(code) & 1;
}

bool unicode_is_space(int32_t code) {
    if (code < 0x80) {
        return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
    }
    return code == 0x85 || is_in(code, CATEGORY(ZS) | CATEGORY(ZL) | CATEGORY(ZP));
}

bool unicode_is_line_break(int32_t code) {
    return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 ||
           code == 0x2028 || code == 0x2029;
}

bool unicode_is_printable(int32_t code) {
    if (code < 0x7F) {
        return code >= ' ';
    }
    return !is_in(code, CATEGORY(CC) | CATEGORY(CF) | CATEGORY(CS) | CATEGORY(CO) | CATEGORY(CN) |
                            CATEGORY(ZS) | CATEGORY(ZL) | CATEGORY(ZP));
}

bool unicode_is_letter(int32_t code) {
    return is_in(code, CATEGORY(LU) | CATEGORY(LL) | CATEGORY(LT) | CATEGORY(LM) | CATEGORY(LO));
}

bool unicode_is_decimal(int32_t code) {
    return is_in(code, CATEGORY(ND));
}

bool unicode_is_digit(int32_t code) {
    return unicode_is_decimal(code) || IS_AMONG(code, OTHER_DIGITS);
}

bool unicode_is_numeric(int32_t code) {
    return is_in(code, CATEGORY(ND) | CATEGORY(NL) | CATEGORY(NO));
}

bool unicode_is_alphanumeric(int32_t code) {
    return unicode_is_letter(code) || unicode_is_numeric(code);
}

bool unicode_is_identifier(int32_t code) {
    return unicode_is_letter(code) ||
           is_in(code, CATEGORY(ND) | CATEGORY(NL) | CATEGORY(MN) | CATEGORY(MC) | CATEGORY(PC));
}

bool unicode_is_lower(int32_t code) {
    return is_in(code, CATEGORY(LL)) || IS_AMONG(code, OTHER_LOWERCASE);
}

bool unicode_is_upper(int32_t code) {
    return is_in(code, CATEGORY(LU)) || IS_AMONG(code, OTHER_UPPERCASE);
}

bool unicode_is_cased(int32_t code) {
    return unicode_is_lower(code) || unicode_is_upper(code) || is_in(code, CATEGORY(LT));
}

bool unicode_is_case_ignorable(int32_t code) {
    return is_in(code, CATEGORY(MN) | CATEGORY(ME) | CATEGORY(CF) | CATEGORY(LM) | CATEGORY(SK)) ||
           IS_AMONG(code, WORD_PUNCTUATION);
}

// Unicode lays out decimal digits in unbroken runs from zero to nine.
int unicode_decimal_value(int32_t code) {
    int before = -1;
    while (unicode_is_decimal(code - before - 1)) {
        before++;
    }
    return before % 10;
}

static size_t fold(int32_t code, int32_t folded[LONGEST_CASE_MAPPING]) {
    return (size_t)utf8proc_decompose_char(code, folded, LONGEST_CASE_MAPPING, UTF8PROC_CASEFOLD,
                                           NULL);
}

// utf8proc has only one-to-one mappings. The others, such as ß to SS and ﬁ to Fi, follow from the
// characters that the letter folds to.
static size_t raise_case(int32_t code, Case target, int32_t mapped[LONGEST_CASE_MAPPING]) {
    int32_t simple = target == CASE_UPPER ? utf8proc_toupper(code) : utf8proc_totitle(code);
    size_t count = fold(code, mapped);
    bool has_title_form = is_in(simple, CATEGORY(LT));
    if (count == 1 || unicode_is_upper(code) || (target == CASE_TITLE && has_title_form)) {
        mapped[0] = simple;
        return 1;
    }
    bool in_word = false;
    for (size_t i = 0; i < count; i++) {
        if (target == CASE_UPPER || !in_word) {
            in_word = unicode_is_cased(mapped[i]);
            mapped[i] = utf8proc_toupper(mapped[i]);
        } else if (mapped[i] == SMALL_IOTA) {
            mapped[i] = IOTA_SUBSCRIPT;
        }
    }
    return count;
}

size_t unicode_map_case(int32_t code, Case target, int32_t mapped[LONGEST_CASE_MAPPING]) {
    if (target == CASE_FOLDED || (target == CASE_LOWER && code == CAPITAL_I_WITH_DOT)) {
        return fold(code, mapped);
    }
    if (target == CASE_LOWER) {
        mapped[0] = utf8proc_tolower(code);
        return 1;
    }
    return raise_case(code, target, mapped);
}
