// One formatted field: digits, sign, grouping and padding.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/json_writer.h"
#include "text/jinja/format.h"
#include "text/jinja/number.h"
#include "text/jinja/string_tools.h"

#define MOST_DECIMALS 1000

int64_t format_read_count(Vm *vm, Value format, size_t *at, int64_t fallback) {
    size_t start = *at;
    int64_t count = 0;
    for (; digit_value(string_byte(format, *at)) < 10; ++*at) {
        count = count * 10 + digit_value(string_byte(format, *at));
        if (count > INT32_MAX) {
            vm_fail(vm, "a number in a format is too large");
        }
    }
    return *at > start ? count : fallback;
}

static Value pad(Vm *vm, Value prefix, Value body, char align, const FieldStyle *style) {
    Value fill = value_or(style->fill, string_new(vm, slice_of(" "), style->origin));
    int64_t missing = style->width - prefix.length - (int64_t)string_count(vm, body);
    int64_t left = align == '<' ? 0 : align == '^' ? missing / 2 : missing;
    Value field = align == '=' ? prefix : EMPTY_STRING;
    string_append_copies(vm, &field, fill, left);
    string_append(vm, &field, align == '=' ? EMPTY_STRING : prefix);
    string_append(vm, &field, body);
    string_append_copies(vm, &field, fill, missing - left);
    return field;
}

Value format_text(Vm *vm, Value string, const FieldStyle *style) {
    if (style->precision >= 0) {
        string = string_characters(vm, string, 0, (size_t)style->precision);
    }
    return pad(vm, EMPTY_STRING, string, (char)(style->align ? style->align : '<'), style);
}

static bool has_type(const FieldStyle *style, const char *types) {
    return style->type && strchr(types, style->type);
}

static void write_integer(Vm *vm, Buffer *text, Value number, const FieldStyle *style) {
    uint64_t size = number.integer < 0 ? -(uint64_t)number.integer : (uint64_t)number.integer;
    if (number.type == TYPE_BIG_INT) {
        if (has_type(style, "boxX")) {
            vm_fail(vm, "integers past 64 bits are supported only in base 10");
        }
        Slice digits = string_slice(string_from(number, string_byte(number, 0) == '-'));
        buffer_append(text, digits.bytes, digits.length);
    } else if (style->type == 'b') {
        for (int bit = 63 - __builtin_clzll(size | 1); bit >= 0; bit--) {
            buffer_append_byte(text, size >> bit & 1 ? '1' : '0');
        }
    } else {
        const char *format = style->type == 'o'   ? "%.*" PRIo64
                             : style->type == 'x' ? "%.*" PRIx64
                             : style->type == 'X' ? "%.*" PRIX64
                                                  : "%.*" PRIu64;
        buffer_printf(text, format, style->precision > 1 ? (int)style->precision : 1, size);
    }
}

// With a precision and no type, it is like "g", but a whole number keeps its ".0".
static void write_general(Buffer *text, double size, int precision, bool is_alternate) {
    precision = precision > 0 ? precision : 1;
    buffer_printf(text, "%.*e", precision - 1, size);
    const char *exponent = strchr(buffer_slice(text).bytes, 'e');
    if (exponent && strtol(exponent + 1, NULL, 10) == precision - 1) {
        const char *end = exponent;
        while (!is_alternate && precision > 1 && (end[-1] == '0' || end[-1] == '.') &&
               *end != '.') {
            end--;
        }
        buffer_truncate(text, (size_t)(end - text->bytes));
        buffer_printf(text, "e+%02d", precision - 1);
        return;
    }
    buffer_truncate(text, 0);
    buffer_printf(text, is_alternate ? "%#.*g" : "%.*g", precision, size);
    buffer_append_text(text, strpbrk(buffer_slice(text).bytes, ".en") ? "" : ".0");
}

static void write_float(Buffer *text, double size, const FieldStyle *style) {
    int precision = style->precision < 0 ? 6 : (int)style->precision;
    if (style->type) {
        char type = (char)(style->type == '%' ? 'f' : style->type == 'n' ? 'g' : style->type);
        char alternate[] = {'%', '#', '.', '*', type, '\0'};
        char plain[] = {'%', '.', '*', type, '\0'};
        buffer_printf(text, style->is_alternate ? alternate : plain, precision,
                      style->type == '%' ? size * 100 : size);
        buffer_append_text(text, style->type == '%' ? "%" : "");
    } else if (style->precision < 0) {
        json_append_python_float(text, size);
    } else {
        write_general(text, size, precision, style->is_alternate);
    }
}

// Zeros that fill the width are grouped too.
static Value group_digits(Vm *vm, Value body, size_t sign_width, const FieldStyle *style,
                          JinjaOrigin origin) {
    bool is_decimal = !has_type(style, "boxX");
    size_t group = is_decimal ? 3 : 4;
    size_t digits = 0;
    while (digit_value(string_byte(body, digits)) < (is_decimal ? 10 : 16)) {
        digits++;
    }
    size_t total = digits;
    while (digits > 0 && style->align == '=' && string_is(style->fill, "0") &&
           (int64_t)(sign_width + total + (total - 1) / group + body.length - digits) <
               style->width) {
        total++;
        vm_spend(vm, 1);
    }
    Value grouped = EMPTY_STRING;
    for (size_t left = total; left > 0; left--) {
        string_append_code(vm, &grouped, left > digits ? '0' : string_byte(body, digits - left),
                           origin);
        if (left % group == 1 && left > 1) {
            string_append_code(vm, &grouped, style->grouping, origin);
        }
    }
    string_append(vm, &grouped, string_from(body, digits));
    return grouped;
}

Value format_number(Vm *vm, Value number, const FieldStyle *style) {
    JinjaOrigin origin = origin_of_both(number.origin, style->origin);
    char align = (char)(style->align ? style->align : '>');
    if (style->type == 'c') {
        int64_t code = expect_integer(vm, number);
        if (code < 0 || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
            vm_fail(vm, "%" PRId64 " is not a Unicode character", code);
        }
        Value character = EMPTY_STRING;
        string_append_code(vm, &character, (int32_t)code, origin);
        return pad(vm, EMPTY_STRING, character, align, style);
    }
    if (style->precision > MOST_DECIMALS) {
        vm_fail(vm, "a number can have at most %d decimals", MOST_DECIMALS);
    }
    double real = number_to_double(vm, number);
    if (number.type == TYPE_FLOAT || has_type(style, "eEfFgG%")) {
        write_float(vm_scratch(vm), fabs(real), style);
    } else {
        write_integer(vm, vm_scratch(vm), number, style);
    }
    vm_spend(vm, 100);
    Value body = string_new(vm, vm_scratch_text(vm), origin);
    Value prefix = EMPTY_STRING;
    bool is_negative = signbit(real) && !isnan(real);
    if (is_negative || style->sign == '+' || style->sign == ' ') {
        string_append_code(vm, &prefix, is_negative ? '-' : style->sign, origin);
    }
    if (style->is_alternate && has_type(style, "boxX")) {
        string_append_bytes(vm, &prefix, (Slice){(char[]){'0', style->type}, 2}, origin);
    }
    if (style->grouping) {
        body = group_digits(vm, body, prefix.length, style, origin);
    }
    return pad(vm, prefix, body, align, style);
}
