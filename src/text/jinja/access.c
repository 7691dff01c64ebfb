// Attributes, items and slices. There is nothing to reach but data and the built-in methods.
#include "text/jinja/builtins.h"
#include "text/jinja/interpreter.h"

// Python's methods that would change a list or a dict.
static bool is_mutator(Value value, Value name) {
    static const char *const of_dicts[] = {"clear", "pop", "popitem", "setdefault", "update", NULL};
    static const char *const of_lists[] = {"append", "clear",   "extend", "insert", "pop",
                                           "remove", "reverse", "sort",   NULL};
    for (const char *const *at = value.type == TYPE_DICT ? of_dicts : of_lists; *at; at++) {
        if (**at == string_byte(name, 0) && string_is(name, *at)) {
            return true;
        }
    }
    return false;
}

Value value_own_attribute(Vm *vm, Value value, Value name) {
    switch (value.type) {
    case TYPE_UNDEFINED:
        value_reject(vm, value, "expected something with attributes");
    case TYPE_NAMESPACE:
        return heap_pin(vm, dict_get(vm, value, name));
    case TYPE_LOOP:
        return loop_attribute(vm, value, name);
    case TYPE_MACRO:
        return string_is(name, "name") ? value.macro->definition->value : ABSENT;
    case TYPE_CYCLER:
        if (string_is(name, "current")) {
            return list_at(value.iterator->source, value.iterator->position);
        }
        break;
    case TYPE_TUPLE:
        if (value.flavor == FLAVOR_GROUP &&
            (string_is(name, "grouper") || string_is(name, "list"))) {
            return list_at(value, string_is(name, "list"));
        }
        break;
    case TYPE_DICT:
    case TYPE_LIST:
        if (is_mutator(value, name)) {
            return value_undefined(name, FLAVOR_UNSAFE);
        }
        break;
    default:
        break;
    }
    const Builtin *method = method_find(value, string_slice(name));
    return method ? function_new(vm, method, value) : ABSENT;
}

Value value_attribute(Vm *vm, Value value, Value name) {
    Value found = value_own_attribute(vm, value, name);
    if (!is_present(found) && value.type == TYPE_DICT) {
        found = dict_get(vm, value, name);
    }
    return value_or(found, value_undefined(name, FLAVOR_MEMBER));
}

static bool is_indexable(Value value) {
    return value.type == TYPE_STRING || value.type == TYPE_RANGE || is_list_or_tuple(value);
}

static Value element_at(Vm *vm, Value value, size_t index) {
    return value.type == TYPE_STRING ? string_characters(vm, value, index, index + 1)
                                     : sequence_at(value, index);
}

Value value_item(Vm *vm, Value value, Value key) {
    Value found = ABSENT;
    if (value.type == TYPE_UNDEFINED) {
        value_reject(vm, value, "expected something with items");
    } else if (value.type == TYPE_DICT && value_is_hashable(vm, key)) {
        found = dict_get(vm, value, key);
    } else if (is_indexable(value) && is_integer(key)) {
        int64_t length = (int64_t)value_length(vm, value);
        int64_t index = key.integer < 0 ? key.integer + length : key.integer;
        found = index >= 0 && index < length ? element_at(vm, value, (size_t)index) : ABSENT;
    }
    if (!is_present(found) && key.type == TYPE_STRING) {
        found = value_own_attribute(vm, value, key);
    }
    return value_or(found, value_undefined(key, FLAVOR_MEMBER));
}

// Going backwards, bounds lie from -1 to length - 1.
static int64_t clamp_bound(Vm *vm, Value bound, int64_t length, bool backwards, int64_t fallback) {
    if (!is_set(bound)) {
        return fallback;
    }
    int64_t index = expect_integer(vm, bound);
    index += index < 0 ? length : 0;
    return index < 0 ? -backwards : index >= length ? length - backwards : index;
}

static Value slice_range(Vm *vm, Value value, int64_t from, int64_t to, int64_t stride) {
    Value step = value_int(value.range->step);
    Value scaled[] = {value_int(from), value_int(to), value_int(stride)};
    for (size_t i = 0; i < COUNT_OF(scaled); i++) {
        scaled[i] = value_combine(vm, OPERATOR_MULTIPLY, scaled[i], step);
    }
    Value start = value_int(value.range->start);
    return with_origin(range_new(vm, value_combine(vm, OPERATOR_ADD, start, scaled[0]).integer,
                                 value_combine(vm, OPERATOR_ADD, start, scaled[1]).integer,
                                 scaled[2].integer),
                       value.origin);
}

Value value_slice(Vm *vm, Value value, Value start, Value stop, Value step) {
    if (!is_indexable(value)) {
        value_reject(vm, value, "expected a string or a list to slice");
    }
    int64_t stride = is_set(step) ? expect_integer(vm, step) : 1;
    if (stride == 0) {
        vm_fail(vm, "a slice's step cannot be zero");
    }
    bool backwards = stride < 0;
    int64_t length = (int64_t)value_length(vm, value);
    int64_t from = clamp_bound(vm, start, length, backwards, backwards ? length - 1 : 0);
    int64_t to = clamp_bound(vm, stop, length, backwards, backwards ? -1 : length);
    if (value.type == TYPE_RANGE) {
        return slice_range(vm, value, from, to, stride);
    }
    if (stride == 1) {
        return value.type == TYPE_STRING ? string_characters(vm, value, from, to)
                                         : list_part(value, from, to > from ? to : from);
    }
    Value result = {.type = value.type, .flavor = is_markup(value) ? FLAVOR_MARKUP : FLAVOR_PLAIN};
    stride = stride > length ? length : stride < -length ? -length : stride;
    for (int64_t i = from; backwards ? i > to : i < to; i += stride) {
        (value.type == TYPE_STRING ? string_append : list_append)(vm, &result,
                                                                  element_at(vm, value, i));
    }
    return result;
}
