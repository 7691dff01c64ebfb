// Python's two ways to format strings. A format that is markup escapes its arguments.
#pragma once

#include "text/jinja/vm.h"

// `format % values`.
Value format_percent(Vm *vm, Value format, Value values);
// `format.format(*positional, **named)`. `named` may be absent.
Value format_braces(Vm *vm, Value format, Value positional, Value named);

// How to lay out one field. Characters are 0 where nothing was asked for.
typedef struct {
    Value fill; // Absent for a space.
    char align; // One of <>^=
    char sign;
    char grouping;
    char type;
    bool is_alternate;
    int64_t width;
    int64_t precision;  // Or -1. For an integer, the least number of digits.
    JinjaOrigin origin; // Of the field in the format.
} FieldStyle;

Value format_text(Vm *vm, Value string, const FieldStyle *style);
Value format_number(Vm *vm, Value number, const FieldStyle *style);
// Reads the decimal digits at `*at`, or gives `fallback` if there are none.
int64_t format_read_count(Vm *vm, Value format, size_t *at, int64_t fallback);
