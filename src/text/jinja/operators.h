// Python's operators, and the sandbox's way of reaching attributes and items.
#pragma once

#include "text/jinja/vm.h"

typedef enum {
    OPERATOR_ADD,
    OPERATOR_SUBTRACT,
    OPERATOR_MULTIPLY,
    OPERATOR_DIVIDE,
    OPERATOR_FLOOR_DIVIDE,
    OPERATOR_MODULO,
    OPERATOR_POWER,
    OPERATOR_CONCATENATE,
    OPERATOR_EQUAL,
    OPERATOR_NOT_EQUAL,
    OPERATOR_LESS,
    OPERATOR_LESS_OR_EQUAL,
    OPERATOR_GREATER,
    OPERATOR_GREATER_OR_EQUAL,
    OPERATOR_IN,
    OPERATOR_NOT_IN,
} Operator;

const char *operator_symbol(Operator operation);
_Noreturn void operator_reject(Vm *vm, Operator operation, Value left, Value right);

// For the operators up to OPERATOR_CONCATENATE.
Value value_combine(Vm *vm, Operator operation, Value left, Value right);
Value value_negate(Vm *vm, Value value);

// For the others. Origins play no part.
bool value_compare(Vm *vm, Operator operation, Value left, Value right);
bool value_equals(Vm *vm, Value left, Value right);
// `items` in the stable order of `keys`, a list as long.
Value list_sorted(Vm *vm, Value items, Value keys, bool descending);

// `value.name` prefers an attribute to an item, and `value[key]` the reverse.
Value value_attribute(Vm *vm, Value value, Value name);
Value value_item(Vm *vm, Value value, Value key);
// Only a true attribute, or absent.
Value value_own_attribute(Vm *vm, Value value, Value name);
// Bounds may be absent or none.
Value value_slice(Vm *vm, Value value, Value start, Value stop, Value step);
