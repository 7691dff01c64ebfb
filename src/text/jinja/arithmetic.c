// Arithmetic, and the same operators on strings and lists. Integers have 64 bits: overflow fails.
#include <math.h>

#include "text/jinja/collections.h"
#include "text/jinja/format.h"
#include "text/jinja/number.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/text.h"

const char *operator_symbol(Operator operation) {
    static const char *const symbols[] = {"+",  "-",  "*", "/",  "//", "%",  "**", "~",
                                          "==", "!=", "<", "<=", ">",  ">=", "in", "not in"};
    return symbols[operation];
}

void operator_reject(Vm *vm, Operator operation, Value left, Value right) {
    if (left.type == TYPE_UNDEFINED || right.type == TYPE_UNDEFINED) {
        value_reject(vm, left.type == TYPE_UNDEFINED ? left : right, "expected an operand");
    }
    vm_fail(vm, "cannot compute %s %s %s", value_type_name(left), operator_symbol(operation),
            value_type_name(right));
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result) {
    for (*result = 1; exponent > 0; exponent /= 2) {
        if ((exponent % 2 && __builtin_mul_overflow(*result, base, result)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base))) {
            return true;
        }
    }
    return false;
}

// Division rounds down, and a remainder has the divisor's sign.
static bool integers_overflow(Operator operation, int64_t a, int64_t b, int64_t *result) {
    switch (operation) {
    case OPERATOR_ADD:
        return __builtin_add_overflow(a, b, result);
    case OPERATOR_SUBTRACT:
        return __builtin_sub_overflow(a, b, result);
    case OPERATOR_MULTIPLY:
        return __builtin_mul_overflow(a, b, result);
    case OPERATOR_FLOOR_DIVIDE:
        if (b == -1) {
            return __builtin_mul_overflow(a, b, result);
        }
        *result = a / b - (a % b != 0 && (a < 0) != (b < 0));
        return false;
    case OPERATOR_MODULO:
        *result = b == -1 ? 0 : a % b;
        *result += *result != 0 && (a < 0) != (b < 0) ? b : 0;
        return false;
    default:
        return power_overflows(a, b, result);
    }
}

static double divide_floats(Operator operation, double a, double b) {
    double remainder = fmod(a, b);
    double quotient = (a - remainder) / b;
    if (remainder != 0 && (remainder < 0) != (b < 0)) {
        remainder += b;
        quotient -= 1;
    }
    if (operation == OPERATOR_MODULO) {
        return copysign(remainder, b);
    }
    double whole = floor(quotient);
    return quotient == 0 ? copysign(0, a / b) : whole + (quotient - whole > 0.5);
}

static double combine_floats(Vm *vm, Operator operation, double a, double b) {
    switch (operation) {
    case OPERATOR_ADD:
        return a + b;
    case OPERATOR_SUBTRACT:
        return a - b;
    case OPERATOR_MULTIPLY:
        return a * b;
    case OPERATOR_DIVIDE:
        return a / b;
    case OPERATOR_POWER:
        if (!isfinite(pow(a, b)) && isfinite(a) && isfinite(b)) {
            vm_fail(vm, "%g ** %g is not a finite real number", a, b);
        }
        return pow(a, b);
    default:
        return divide_floats(operation, a, b);
    }
}

static Value combine_numbers(Vm *vm, Operator operation, Value left, Value right) {
    if (operation >= OPERATOR_DIVIDE && operation <= OPERATOR_MODULO && !value_is_true(right)) {
        vm_fail(vm, "division by zero");
    }
    if (left.type == TYPE_FLOAT || right.type == TYPE_FLOAT || operation == OPERATOR_DIVIDE ||
        (operation == OPERATOR_POWER && is_integer(right) && right.integer < 0)) {
        double a = number_to_double(vm, left);
        return value_float(combine_floats(vm, operation, a, number_to_double(vm, right)));
    }
    int64_t result;
    if (!is_integer(left) || !is_integer(right) ||
        integers_overflow(operation, left.integer, right.integer, &result)) {
        vm_fail(vm, "arithmetic on integers past 64 bits is not supported");
    }
    return value_int(result);
}

static bool is_repeatable(Value value) {
    return value.type == TYPE_STRING || is_list_or_tuple(value);
}

static Value repeat(Vm *vm, Value value, int64_t count) {
    if (value.type == TYPE_STRING) {
        Value string = with_flavor(EMPTY_STRING, value.flavor);
        string_append_copies(vm, &string, value, count);
        return string;
    }
    Value list = {.type = value.type};
    for (int64_t i = 0; i < count && value.length > 0; i++) {
        list_extend(vm, &list, value);
    }
    return list;
}

static Value add_strings(Vm *vm, Value left, Value right) {
    if (is_markup(left) || is_markup(right)) {
        left = value_escape(vm, left);
        right = value_escape(vm, right);
    }
    string_append(vm, &left, right);
    return left;
}

Value value_combine(Vm *vm, Operator operation, Value left, Value right) {
    if (operation == OPERATOR_CONCATENATE) {
        Value string = value_to_plain_string(vm, left);
        print_value(vm, &string, right);
        return string;
    }
    if (is_number(left) && is_number(right)) {
        return with_origin(combine_numbers(vm, operation, left, right),
                           origin_of_both(left.origin, right.origin));
    }
    if (operation == OPERATOR_ADD && left.type == right.type && left.type == TYPE_STRING) {
        return add_strings(vm, left, right);
    }
    if (operation == OPERATOR_ADD && left.type == right.type && is_list_or_tuple(left)) {
        list_extend(vm, &left, right);
        return with_flavor(left, FLAVOR_PLAIN);
    }
    if (operation == OPERATOR_MULTIPLY && is_repeatable(left) && is_integer(right)) {
        return repeat(vm, left, right.integer);
    }
    if (operation == OPERATOR_MULTIPLY && is_integer(left) && is_repeatable(right)) {
        return repeat(vm, right, left.integer);
    }
    if (operation == OPERATOR_MODULO && left.type == TYPE_STRING) {
        return format_percent(vm, left, right);
    }
    operator_reject(vm, operation, left, right);
}

Value value_negate(Vm *vm, Value value) {
    if (!is_number(value)) {
        value_reject(vm, value, "expected a number");
    }
    if (value.type != TYPE_BIG_INT) {
        return value_combine(vm, OPERATOR_MULTIPLY, value, value_int(-1));
    }
    bool is_negative = string_byte(value, 0) == '-';
    Value digits = string_new(vm, slice_of(is_negative ? "" : "-"), value.origin);
    string_append(vm, &digits, string_from(value, is_negative));
    return number_parse_int(vm, digits, 10);
}
