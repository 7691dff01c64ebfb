// Python's classes of characters and its full case mappings.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    CASE_LOWER,
    CASE_UPPER,
    CASE_TITLE,
    CASE_FOLDED,
} Case;

#define LONGEST_CASE_MAPPING 3

bool unicode_is_space(int32_t code);
bool unicode_is_line_break(int32_t code);
bool unicode_is_printable(int32_t code);
bool unicode_is_letter(int32_t code);
bool unicode_is_decimal(int32_t code);
bool unicode_is_digit(int32_t code);
bool unicode_is_numeric(int32_t code);
bool unicode_is_alphanumeric(int32_t code);
// What may follow the first character of a name.
bool unicode_is_identifier(int32_t code);
bool unicode_is_lower(int32_t code);
bool unicode_is_upper(int32_t code);
bool unicode_is_cased(int32_t code);
bool unicode_is_case_ignorable(int32_t code);
// -1 for what is not a decimal digit.
int unicode_decimal_value(int32_t code);

// Returns how many characters `code` becomes.
size_t unicode_map_case(int32_t code, Case target, int32_t mapped[LONGEST_CASE_MAPPING]);
