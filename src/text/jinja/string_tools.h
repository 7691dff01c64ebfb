// Python's string algorithms that both methods and filters use. Results keep their input's flavor.
#pragma once

#include "text/jinja/text.h"

typedef enum {
    SIDE_LEFT = 1,
    SIDE_RIGHT = 2,
    SIDE_BOTH = SIDE_LEFT | SIDE_RIGHT,
} Side;

typedef enum {
    RECASE_LOWER,
    RECASE_UPPER,
    RECASE_FOLD,
    RECASE_SWAP,
    RECASE_CAPITALIZE,
    RECASE_TITLE,
} Recasing;

// Without `characters` or `separator`, these go by white space. A negative `limit` is none.
Value string_strip(Vm *vm, Value string, Value characters, Side side);
Value string_split(Vm *vm, Value string, Value separator, int64_t limit, Side from);
Value string_split_lines(Vm *vm, Value string, bool keep_ends);
Value string_replace(Vm *vm, Value string, Value old, Value new, int64_t limit);
Value string_pad(Vm *vm, Value string, int64_t left, int64_t right, Value fill);
Value string_recase(Vm *vm, Value string, Recasing recasing);
