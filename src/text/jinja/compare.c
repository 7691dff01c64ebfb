// Equality, order, membership and sorting.
#include <math.h>

#include "text/jinja/collections.h"
#include "text/jinja/number.h"
#include "text/jinja/operators.h"
#include "text/jinja/text.h"

typedef enum {
    ORDER_LESS,
    ORDER_EQUAL,
    ORDER_GREATER,
    ORDER_NONE, // NaN.
} Order;

#define ORDER_OF(a, b) ((a) < (b) ? ORDER_LESS : (a) > (b) ? ORDER_GREATER : ORDER_EQUAL)

// UTF-8 sorts by bytes as it does by code points.
static Order order_strings(Vm *vm, Value left, Value right) {
    size_t shared = size_min(left.length, right.length);
    vm_spend(vm, shared / 64);
    int difference = memcmp(string_slice(left).bytes, string_slice(right).bytes, shared);
    return difference ? ORDER_OF(difference, 0) : ORDER_OF(left.length, right.length);
}

static Order order_big_ints(Vm *vm, Value left, Value right) {
    bool left_is_negative = string_byte(left, 0) == '-';
    if (left_is_negative != (string_byte(right, 0) == '-')) {
        return left_is_negative ? ORDER_LESS : ORDER_GREATER;
    }
    Order by_size = left.length == right.length ? order_strings(vm, left, right)
                                                : ORDER_OF(left.length, right.length);
    return left_is_negative ? ORDER_GREATER - by_size : by_size;
}

static Order order_numbers(Vm *vm, Value left, Value right) {
    if (is_integer(left) && is_integer(right)) {
        return ORDER_OF(left.integer, right.integer);
    }
    double a = number_to_double(vm, left);
    double b = number_to_double(vm, right);
    if (isnan(a) || isnan(b)) {
        return ORDER_NONE;
    }
    if (a != b || fabs(a) < 0x1p53 || isinf(a)) {
        return ORDER_OF(a, b);
    }
    // Equal as doubles, but an integer this large may have been rounded.
    left = number_truncate(vm, left);
    right = number_truncate(vm, right);
    if (left.type == right.type) {
        return is_integer(left) ? ORDER_OF(left.integer, right.integer)
                                : order_big_ints(vm, left, right);
    }
    return (left.type == TYPE_BIG_INT) == (a > 0) ? ORDER_GREATER : ORDER_LESS;
}

static size_t first_difference(Vm *vm, Value left, Value right) {
    vm_check_stack(vm);
    size_t at = 0;
    while (at < left.length && at < right.length &&
           value_equals(vm, sequence_at(left, at), sequence_at(right, at))) {
        at++;
    }
    return at;
}

static bool dicts_equal(Vm *vm, Value left, Value right) {
    vm_check_stack(vm);
    if (left.dict == right.dict || dict_count(left) != dict_count(right)) {
        return left.dict == right.dict;
    }
    for (size_t i = 0; i < dict_count(left); i++) {
        if (!value_equals(vm, dict_value(left, i), dict_get(vm, right, dict_key(left, i)))) {
            return false;
        }
    }
    return true;
}

static bool contains(Vm *vm, Value container, Value item) {
    if (container.type == TYPE_STRING) {
        return string_find(vm, container, string_slice(expect_string(vm, item)), 0) != NOT_FOUND;
    }
    if (container.type == TYPE_DICT) {
        return is_present(dict_get(vm, container, item));
    }
    if (container.flavor == FLAVOR_KEYS && !value_is_hashable(vm, item)) {
        value_reject(vm, item, "expected something that can be a dict's key");
    }
    size_t position = 0;
    for (Value next; is_present(next = value_next(vm, container, &position));) {
        if (value_equals(vm, next, item)) {
            return true;
        }
    }
    return false;
}

// Views of keys and of items are sets. Views of values are never equal.
static bool views_equal(Vm *vm, Value left, Value right) {
    vm_check_stack(vm);
    bool equal = left.length == right.length && left.flavor != FLAVOR_VALUES &&
                 right.flavor != FLAVOR_VALUES;
    for (size_t i = 0; equal && i < left.length; i++) {
        equal = contains(vm, right, list_at(left, i));
    }
    return equal;
}

bool value_equals(Vm *vm, Value left, Value right) {
    vm_spend(vm, 1);
    if (is_number(left) && is_number(right)) {
        return order_numbers(vm, left, right) == ORDER_EQUAL;
    }
    if (left.type != right.type) {
        return false;
    }
    switch (left.type) {
    case TYPE_NONE:
    case TYPE_UNDEFINED:
        return true;
    case TYPE_STRING:
        return left.length == right.length && order_strings(vm, left, right) == ORDER_EQUAL;
    case TYPE_LIST:
    case TYPE_TUPLE:
    case TYPE_RANGE:
        return left.length == right.length && first_difference(vm, left, right) == left.length;
    case TYPE_VIEW:
        return views_equal(vm, left, right);
    case TYPE_DICT:
        return dicts_equal(vm, left, right);
    default:
        return left.object == right.object;
    }
}

static Order order_values(Vm *vm, Operator operation, Value left, Value right) {
    vm_spend(vm, 1);
    if (is_number(left) && is_number(right)) {
        return order_numbers(vm, left, right);
    }
    if (left.type == right.type && left.type == TYPE_STRING) {
        return order_strings(vm, left, right);
    }
    if (left.type != right.type || !is_list_or_tuple(left)) {
        operator_reject(vm, operation, left, right);
    }
    size_t at = first_difference(vm, left, right);
    if (at == left.length || at == right.length) {
        return ORDER_OF(left.length, right.length);
    }
    return order_values(vm, operation, list_at(left, at), list_at(right, at));
}

bool value_compare(Vm *vm, Operator operation, Value left, Value right) {
    if (operation == OPERATOR_EQUAL || operation == OPERATOR_NOT_EQUAL) {
        return value_equals(vm, left, right) == (operation == OPERATOR_EQUAL);
    }
    if (operation == OPERATOR_IN || operation == OPERATOR_NOT_IN) {
        return contains(vm, right, left) == (operation == OPERATOR_IN);
    }
    switch (order_values(vm, operation, left, right)) {
    case ORDER_LESS:
        return operation == OPERATOR_LESS || operation == OPERATOR_LESS_OR_EQUAL;
    case ORDER_EQUAL:
        return operation == OPERATOR_LESS_OR_EQUAL || operation == OPERATOR_GREATER_OR_EQUAL;
    case ORDER_GREATER:
        return operation == OPERATOR_GREATER || operation == OPERATOR_GREATER_OR_EQUAL;
    default:
        return false;
    }
}

// Merges neighbouring sorted stretches of `width` positions.
static Value merge_pass(Vm *vm, Value order, Value keys, size_t width, Operator precedes) {
    Value merged = EMPTY_LIST;
    for (size_t start = 0; start < order.length; start += 2 * width) {
        size_t middle = size_min(start + width, order.length);
        size_t end = size_min(middle + width, order.length);
        for (size_t a = start, b = middle; a < middle || b < end;) {
            bool takes_b = a == middle;
            if (a < middle && b < end) {
                takes_b = value_compare(vm, precedes, list_at(keys, list_at(order, b).integer),
                                        list_at(keys, list_at(order, a).integer));
            }
            list_append(vm, &merged, list_at(order, takes_b ? b++ : a++));
        }
    }
    return merged;
}

Value list_sorted(Vm *vm, Value items, Value keys, bool descending) {
    Value order = EMPTY_LIST;
    for (size_t i = 0; i < items.length; i++) {
        list_append(vm, &order, value_int((int64_t)i));
    }
    for (size_t width = 1; width < items.length; width *= 2) {
        order = merge_pass(vm, order, keys, width, descending ? OPERATOR_GREATER : OPERATOR_LESS);
    }
    Value sorted = EMPTY_LIST;
    for (size_t i = 0; i < items.length; i++) {
        list_append(vm, &sorted, list_at(items, list_at(order, i).integer));
    }
    return sorted;
}
