// String and number literals.
#include "text/jinja/lexer.h"
#include "text/jinja/number.h"
#include "text/jinja/print.h"
#include "text/jinja/text.h"

// Reads up to `most` digits at `*at`, and fails on fewer than `least`.
static int32_t read_code(Vm *vm, Value text, size_t *at, int base, size_t least, size_t most) {
    int64_t code = 0;
    size_t count = 0;
    for (; count < most && digit_value(string_byte(text, *at)) < base; count++) {
        code = code * base + digit_value(string_byte(text, (*at)++));
    }
    if (count < least || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
        vm_fail(vm, "an escape in a string is not a Unicode character");
    }
    return (int32_t)code;
}

// `at` is just past a backslash. Returns where the escape ends.
static size_t append_escape(Vm *vm, Value *out, Value text, size_t at) {
    static const char letters[] = "\\'\"abfnrtv";
    static const char meanings[] = "\\'\"\a\b\f\n\r\t\v";
    Character character = string_character_at(text, at);
    char letter = string_byte(text, at);
    const char *known = letter ? strchr(letters, letter) : NULL;
    size_t width = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    size_t end = at + character.size;
    if (known) {
        string_append_code(vm, out, meanings[known - letters], JINJA_FROM_TEMPLATE);
    } else if (width) {
        string_append_code(vm, out, read_code(vm, text, &end, 16, width, width),
                           JINJA_FROM_TEMPLATE);
    } else if (digit_value(letter) < 8) {
        end = at;
        string_append_code(vm, out, read_code(vm, text, &end, 8, 1, 3), JINJA_FROM_TEMPLATE);
    } else if (letter == 'N') {
        vm_fail(vm, "escapes by name, \\N{...}, are not supported");
    } else if (character.code >= 0x80) {
        // Jinja2 turns the character into an escape first, whose backslash this one then quotes.
        Value quoted = value_convert(vm, string_part(text, at, end), 'a');
        string_append(vm, out, string_part(quoted, 1, quoted.length - 1));
    } else if (letter != '\n') {
        string_append(vm, out, string_part(text, at - 1, end));
    }
    return end;
}

Value literal_read_string(Vm *vm, Value rest, size_t *size) {
    Value string = EMPTY_STRING;
    size_t copied = 1;
    size_t at = 1;
    while (string_byte(rest, at) != string_byte(rest, 0)) {
        if (at + 1 >= rest.length) {
            vm_fail(vm, "a string is never closed");
        }
        if (string_byte(rest, at++) == '\\') {
            string_append(vm, &string, string_part(rest, copied, at - 1));
            copied = at = append_escape(vm, &string, rest, at);
        }
    }
    string_append(vm, &string, string_part(rest, copied, at));
    *size = at + 1;
    return string;
}

static bool has_digit(Value text, size_t at, int base) {
    return digit_value(string_byte(text, at)) < base;
}

static size_t after_digits(Value text, size_t at, int base) {
    while (has_digit(text, at, base) ||
           (string_byte(text, at) == '_' && has_digit(text, at + 1, base))) {
        at++;
    }
    return at;
}

static size_t after_fraction_and_exponent(Value text, size_t at) {
    if (string_byte(text, at) == '.' && has_digit(text, at + 1, 10)) {
        at = after_digits(text, at + 1, 10);
    }
    char sign = string_byte(text, at + 1);
    size_t exponent = at + 1 + (sign == '+' || sign == '-');
    bool has_exponent = (string_byte(text, at) | 0x20) == 'e' && has_digit(text, exponent, 10);
    return has_exponent ? after_digits(text, exponent, 10) : at;
}

Value literal_read_number(Vm *vm, Value rest, bool follows_dot, size_t *size) {
    int prefix = string_byte(rest, 0) == '0' ? string_byte(rest, 1) | 0x20 : 0;
    int base = prefix == 'x' ? 16 : prefix == 'o' ? 8 : prefix == 'b' ? 2 : 10;
    size_t whole = after_digits(rest, base == 10 ? 0 : 2, base);
    // `pairs.0.1` holds no float.
    *size = base == 10 && !follows_dot ? after_fraction_and_exponent(rest, whole) : whole;
    Value text = string_part(rest, 0, *size);
    Value number = *size > whole ? number_parse_float(vm, text) : number_parse_int(vm, text, 0);
    if (!is_present(number)) {
        vm_fail(vm, "'%.*s' is not a number", SLICE_ARGS(string_slice(text)));
    }
    return number;
}
