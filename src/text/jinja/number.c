#include "text/jinja/number.h"

#include <math.h>
#include <stdlib.h>

#include "text/jinja/string_tools.h"
#include "text/jinja/unicode.h"

#define LARGEST_BASE 36
#define MOST_DIGITS 4300 // Python's limit.

int digit_value(char digit) {
    if (digit >= '0' && digit <= '9') {
        return digit - '0';
    }
    int letter = (digit | 0x20) - 'a';
    return letter >= 0 && letter < 26 ? 10 + letter : LARGEST_BASE;
}

// The stripped text with every script's digits in ASCII. It is empty if it cannot be a number.
static char *normalize(Vm *vm, Value string) {
    string = string_strip(vm, string, ABSENT, SIDE_BOTH);
    vm_spend(vm, string.length);
    Buffer *text = vm_scratch(vm);
    for (size_t at = 0; at < string.length;) {
        Character character = string_character_at(string, at);
        int digit = unicode_decimal_value(character.code);
        if (digit < 0 && (character.code <= ' ' || character.code >= 0x7F)) {
            buffer_truncate(text, 0);
            break;
        }
        buffer_append_byte(text, (char)(digit < 0 ? character.code : '0' + digit));
        at += character.size;
    }
    buffer_append_byte(text, '\0');
    vm_scratch_text(vm);
    return text->bytes;
}

// Each must stand between two digits.
static bool remove_underscores(char *text, int64_t base) {
    char *out = text;
    for (const char *at = text; *at; at++) {
        if (*at != '_') {
            *out++ = *at;
        } else if (out == text || digit_value(out[-1]) >= base || digit_value(at[1]) >= base) {
            return false;
        }
    }
    *out = '\0';
    return true;
}

static char *skip_prefix(char *digits, int64_t *base) {
    int letter = digits[0] == '0' ? digits[1] | 0x20 : 0;
    int named = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 0;
    if (named && (*base == 0 || *base == named)) {
        *base = named;
        return digits + 2 + (digits[2] == '_');
    }
    if (*base == 0) {
        *base = digits[0] == '0' ? 1 : 10; // Only zero may begin with a zero.
    }
    return digits;
}

static Value big_int(Vm *vm, const char *digits, bool is_negative, JinjaOrigin origin) {
    Value text = string_new(vm, slice_of(is_negative ? "-" : ""), origin);
    string_append_text(vm, &text, digits + strspn(digits, "0"), origin);
    return with_origin(with_type(text, TYPE_BIG_INT), origin);
}

Value number_parse_int(Vm *vm, Value string, int64_t base) {
    if (base < 0 || base == 1 || base > LARGEST_BASE) {
        return ABSENT;
    }
    char *digits = normalize(vm, string);
    bool is_negative = *digits == '-';
    digits = skip_prefix(digits + (is_negative || *digits == '+'), &base);
    if (!remove_underscores(digits, base) || !*digits || strlen(digits) > MOST_DIGITS) {
        return ABSENT;
    }
    int64_t integer = 0;
    bool overflows = false;
    for (const char *at = digits; *at; at++) {
        int digit = digit_value(*at);
        if (digit >= base) {
            return ABSENT;
        }
        overflows = overflows || __builtin_mul_overflow(integer, base, &integer) ||
                    __builtin_add_overflow(integer, is_negative ? -digit : digit, &integer);
    }
    if (overflows && base != 10) {
        vm_fail(vm, "integers past 64 bits are supported only in base 10");
    }
    JinjaOrigin origin = string_origin(string);
    return overflows ? big_int(vm, digits, is_negative, origin)
                     : with_origin(value_int(integer), origin);
}

Value number_parse_float(Vm *vm, Value string) {
    char *text = normalize(vm, string);
    // strtod also reads hexadecimal and "nan(...)".
    if (!remove_underscores(text, 10) || !*text || strpbrk(text, "xX(")) {
        return ABSENT;
    }
    char *end;
    double real = strtod(text, &end);
    return *end ? ABSENT : with_origin(value_float(real), string_origin(string));
}

double number_to_double(Vm *vm, Value number) {
    if (!is_number(number)) {
        value_reject(vm, number, "expected a number");
    }
    if (number.type == TYPE_BIG_INT) {
        return number_parse_float(vm, number).real;
    }
    return number.type == TYPE_FLOAT ? number.real : (double)number.integer;
}

Value number_truncate(Vm *vm, Value number) {
    if (is_integer(number) || number.type == TYPE_BIG_INT) {
        return number.type == TYPE_BOOL ? with_type(number, TYPE_INT) : number;
    }
    double real = number_to_double(vm, number);
    if (!isfinite(real)) {
        vm_fail(vm, "cannot convert %g to an integer", real);
    }
    if (real >= -0x1p63 && real < 0x1p63) {
        return with_origin(value_int((int64_t)real), number.origin);
    }
    buffer_printf(vm_scratch(vm), "%.0f", fabs(real));
    return big_int(vm, vm_scratch_text(vm).bytes, real < 0, number.origin);
}
