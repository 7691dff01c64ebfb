// Values as text: Python's str and repr, HTML escaping, and json.dumps.
#pragma once

#include "text/jinja/vm.h"

// Appends to the string `out`.
void print_value(Vm *vm, Value *out, Value value);

// Markup stays markup in the first, and not in the second.
Value value_to_string(Vm *vm, Value value);
Value value_to_plain_string(Vm *vm, Value value);
// Gives markup. What is markup already is not escaped again.
Value value_escape(Vm *vm, Value value);
// `conversion` is 's', 'r' or 'a', for Python's str, repr and ascii.
Value value_convert(Vm *vm, Value value, char conversion);

typedef struct {
    Value indent; // A string, or absent for one line.
    Value item_separator;
    Value key_separator;
    bool ensure_ascii;
    bool sort_keys;
} JsonStyle;

Value value_to_json(Vm *vm, Value value, const JsonStyle *style);
