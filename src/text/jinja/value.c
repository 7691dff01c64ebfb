// What every value has: a type's name and a truth. Also values made from JSON.
#include "text/jinja/value.h"

#include "text/jinja/collections.h"
#include "text/jinja/number.h"
#include "text/jinja/text.h"

const char *value_type_name(Value value) {
    static const char *const names[] = {
        [TYPE_ABSENT] = "nothing",
        [TYPE_NONE] = "NoneType",
        [TYPE_BOOL] = "bool",
        [TYPE_INT] = "int",
        [TYPE_FLOAT] = "float",
        [TYPE_UNDEFINED] = "Undefined",
        [TYPE_BIG_INT] = "int past 64 bits",
        [TYPE_STRING] = "str",
        [TYPE_LIST] = "list",
        [TYPE_TUPLE] = "tuple",
        [TYPE_RANGE] = "range",
        [TYPE_DICT] = "dict",
        [TYPE_NAMESPACE] = "Namespace",
        [TYPE_ITERATOR] = "generator",
        [TYPE_LOOP] = "LoopContext",
        [TYPE_MACRO] = "Macro",
        [TYPE_FUNCTION] = "function",
        [TYPE_CYCLER] = "Cycler",
        [TYPE_INTERNAL] = "object",
    };
    if (value.type == TYPE_VIEW) {
        return value.flavor == FLAVOR_KEYS     ? "dict_keys"
               : value.flavor == FLAVOR_VALUES ? "dict_values"
                                               : "dict_items";
    }
    return names[value.type];
}

bool value_is_true(Value value) {
    switch (value.type) {
    case TYPE_ABSENT:
    case TYPE_NONE:
    case TYPE_UNDEFINED:
        return false;
    case TYPE_BOOL:
    case TYPE_INT:
        return value.integer != 0;
    case TYPE_FLOAT:
        return value.real != 0;
    case TYPE_STRING:
    case TYPE_LIST:
    case TYPE_TUPLE:
    case TYPE_VIEW:
    case TYPE_RANGE:
        return value.length > 0;
    case TYPE_DICT:
        return dict_count(value) > 0;
    default:
        return true;
    }
}

void value_reject(Vm *vm, Value value, const char *expected) {
    if (value.type != TYPE_UNDEFINED) {
        vm_fail(vm, "%s, not %s", expected, value_type_name(value));
    }
    Slice name = string_slice(value);
    if (name.length == 0) {
        vm_fail(vm, "%s, not an undefined value", expected);
    }
    if (value.flavor == FLAVOR_UNSAFE) {
        vm_fail(vm, "'%.*s' is not allowed: templates cannot change lists or dicts",
                SLICE_ARGS(name));
    }
    vm_fail(vm, "%s'%.*s' is undefined", value.flavor == FLAVOR_MEMBER ? "the attribute " : "",
            SLICE_ARGS(name));
}

Value expect_string(Vm *vm, Value value) {
    if (value.type != TYPE_STRING) {
        value_reject(vm, value, "expected a string");
    }
    return value;
}

int64_t expect_integer(Vm *vm, Value value) {
    if (!is_integer(value)) {
        value_reject(vm, value, "expected an integer");
    }
    return value.integer;
}

int64_t integer_or(Vm *vm, Value value, int64_t fallback) {
    return is_present(value) ? expect_integer(vm, value) : fallback;
}

static Value from_json(Vm *vm, const Json *json, JinjaOrigin origin,
                       bool (*vouches_for)(const JsonMember *)) {
    vm_check_stack(vm);
    Value value = NONE;
    switch (json->type) {
    case JSON_NULL:
        break;
    case JSON_BOOL:
        value = value_bool(json->boolean);
        break;
    case JSON_NUMBER:
        value = string_new(vm, json->text, origin);
        value = value_or(number_parse_int(vm, value, 10), number_parse_float(vm, value));
        break;
    case JSON_STRING:
        value = string_new(vm, json->text, origin);
        break;
    case JSON_ARRAY:
        value = list_with_room(vm, json->count);
        for (size_t i = 0; i < json->count; i++) {
            list_append(vm, &value, from_json(vm, &json->items[i], origin, NULL));
        }
        break;
    case JSON_OBJECT:
        value = dict_new(vm);
        value.dict->entries = list_with_room(vm, 2 * json->count);
        for (size_t i = 0; i < json->count; i++) {
            const JsonMember *member = &json->members[i];
            bool trusted = vouches_for && vouches_for(member);
            dict_set(vm, value, string_new(vm, member->key, origin),
                     from_json(vm, &member->value, trusted ? JINJA_FROM_TEMPLATE : origin, NULL));
        }
        break;
    }
    return with_origin(value, origin);
}

Value value_from_variable(Vm *vm, const JinjaVariable *variable) {
    const Json *json = variable->value;
    if (!json) {
        return NONE;
    }
    if (!variable->numbers_items || json->type != JSON_ARRAY) {
        return from_json(vm, json, variable->origin, NULL);
    }
    Value list = with_origin(EMPTY_LIST, variable->origin);
    for (size_t i = 0; i < json->count; i++) {
        JinjaOrigin origin = variable->origin + (JinjaOrigin)i;
        list_append(vm, &list, from_json(vm, &json->items[i], origin, variable->vouches_for));
    }
    return list;
}
