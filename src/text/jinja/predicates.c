// Jinja's tests: what follows `is`.
#include "text/jinja/builtins.h"
#include "text/jinja/unicode.h"

#define OF(type) (1 << TYPE_##type)
#define SEQUENCES (OF(UNDEFINED) | OF(STRING) | OF(LIST) | OF(TUPLE) | OF(RANGE) | OF(DICT))

// The variant is a set of types.
static Value test_type(Vm *vm, const Call *call) {
    (void)vm;
    return value_bool(call->variant >> call->self.type & 1);
}

static Value test_constant(Vm *vm, const Call *call) {
    (void)vm;
    return value_bool(call->self.type == TYPE_BOOL && call->self.integer == call->variant);
}

static Value test_remainder(Vm *vm, const Call *call) {
    Value divisor = value_or(call->at[0], value_int(2));
    Value remainder = value_combine(vm, OPERATOR_MODULO, call->self, divisor);
    return value_bool(value_equals(vm, remainder, value_int(call->variant)));
}

static Value test_relation(Vm *vm, const Call *call) {
    return value_bool(value_compare(vm, (Operator)call->variant, call->self, call->at[0]));
}

// Python's identity of equal numbers and strings is an accident. Here they are the same.
static Value test_sameas(Vm *vm, const Call *call) {
    Value left = call->self;
    Value right = call->at[0];
    if (left.type != right.type || left.type == TYPE_UNDEFINED) {
        return value_bool(false);
    }
    if (left.type <= TYPE_STRING) {
        return value_bool(left.flavor == right.flavor && value_equals(vm, left, right));
    }
    return value_bool(left.object == right.object && left.start == right.start &&
                      left.length == right.length);
}

static Value test_case(Vm *vm, const Call *call) {
    Value string = value_to_string(vm, call->self);
    Slice name = slice_of(call->variant == CASE_LOWER ? "islower" : "isupper");
    return builtin_call(vm, method_find(string, name), string,
                        &(Arguments){.positional = EMPTY_TUPLE});
}

static Value test_escaped(Vm *vm, const Call *call) {
    (void)vm;
    return value_bool(is_markup(call->self));
}

static Value test_builtin(Vm *vm, const Call *call) {
    (void)vm;
    return value_bool(call->self.type == TYPE_STRING &&
                      builtin_find((BuiltinKind)call->variant, string_slice(call->self)));
}

const Builtin VALUE_TESTS[] = {
    {"defined", test_type, "", 0, ~OF(UNDEFINED)},
    {"undefined", test_type, "", 0, OF(UNDEFINED)},
    {"none", test_type, "", 0, OF(NONE)},
    {"boolean", test_type, "", 0, OF(BOOL)},
    {"integer", test_type, "", 0, OF(INT) | OF(BIG_INT)},
    {"float", test_type, "", 0, OF(FLOAT)},
    {"number", test_type, "", 0, OF(BOOL) | OF(INT) | OF(BIG_INT) | OF(FLOAT)},
    {"string", test_type, "", 0, OF(STRING)},
    {"mapping", test_type, "", 0, OF(DICT)},
    {"sequence", test_type, "", 0, SEQUENCES},
    {"iterable", test_type, "", 0, SEQUENCES | OF(VIEW) | OF(ITERATOR) | OF(LOOP)},
    {"callable", test_type, "", 0, OF(UNDEFINED) | OF(LOOP) | OF(MACRO) | OF(FUNCTION)},
    {"true", test_constant, "", 0, true},
    {"false", test_constant, "", 0, false},
    {"odd", test_remainder, "", 0, 1},
    {"even", test_remainder, "", 0, 0},
    {"divisibleby", test_remainder, "num", 1, 0},
    {"in", test_relation, "seq", 1, OPERATOR_IN},
    {"==", test_relation, "_", 1, OPERATOR_EQUAL},
    {"eq", test_relation, "_", 1, OPERATOR_EQUAL},
    {"equalto", test_relation, "_", 1, OPERATOR_EQUAL},
    {"!=", test_relation, "_", 1, OPERATOR_NOT_EQUAL},
    {"ne", test_relation, "_", 1, OPERATOR_NOT_EQUAL},
    {"<", test_relation, "_", 1, OPERATOR_LESS},
    {"lt", test_relation, "_", 1, OPERATOR_LESS},
    {"lessthan", test_relation, "_", 1, OPERATOR_LESS},
    {"<=", test_relation, "_", 1, OPERATOR_LESS_OR_EQUAL},
    {"le", test_relation, "_", 1, OPERATOR_LESS_OR_EQUAL},
    {">", test_relation, "_", 1, OPERATOR_GREATER},
    {"gt", test_relation, "_", 1, OPERATOR_GREATER},
    {"greaterthan", test_relation, "_", 1, OPERATOR_GREATER},
    {">=", test_relation, "_", 1, OPERATOR_GREATER_OR_EQUAL},
    {"ge", test_relation, "_", 1, OPERATOR_GREATER_OR_EQUAL},
    {"sameas", test_sameas, "other", 1, 0},
    {"lower", test_case, "", 0, CASE_LOWER},
    {"upper", test_case, "", 0, CASE_UPPER},
    {"escaped", test_escaped, "", 0, 0},
    {"filter", test_builtin, "", 0, BUILTIN_FILTER},
    {"test", test_builtin, "", 0, BUILTIN_TEST},
    {0},
};
