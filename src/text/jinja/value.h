// The values of the language, which are Python's. They are small and passed by copy.
#pragma once

#include "text/jinja.h"

typedef struct Vm Vm;
typedef struct Object Object;
typedef struct Text Text;
typedef struct Items Items;
typedef struct Dict Dict;
typedef struct Range Range;
typedef struct Iterator Iterator;
typedef struct Loop Loop;
typedef struct Frame Frame;
typedef struct Macro Macro;
typedef struct Function Function;

typedef enum {
    TYPE_ABSENT, // No value at all: an argument left out, a failed lookup. Templates never see it.
    TYPE_NONE,
    TYPE_BOOL,
    TYPE_INT,
    TYPE_FLOAT,
    // The rest refer to an object.
    TYPE_UNDEFINED, // Its text is the name that was asked for.
    TYPE_BIG_INT,   // Past 64 bits. Its text is the digits: it prints and compares, no more.
    TYPE_STRING,
    TYPE_LIST,
    TYPE_TUPLE,
    TYPE_VIEW, // What a dict's keys(), values() or items() gives.
    TYPE_RANGE,
    TYPE_DICT,
    TYPE_NAMESPACE,
    TYPE_ITERATOR,
    TYPE_LOOP,
    TYPE_MACRO,
    TYPE_FUNCTION,
    TYPE_CYCLER,
    TYPE_INTERNAL, // Only the collector looks at it.
} Type;

typedef enum {
    FLAVOR_PLAIN,
    FLAVOR_MARKUP, // A string that escapes what is added to it.
    FLAVOR_GROUP,  // A tuple from groupby.
    FLAVOR_KEYS,   // The three views.
    FLAVOR_VALUES,
    FLAVOR_ITEMS,
    FLAVOR_MEMBER, // Undefined because an attribute or item is missing,
    FLAVOR_UNSAFE, // or because the sandbox hides it.
} Flavor;

typedef struct {
    uint8_t type;
    uint8_t flavor;
    // Given to the text that stands for a number, a constant or a container's punctuation.
    // A string's bytes have their own.
    JinjaOrigin origin;
    // Strings and lists are windows onto shared storage, so slicing copies nothing.
    uint32_t start;
    uint32_t length;
    union {
        int64_t integer; // Also a bool's.
        double real;
        Object *object;
        Text *text;   // NULL if empty.
        Items *items; // NULL if empty.
        Dict *dict;
        Range *range;
        Iterator *iterator;
        Loop *loop;
        Frame *frame;
        Macro *macro;
        Function *function;
    };
} Value;

#define ABSENT ((Value){.type = TYPE_ABSENT})
#define NONE ((Value){.type = TYPE_NONE})
#define UNDEFINED ((Value){.type = TYPE_UNDEFINED})
#define EMPTY_STRING ((Value){.type = TYPE_STRING})
#define EMPTY_LIST ((Value){.type = TYPE_LIST})
#define EMPTY_TUPLE ((Value){.type = TYPE_TUPLE})

static inline Value value_bool(bool truth) {
    return (Value){.type = TYPE_BOOL, .integer = truth};
}

static inline Value value_int(int64_t integer) {
    return (Value){.type = TYPE_INT, .integer = integer};
}

static inline Value value_float(double real) {
    return (Value){.type = TYPE_FLOAT, .real = real};
}

static inline Value value_object(Type type, void *object) {
    return (Value){.type = type, .object = object};
}

static inline Value with_type(Value value, Type type) {
    value.type = type;
    return value;
}

static inline Value with_flavor(Value value, Flavor flavor) {
    value.flavor = flavor;
    return value;
}

static inline Value with_origin(Value value, JinjaOrigin origin) {
    value.origin = origin;
    return value;
}

// `name` is what was looked for.
static inline Value value_undefined(Value name, Flavor why) {
    return with_flavor(name.type == TYPE_STRING ? with_type(name, TYPE_UNDEFINED) : UNDEFINED, why);
}

static inline Value value_or(Value value, Value fallback) {
    return value.type == TYPE_ABSENT ? fallback : value;
}

// What is made from two things is the template's only if both are.
static inline JinjaOrigin origin_of_both(JinjaOrigin a, JinjaOrigin b) {
    return a == JINJA_FROM_TEMPLATE ? b : a;
}

static inline bool is_present(Value value) {
    return value.type != TYPE_ABSENT;
}

// Neither absent nor none.
static inline bool is_set(Value value) {
    return value.type > TYPE_NONE;
}

static inline bool is_integer(Value value) {
    return value.type == TYPE_INT || value.type == TYPE_BOOL;
}

static inline bool is_number(Value value) {
    return is_integer(value) || value.type == TYPE_FLOAT || value.type == TYPE_BIG_INT;
}

static inline bool is_markup(Value value) {
    return value.flavor == FLAVOR_MARKUP;
}

static inline bool is_list_or_tuple(Value value) {
    return value.type == TYPE_LIST || value.type == TYPE_TUPLE;
}

// Python's name for the type.
const char *value_type_name(Value value);
bool value_is_true(Value value);
// Fails with "EXPECTED, not TYPE", or for an undefined value with what is missing.
_Noreturn void value_reject(Vm *vm, Value value, const char *expected);

// These fail on a value of another type.
Value expect_string(Vm *vm, Value value);
int64_t expect_integer(Vm *vm, Value value);
// The same for an argument that may be absent.
int64_t integer_or(Vm *vm, Value value, int64_t fallback);

Value value_from_variable(Vm *vm, const JinjaVariable *variable);
