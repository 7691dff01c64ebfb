// Finding built-in functions and matching arguments to their parameters.
#include "text/jinja/builtins.h"

#include "text/jinja/number.h"

const Builtin *builtin_search(const Builtin *table, Slice name) {
    for (; table->name && name.length > 0; table++) {
        if (table->name[0] == name.bytes[0] && slice_is(name, table->name)) {
            return table;
        }
    }
    return NULL;
}

const Builtin *builtin_find(BuiltinKind kind, Slice name) {
    static const Builtin *const filters[] = {TEXT_FILTERS, SEQUENCE_FILTERS, LAZY_FILTERS,
                                             NUMBER_FILTERS, LAYOUT_FILTERS};
    if (kind == BUILTIN_TEST) {
        return builtin_search(VALUE_TESTS, name);
    }
    const Builtin *found = NULL;
    for (size_t i = 0; !found && i < COUNT_OF(filters); i++) {
        found = builtin_search(filters[i], name);
    }
    return found;
}

const Builtin *builtin_require(Vm *vm, BuiltinKind kind, Value name) {
    const Builtin *found = builtin_find(kind, string_slice(expect_string(vm, name)));
    if (!found) {
        vm_fail(vm, "there is no %s named '%.*s'", kind == BUILTIN_TEST ? "test" : "filter",
                SLICE_ARGS(string_slice(name)));
    }
    return found;
}

const Builtin *method_find(Value value, Slice name) {
    const Builtin *found;
    switch (value.type) {
    case TYPE_STRING:
        found = builtin_search(STRING_METHODS, name);
        return found ? found : builtin_search(STRING_QUERIES, name);
    case TYPE_DICT:
        return builtin_search(DICT_METHODS, name);
    case TYPE_LIST:
    case TYPE_TUPLE:
    case TYPE_RANGE:
        return value.type == TYPE_LIST || !slice_is(name, "copy")
                   ? builtin_search(SEQUENCE_METHODS, name)
                   : NULL;
    case TYPE_CYCLER:
        return builtin_search(CYCLER_METHODS, name);
    case TYPE_FUNCTION: // For dict.fromkeys.
        return strcmp(value.function->builtin->name, "dict") == 0 && slice_is(name, "fromkeys")
                   ? builtin_search(DICT_METHODS, name)
                   : NULL;
    default:
        return NULL;
    }
}

Value function_new(Vm *vm, const Builtin *builtin, Value self) {
    Function *function = heap_alloc(vm, sizeof *function, 1);
    function->self = self;
    function->builtin = builtin;
    return value_object(TYPE_FUNCTION, function);
}

static Value find_keyword(Value keywords, Slice name) {
    for (size_t i = 0; i < dict_count(keywords); i++) {
        if (slice_equal(string_slice(dict_key(keywords, i)), name) && !slice_is(name, "_")) {
            return dict_value(keywords, i);
        }
    }
    return ABSENT;
}

static bool match_parameters(const Builtin *builtin, Call *call) {
    Value positional = call->all.positional;
    size_t matched = 0;
    const char *names = builtin->parameters;
    for (size_t i = 0; *names; i++) {
        Slice name = {names, strcspn(names, " ")};
        names += name.length + (names[name.length] == ' ');
        call->at[i] =
            i < positional.length ? list_at(positional, i) : find_keyword(call->all.keywords, name);
        if (!is_present(call->at[i]) && i < (size_t)builtin->required) {
            return false;
        }
        matched += is_present(call->at[i]);
    }
    return matched == positional.length + dict_count(call->all.keywords);
}

Value builtin_call(Vm *vm, const Builtin *builtin, Value self, const Arguments *arguments) {
    vm_spend(vm, 2);
    Call call = {.self = self, .all = *arguments, .variant = builtin->variant};
    const char *parameters = builtin->parameters;
    if (parameters[0] != '*' && !match_parameters(builtin, &call)) {
        vm_fail(vm, "wrong arguments for %s(%s), which needs %d", builtin->name, parameters,
                builtin->required);
    }
    if (is_present(arguments->keywords) && strcmp(parameters, "*") == 0) {
        vm_fail(vm, "'%s' takes no keyword arguments", builtin->name);
    }
    return builtin->function(vm, &call);
}

static Value follow_step(Vm *vm, Value item, Value key, Value fallback) {
    item = value_item(vm, item, key);
    return item.type == TYPE_UNDEFINED && is_set(fallback) ? fallback : item;
}

Value follow_path(Vm *vm, Value item, Value path, Value fallback) {
    if (path.type != TYPE_STRING) {
        return is_set(path) ? follow_step(vm, item, path, fallback) : item;
    }
    for (size_t start = 0; start <= path.length;) {
        size_t end = size_min(string_find(vm, path, slice_of("."), start), path.length);
        Value key = string_part(path, start, end);
        if (digit_value(string_byte(key, 0)) < 10) {
            key = value_or(number_parse_int(vm, key, 10), key);
        }
        item = follow_step(vm, item, key, fallback);
        start = end + 1;
    }
    return item;
}

Value comparison_key(Vm *vm, Value value, Value case_sensitive) {
    return value.type == TYPE_STRING && !value_is_true(case_sensitive)
               ? string_recase(vm, value, RECASE_LOWER)
               : value;
}
