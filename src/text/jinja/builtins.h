// Filters, tests, methods and global functions. Each file of them ends with its table.
#pragma once

#include "text/jinja/collections.h"
#include "text/jinja/interpreter.h"
#include "text/jinja/print.h"
#include "text/jinja/string_tools.h"

#define MOST_PARAMETERS 4

typedef struct {
    Value self;                // What is filtered or tested, or whose method it is.
    Value at[MOST_PARAMETERS]; // Absent where the caller gave nothing.
    Arguments all;
    int variant;
} Call;

struct Builtin {
    const char *name; // NULL ends a table.
    Value (*function)(Vm *vm, const Call *call);
    // Names with spaces between; "_" is one that can only be given by position. "*" takes any
    // positional arguments, and "**" keywords too: such a function reads `all`.
    const char *parameters;
    int required;
    int variant; // Tells apart the names that share a function.
};

struct Function {
    Object object;
    Value self;
    const Builtin *builtin;
};

typedef enum {
    BUILTIN_FILTER,
    BUILTIN_TEST,
} BuiltinKind;

extern const Builtin TEXT_FILTERS[], LAYOUT_FILTERS[], NUMBER_FILTERS[], SEQUENCE_FILTERS[],
    LAZY_FILTERS[], VALUE_TESTS[], GLOBAL_FUNCTIONS[], STRING_METHODS[], STRING_QUERIES[],
    DICT_METHODS[], SEQUENCE_METHODS[], CYCLER_METHODS[];

// These three give NULL for an unknown name.
const Builtin *builtin_search(const Builtin *table, Slice name);
const Builtin *builtin_find(BuiltinKind kind, Slice name);
const Builtin *method_find(Value value, Slice name);
const Builtin *builtin_require(Vm *vm, BuiltinKind kind, Value name);

Value builtin_call(Vm *vm, const Builtin *builtin, Value self, const Arguments *arguments);
Value function_new(Vm *vm, const Builtin *builtin, Value self);

// Follows a filter's `attribute` argument, such as "function.name". If that is not set, gives the
// item itself. `fallback`, if set, stands in for what is undefined.
Value follow_path(Vm *vm, Value item, Value path, Value fallback);
// The key by which filters compare: strings are lowered unless `case_sensitive`.
Value comparison_key(Vm *vm, Value value, Value case_sensitive);

void namespace_set(Vm *vm, Value namespace, Value name, Value value);
Value string_join(Vm *vm, Value separator, Value strings);
Value string_center(Vm *vm, Value string, int64_t width, Value fill);
