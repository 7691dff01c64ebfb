// Filters that pick from, order or reduce a collection.
#include "text/jinja/builtins.h"

static Value filter_default(Vm *vm, const Call *call) {
    (void)vm;
    bool is_missing = call->self.type == TYPE_UNDEFINED ||
                      (value_is_true(call->at[1]) && !value_is_true(call->self));
    return is_missing ? value_or(call->at[0], EMPTY_STRING) : call->self;
}

static Value filter_attr(Vm *vm, const Call *call) {
    Value name = expect_string(vm, call->at[0]);
    return value_or(value_own_attribute(vm, call->self, name),
                    value_undefined(name, FLAVOR_MEMBER));
}

static Value filter_length(Vm *vm, const Call *call) {
    return value_int((int64_t)value_length(vm, call->self));
}

static Value filter_list(Vm *vm, const Call *call) {
    return list_of(vm, call->self);
}

static Value filter_first(Vm *vm, const Call *call) {
    return value_or(value_next(vm, call->self, &(size_t){0}), UNDEFINED);
}

static Value filter_last(Vm *vm, const Call *call) {
    if (call->self.type == TYPE_ITERATOR) {
        value_reject(vm, call->self, "expected something with an end");
    }
    Value items = call->self.type == TYPE_STRING ? call->self : list_of(vm, call->self);
    return value_item(vm, items, value_int(-1));
}

static Value filter_reverse(Vm *vm, const Call *call) {
    if (call->self.type == TYPE_STRING) {
        return value_slice(vm, call->self, NONE, NONE, value_int(-1));
    }
    Value reversed = list_reversed(vm, list_of(vm, call->self));
    return call->self.type == TYPE_ITERATOR ? reversed : iterator_over(vm, reversed);
}

static Value filter_join(Vm *vm, const Call *call) {
    Value items = list_of(vm, call->self);
    Value strings = EMPTY_LIST;
    for (size_t i = 0; i < items.length; i++) {
        Value item = follow_path(vm, list_at(items, i), call->at[1], ABSENT);
        list_append(vm, &strings, value_to_string(vm, item));
    }
    return string_join(vm, value_to_plain_string(vm, value_or(call->at[0], EMPTY_STRING)), strings);
}

static Value filter_sum(Vm *vm, const Call *call) {
    Value items = list_of(vm, call->self);
    Value sum = value_or(call->at[1], value_int(0));
    if (sum.type == TYPE_STRING) {
        vm_fail(vm, "'sum' cannot add strings: use 'join'");
    }
    for (size_t i = 0; i < items.length; i++) {
        vm_spend(vm, 1);
        sum = value_combine(vm, OPERATOR_ADD, sum,
                            follow_path(vm, list_at(items, i), call->at[0], ABSENT));
    }
    return sum;
}

static Value keys_of(Vm *vm, Value items, Value path, Value fallback, Value case_sensitive) {
    Value keys = EMPTY_LIST;
    for (size_t i = 0; i < items.length; i++) {
        Value key = follow_path(vm, list_at(items, i), path, fallback);
        list_append(vm, &keys, comparison_key(vm, key, case_sensitive));
    }
    return keys;
}

static Value filter_extreme(Vm *vm, const Call *call) {
    Value items = list_of(vm, call->self);
    Value keys = keys_of(vm, items, call->at[1], ABSENT, call->at[0]);
    size_t best = 0;
    for (size_t i = 1; i < items.length; i++) {
        if (value_compare(vm, (Operator)call->variant, list_at(keys, i), list_at(keys, best))) {
            best = i;
        }
    }
    return items.length > 0 ? list_at(items, best) : UNDEFINED;
}

// The attribute may be several, with commas between.
static Value filter_sort(Vm *vm, const Call *call) {
    Value items = list_of(vm, call->self);
    Value paths = EMPTY_LIST;
    if (call->at[2].type == TYPE_STRING) {
        paths = string_split(vm, call->at[2], string_literal(vm, ","), -1, SIDE_LEFT);
    } else {
        list_append(vm, &paths, call->at[2]);
    }
    Value keys = EMPTY_LIST;
    for (size_t i = 0; i < items.length; i++) {
        Value key = EMPTY_LIST;
        for (size_t j = 0; j < paths.length; j++) {
            Value part = follow_path(vm, list_at(items, i), list_at(paths, j), ABSENT);
            list_append(vm, &key, comparison_key(vm, part, call->at[1]));
        }
        list_append(vm, &keys, key);
    }
    return list_sorted(vm, items, keys, integer_or(vm, call->at[0], 0) != 0);
}

static Value filter_dictsort(Vm *vm, const Call *call) {
    bool by_value = string_is(call->at[1], "value");
    if (is_present(call->at[1]) && !by_value && !string_is(call->at[1], "key")) {
        vm_fail(vm, "'dictsort' sorts by 'key' or by 'value'");
    }
    if (call->self.type != TYPE_DICT) {
        value_reject(vm, call->self, "expected a dict");
    }
    Value items = dict_view(vm, call->self, FLAVOR_ITEMS);
    Value keys = keys_of(vm, items, value_int(by_value), ABSENT, call->at[0]);
    return list_sorted(vm, items, keys, integer_or(vm, call->at[2], 0) != 0);
}

static Value filter_groupby(Vm *vm, const Call *call) {
    Value items = list_of(vm, call->self);
    Value keys = keys_of(vm, items, call->at[0], call->at[1], call->at[2]);
    items = list_sorted(vm, items, keys, false);
    keys = list_sorted(vm, keys, keys, false);
    Value groups = EMPTY_LIST;
    for (size_t start = 0, end = 1; start < items.length; start = end++) {
        while (end < items.length && value_equals(vm, list_at(keys, start), list_at(keys, end))) {
            end++;
        }
        Value grouper = follow_path(vm, list_at(items, start), call->at[0], call->at[1]);
        Value group = tuple_pair(vm, grouper, list_part(items, start, end));
        list_append(vm, &groups, with_flavor(group, FLAVOR_GROUP));
    }
    return groups;
}

const Builtin SEQUENCE_FILTERS[] = {
    {"default", filter_default, "default_value boolean", 0, 0},
    {"d", filter_default, "default_value boolean", 0, 0},
    {"attr", filter_attr, "name", 1, 0},
    {"length", filter_length, "", 0, 0},
    {"count", filter_length, "", 0, 0},
    {"list", filter_list, "", 0, 0},
    {"first", filter_first, "", 0, 0},
    {"last", filter_last, "", 0, 0},
    {"reverse", filter_reverse, "", 0, 0},
    {"join", filter_join, "d attribute", 0, 0},
    {"sum", filter_sum, "attribute start", 0, 0},
    {"min", filter_extreme, "case_sensitive attribute", 0, OPERATOR_LESS},
    {"max", filter_extreme, "case_sensitive attribute", 0, OPERATOR_GREATER},
    {"sort", filter_sort, "reverse case_sensitive attribute", 0, 0},
    {"dictsort", filter_dictsort, "case_sensitive by reverse", 0, 0},
    {"groupby", filter_groupby, "attribute default case_sensitive", 1, 0},
    {0},
};
