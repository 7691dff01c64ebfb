// The methods of strings that make other strings.
#include "text/jinja/builtins.h"
#include "text/jinja/format.h"

// Markup escapes what is put into it.
static Value inserted(Vm *vm, Value host, Value value) {
    return is_markup(host) ? value_escape(vm, value) : expect_string(vm, value);
}

static Value method_strip(Vm *vm, const Call *call) {
    return string_strip(vm, call->self, call->at[0], (Side)call->variant);
}

static Value method_split(Vm *vm, const Call *call) {
    return string_split(vm, call->self, call->at[0], integer_or(vm, call->at[1], -1),
                        (Side)call->variant);
}

static Value method_splitlines(Vm *vm, const Call *call) {
    return string_split_lines(vm, call->self, integer_or(vm, call->at[0], 0) != 0);
}

static Value method_partition(Vm *vm, const Call *call) {
    Value string = call->self;
    Value parts = string_split(vm, string, expect_string(vm, call->at[0]), 1, (Side)call->variant);
    size_t start = call->variant == SIDE_LEFT ? string.length : 0;
    size_t end = start;
    if (parts.length == 2) {
        start = list_at(parts, 0).length;
        end = start + call->at[0].length;
    }
    Value result = tuple_pair(vm, string_part(string, 0, start), string_part(string, start, end));
    list_append(vm, &result, string_from(string, end));
    return result;
}

static Value method_replace(Vm *vm, const Call *call) {
    return string_replace(vm, call->self, expect_string(vm, call->at[0]),
                          inserted(vm, call->self, call->at[1]), integer_or(vm, call->at[2], -1));
}

static Value method_remove_affix(Vm *vm, const Call *call) {
    Value string = call->self;
    Value affix = expect_string(vm, call->at[0]);
    if (affix.length > string.length) {
        return string;
    }
    size_t kept = string.length - affix.length;
    if (call->variant == SIDE_LEFT) {
        bool matches = value_equals(vm, string_part(string, 0, affix.length), affix);
        return matches ? string_from(string, affix.length) : string;
    }
    return value_equals(vm, string_from(string, kept), affix) ? string_part(string, 0, kept)
                                                              : string;
}

static Value method_recase(Vm *vm, const Call *call) {
    return string_recase(vm, call->self, (Recasing)call->variant);
}

Value string_join(Vm *vm, Value separator, Value strings) {
    Value result = with_flavor(EMPTY_STRING, separator.flavor);
    for (size_t i = 0; i < strings.length; i++) {
        string_append(vm, &result, i > 0 ? separator : EMPTY_STRING);
        string_append(vm, &result, inserted(vm, separator, list_at(strings, i)));
    }
    vm_spend(vm, strings.length);
    return result;
}

static Value method_join(Vm *vm, const Call *call) {
    return string_join(vm, call->self, list_of(vm, call->at[0]));
}

static int64_t missing_width(Vm *vm, Value string, int64_t width) {
    int64_t count = (int64_t)string_count(vm, string);
    return width > count ? width - count : 0;
}

Value string_center(Vm *vm, Value string, int64_t width, Value fill) {
    int64_t missing = missing_width(vm, string, width);
    int64_t left = missing / 2 + (missing & width & 1);
    return string_pad(vm, string, left, missing - left, fill);
}

// The variant is the side that is filled.
static Value method_justify(Vm *vm, const Call *call) {
    int64_t width = expect_integer(vm, call->at[0]);
    Value fill = inserted(vm, call->self, value_or(call->at[1], string_literal(vm, " ")));
    if (string_count(vm, fill) != 1) {
        vm_fail(vm, "the fill must be one character");
    }
    if (call->variant == SIDE_BOTH) {
        return string_center(vm, call->self, width, fill);
    }
    int64_t missing = missing_width(vm, call->self, width);
    int64_t left = call->variant == SIDE_LEFT ? missing : 0;
    return string_pad(vm, call->self, left, missing - left, fill);
}

static Value method_zfill(Vm *vm, const Call *call) {
    Value string = call->self;
    size_t sign = string_byte(string, 0) == '-' || string_byte(string, 0) == '+';
    Value result = string_part(string, 0, sign);
    string_append_copies(vm, &result, string_literal(vm, "0"),
                         missing_width(vm, string, expect_integer(vm, call->at[0])));
    string_append(vm, &result, string_from(string, sign));
    return result;
}

static Value method_expandtabs(Vm *vm, const Call *call) {
    int64_t size = integer_or(vm, call->at[0], 8);
    Value result = with_flavor(EMPTY_STRING, call->self.flavor);
    int64_t column = 0;
    size_t position = 0;
    for (Value next; is_present(next = value_next(vm, call->self, &position));) {
        bool is_tab = string_is(next, "\t");
        int64_t count = !is_tab ? 1 : size > 0 ? size - column % size : 0;
        string_append_copies(
            vm, &result, is_tab ? string_new(vm, slice_of(" "), string_origin(next)) : next, count);
        column = string_is(next, "\n") || string_is(next, "\r") ? 0 : column + count;
    }
    return result;
}

static Value method_format(Vm *vm, const Call *call) {
    return format_braces(vm, call->self, call->all.positional, call->all.keywords);
}

static Value method_format_map(Vm *vm, const Call *call) {
    return format_braces(vm, call->self, EMPTY_TUPLE, call->at[0]);
}

const Builtin STRING_METHODS[] = {
    {"strip", method_strip, "_", 0, SIDE_BOTH},
    {"lstrip", method_strip, "_", 0, SIDE_LEFT},
    {"rstrip", method_strip, "_", 0, SIDE_RIGHT},
    {"split", method_split, "sep maxsplit", 0, SIDE_LEFT},
    {"rsplit", method_split, "sep maxsplit", 0, SIDE_RIGHT},
    {"splitlines", method_splitlines, "keepends", 0, 0},
    {"partition", method_partition, "_", 1, SIDE_LEFT},
    {"rpartition", method_partition, "_", 1, SIDE_RIGHT},
    {"replace", method_replace, "_ _ _", 2, 0},
    {"removeprefix", method_remove_affix, "_", 1, SIDE_LEFT},
    {"removesuffix", method_remove_affix, "_", 1, SIDE_RIGHT},
    {"lower", method_recase, "", 0, RECASE_LOWER},
    {"upper", method_recase, "", 0, RECASE_UPPER},
    {"casefold", method_recase, "", 0, RECASE_FOLD},
    {"swapcase", method_recase, "", 0, RECASE_SWAP},
    {"capitalize", method_recase, "", 0, RECASE_CAPITALIZE},
    {"title", method_recase, "", 0, RECASE_TITLE},
    {"join", method_join, "_", 1, 0},
    {"center", method_justify, "_ _", 1, SIDE_BOTH},
    {"ljust", method_justify, "_ _", 1, SIDE_RIGHT},
    {"rjust", method_justify, "_ _", 1, SIDE_LEFT},
    {"zfill", method_zfill, "_", 1, 0},
    {"expandtabs", method_expandtabs, "tabsize", 0, 0},
    {"format", method_format, "**", 0, 0},
    {"format_map", method_format_map, "_", 1, 0},
    {0},
};
