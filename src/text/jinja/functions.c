// The global functions, and the methods of everything but strings and loops.
#include "text/jinja/builtins.h"

static Value function_range(Vm *vm, const Call *call) {
    bool has_start = is_present(call->at[1]);
    Value range =
        range_new(vm, has_start ? expect_integer(vm, call->at[0]) : 0,
                  expect_integer(vm, call->at[has_start]), integer_or(vm, call->at[2], 1));
    return with_origin(range, origin_of_both(has_start ? call->at[0].origin : JINJA_FROM_TEMPLATE,
                                             call->at[2].origin));
}

static Value function_dict(Vm *vm, const Call *call) {
    if (call->all.positional.length > 1) {
        vm_fail(vm, "expected at most one positional argument");
    }
    Value dict = dict_new(vm);
    if (call->all.positional.length == 1) {
        dict_update(vm, dict, list_at(call->all.positional, 0));
    }
    dict_update(vm, dict, call->all.keywords);
    return dict;
}

static void check_attribute_name(Vm *vm, Value name) {
    if (name.type == TYPE_STRING && string_byte(name, 0) == '_') {
        vm_fail(vm, "a namespace's attribute cannot begin with an underscore: '%.*s'",
                SLICE_ARGS(string_slice(name)));
    }
}

static Value function_namespace(Vm *vm, const Call *call) {
    Value dict = function_dict(vm, call);
    for (size_t i = 0; i < dict_count(dict); i++) {
        check_attribute_name(vm, dict_key(dict, i));
    }
    return with_type(dict, TYPE_NAMESPACE);
}

void namespace_set(Vm *vm, Value namespace, Value name, Value value) {
    if (namespace.type != TYPE_NAMESPACE) {
        value_reject(vm, namespace, "expected a namespace to assign an attribute of");
    }
    check_attribute_name(vm, name);
    dict_set(vm, namespace, name, value);
}

static Value function_raise_exception(Vm *vm, const Call *call) {
    Slice message = string_slice(value_to_string(vm, call->at[0]));
    vm_fail(vm, "%.*s", (int)message.length, message.bytes);
}

// `directive` runs from a % to its letter. The time is naive, so it has no zone.
static void append_time(Vm *vm, Value *out, Value directive, const struct tm *local) {
    char format[16] = {0};
    char text[128];
    memcpy(format, string_slice(directive).bytes, size_min(directive.length, sizeof format - 1));
    size_t length = 0;
    if (string_is(directive, "%f")) {
        length = strlen(memcpy(text, "000000", sizeof "000000"));
    } else if (!string_is(directive, "%z") && !string_is(directive, "%Z")) {
        length = strftime(text, sizeof text, format, local);
    }
    string_append_bytes(vm, out, (Slice){text, length}, string_origin(directive));
    vm_spend(vm, 20 + directive.length);
}

static Value function_strftime_now(Vm *vm, const Call *call) {
    Value format = expect_string(vm, call->at[0]);
    struct tm local = {0};
    localtime_r(&vm->now, &local);
    Value out = EMPTY_STRING;
    for (size_t at; (at = string_find(vm, format, slice_of("%"), 0)) != NOT_FOUND;) {
        size_t end = at + 1;
        while (end < format.length && strchr("-_^#EO0123456789", string_byte(format, end))) {
            end++;
        }
        end += string_byte(format, end) > ' ' && string_byte(format, end) <= '~';
        string_append(vm, &out, string_part(format, 0, at));
        append_time(vm, &out, string_part(format, at, end), &local);
        format = string_from(format, end);
    }
    string_append(vm, &out, format);
    return out;
}

static Value function_cycler(Vm *vm, const Call *call) {
    if (call->all.positional.length == 0) {
        vm_fail(vm, "'cycler' needs an argument");
    }
    return with_type(iterator_over(vm, call->all.positional), TYPE_CYCLER);
}

static Value cycler_next(Vm *vm, const Call *call) {
    (void)vm;
    Iterator *cycler = call->self.iterator;
    Value item = list_at(cycler->source, cycler->position);
    cycler->position = (cycler->position + 1) % cycler->source.length;
    return item;
}

static Value cycler_reset(Vm *vm, const Call *call) {
    (void)vm;
    call->self.iterator->position = 0;
    return NONE;
}

static Value joiner_next(Vm *vm, const Call *call) {
    (void)vm;
    return call->self.iterator->position++ == 0 ? EMPTY_STRING : call->self.iterator->source;
}

static Value function_joiner(Vm *vm, const Call *call) {
    static const Builtin next = {"joiner", joiner_next, "", 0, 0};
    return function_new(vm, &next,
                        iterator_over(vm, value_or(call->at[0], string_literal(vm, ", "))));
}

static Value dict_method_get(Vm *vm, const Call *call) {
    return value_or(dict_get(vm, call->self, call->at[0]), value_or(call->at[1], NONE));
}

static Value dict_method_view(Vm *vm, const Call *call) {
    return dict_view(vm, call->self, (Flavor)call->variant);
}

// Nothing can change a list or a dict, so it is its own copy.
static Value method_copy(Vm *vm, const Call *call) {
    (void)vm;
    return call->self;
}

static Value dict_method_fromkeys(Vm *vm, const Call *call) {
    Value keys = list_of(vm, call->at[0]);
    Value dict = dict_new(vm);
    for (size_t i = 0; i < keys.length; i++) {
        dict_set(vm, dict, list_at(keys, i), value_or(call->at[1], NONE));
    }
    return dict;
}

static Value sequence_method_count(Vm *vm, const Call *call) {
    int64_t count = 0;
    for (size_t i = 0; i < call->self.length; i++) {
        count += value_equals(vm, sequence_at(call->self, i), call->at[0]);
    }
    return value_int(count);
}

static Value sequence_method_index(Vm *vm, const Call *call) {
    Value start = value_int(integer_or(vm, call->at[1], 0));
    size_t end = value_slice(vm, call->self, NONE, call->at[2], NONE).length;
    for (size_t i = value_slice(vm, call->self, NONE, start, NONE).length; i < end; i++) {
        if (value_equals(vm, sequence_at(call->self, i), call->at[0])) {
            return value_int((int64_t)i);
        }
    }
    vm_fail(vm, "'index' did not find the item");
}

const Builtin GLOBAL_FUNCTIONS[] = {
    {"range", function_range, "_ _ _", 1, 0},
    {"dict", function_dict, "**", 0, 0},
    {"namespace", function_namespace, "**", 0, 0},
    {"raise_exception", function_raise_exception, "message", 1, 0},
    {"strftime_now", function_strftime_now, "format", 1, 0},
    {"cycler", function_cycler, "*", 0, 0},
    {"joiner", function_joiner, "sep", 0, 0},
    {0},
};

const Builtin CYCLER_METHODS[] = {
    {"next", cycler_next, "", 0, 0},
    {"reset", cycler_reset, "", 0, 0},
    {0},
};

const Builtin DICT_METHODS[] = {
    {"get", dict_method_get, "_ _", 1, 0},
    {"items", dict_method_view, "", 0, FLAVOR_ITEMS},
    {"keys", dict_method_view, "", 0, FLAVOR_KEYS},
    {"values", dict_method_view, "", 0, FLAVOR_VALUES},
    {"copy", method_copy, "", 0, 0},
    {"fromkeys", dict_method_fromkeys, "_ _", 1, 0},
    {0},
};

const Builtin SEQUENCE_METHODS[] = {
    {"count", sequence_method_count, "_", 1, 0},
    {"index", sequence_method_index, "_ _ _", 1, 0},
    {"copy", method_copy, "", 0, 0},
    {0},
};
