// Filters that turn values into text, or change text.
#include <stdio.h>

#include "base/utf8.h"
#include "text/jinja/builtins.h"
#include "text/jinja/format.h"
#include "text/jinja/number.h"
#include "text/jinja/unicode.h"

static Value filter_string(Vm *vm, const Call *call) {
    return value_to_string(vm, call->self);
}

static Value filter_safe(Vm *vm, const Call *call) {
    return with_flavor(value_to_string(vm, call->self), FLAVOR_MARKUP);
}

static Value filter_escape(Vm *vm, const Call *call) {
    return value_escape(vm, call->self);
}

static Value filter_forceescape(Vm *vm, const Call *call) {
    return value_escape(vm, value_to_plain_string(vm, call->self));
}

static Value filter_trim(Vm *vm, const Call *call) {
    return string_strip(vm, value_to_string(vm, call->self), call->at[0], SIDE_BOTH);
}

static Value filter_recase(Vm *vm, const Call *call) {
    return string_recase(vm, value_to_string(vm, call->self), (Recasing)call->variant);
}

static bool separates_title_words(int32_t code) {
    return unicode_is_space(code) || (code > 0 && code < 0x80 && strchr("-({[<", code));
}

// Unlike the method, it does not begin a word after an apostrophe or a digit.
static Value filter_title(Vm *vm, const Call *call) {
    Value result = EMPTY_STRING;
    for (Value rest = value_to_string(vm, call->self); rest.length > 0;) {
        Character first = string_character_at(rest, 0);
        size_t end = first.size;
        while (!separates_title_words(first.code) && end < rest.length &&
               !separates_title_words(string_character_at(rest, end).code)) {
            end += string_character_at(rest, end).size;
        }
        string_append(vm, &result,
                      string_recase(vm, string_part(rest, 0, first.size), RECASE_UPPER));
        string_append(vm, &result,
                      string_recase(vm, string_part(rest, first.size, end), RECASE_LOWER));
        rest = string_from(rest, end);
    }
    return result;
}

static Value filter_replace(Vm *vm, const Call *call) {
    return string_replace(vm, value_to_plain_string(vm, call->self),
                          value_to_string(vm, call->at[0]), value_to_string(vm, call->at[1]),
                          is_set(call->at[2]) ? expect_integer(vm, call->at[2]) : -1);
}

static Value filter_format(Vm *vm, const Call *call) {
    if (call->all.positional.length > 0 && is_present(call->all.keywords)) {
        vm_fail(vm, "'format' takes positional or keyword arguments, not both");
    }
    return format_percent(vm, value_to_string(vm, call->self),
                          value_or(call->all.keywords, call->all.positional));
}

static Value filter_tojson(Vm *vm, const Call *call) {
    JsonStyle style = {
        .ensure_ascii = value_is_true(call->at[0]),
        .sort_keys = value_is_true(call->at[3]),
    };
    Value indent = call->at[1];
    if (is_set(indent) && call->self.type != TYPE_STRING) {
        style.indent = indent.type == TYPE_STRING
                           ? indent
                           : value_combine(vm, OPERATOR_MULTIPLY, string_literal(vm, " "), indent);
    }
    if (is_set(call->at[2])) {
        Value separators = list_unpack(vm, call->at[2], 2);
        style.item_separator = expect_string(vm, list_at(separators, 0));
        style.key_separator = expect_string(vm, list_at(separators, 1));
    } else {
        style.item_separator = string_literal(vm, is_set(indent) ? "," : ", ");
        style.key_separator = string_literal(vm, ": ");
    }
    return value_to_json(vm, call->self, &style);
}

static Value filter_wordcount(Vm *vm, const Call *call) {
    Value string = value_to_string(vm, call->self);
    vm_spend(vm, string.length);
    int64_t count = 0;
    bool in_word = false;
    for (size_t at = 0; at < string.length;) {
        Character character = string_character_at(string, at);
        bool is_word = character.code == '_' || unicode_is_alphanumeric(character.code);
        count += is_word && !in_word;
        in_word = is_word;
        at += character.size;
    }
    return value_int(count);
}

static bool escape_in_path(int32_t code, Escape *spelling) {
    if (code > 0 && code < 0x80 && (digit_value((char)code) < 36 || strchr("_.-~/", code))) {
        return false;
    }
    char bytes[4];
    size_t size = utf8_encode(code, bytes);
    for (size_t i = 0; i < size; i++) {
        snprintf(spelling->text + 3 * i, sizeof "%00", "%%%02X", (uint8_t)bytes[i]);
    }
    return true;
}

static bool escape_in_query(int32_t code, Escape *spelling) {
    *spelling = code == ' ' ? (Escape){"+"} : (Escape){"%2F"};
    return code == ' ' || code == '/' || escape_in_path(code, spelling);
}

static Value filter_urlencode(Vm *vm, const Call *call) {
    Value value = call->self;
    Value result = EMPTY_STRING;
    if (value.type == TYPE_STRING || !value_is_iterable(value)) {
        string_append_escaped(vm, &result, value_to_string(vm, value), escape_in_path);
        return result;
    }
    Value pairs = value.type == TYPE_DICT ? dict_view(vm, value, FLAVOR_ITEMS) : list_of(vm, value);
    for (size_t i = 0; i < pairs.length; i++) {
        Value pair = list_unpack(vm, list_at(pairs, i), 2);
        string_append_text(vm, &result, i > 0 ? "&" : "", value.origin);
        string_append_escaped(vm, &result, value_to_string(vm, list_at(pair, 0)), escape_in_query);
        string_append_text(vm, &result, "=", value.origin);
        string_append_escaped(vm, &result, value_to_string(vm, list_at(pair, 1)), escape_in_query);
    }
    return result;
}

static Value filter_xmlattr(Vm *vm, const Call *call) {
    Value dict = call->self;
    if (dict.type != TYPE_DICT) {
        value_reject(vm, dict, "expected a dict");
    }
    Value result = EMPTY_STRING;
    for (size_t i = 0; i < dict_count(dict); i++) {
        Value value = dict_value(dict, i);
        if (value.type == TYPE_NONE || value.type == TYPE_UNDEFINED) {
            continue;
        }
        Value key = expect_string(vm, dict_key(dict, i));
        for (const char *forbidden = " \t\n\v\f\r/>="; *forbidden; forbidden++) {
            if (string_find(vm, key, (Slice){forbidden, 1}, 0) != NOT_FOUND) {
                vm_fail(vm, "'%.*s' cannot name an XML attribute", SLICE_ARGS(string_slice(key)));
            }
        }
        string_append_text(vm, &result, " ", dict.origin);
        string_append(vm, &result, value_escape(vm, key));
        string_append_text(vm, &result, "=\"", dict.origin);
        string_append(vm, &result, value_escape(vm, value));
        string_append_text(vm, &result, "\"", dict.origin);
    }
    bool keeps_space = value_is_true(value_or(call->at[0], value_bool(true)));
    return string_from(result, !keeps_space && result.length > 0);
}

const Builtin TEXT_FILTERS[] = {
    {"string", filter_string, "", 0, 0},
    {"safe", filter_safe, "", 0, 0},
    {"escape", filter_escape, "", 0, 0},
    {"e", filter_escape, "", 0, 0},
    {"forceescape", filter_forceescape, "", 0, 0},
    {"trim", filter_trim, "chars", 0, 0},
    {"lower", filter_recase, "", 0, RECASE_LOWER},
    {"upper", filter_recase, "", 0, RECASE_UPPER},
    {"capitalize", filter_recase, "", 0, RECASE_CAPITALIZE},
    {"title", filter_title, "", 0, 0},
    {"replace", filter_replace, "old new count", 2, 0},
    {"format", filter_format, "**", 0, 0},
    {"tojson", filter_tojson, "ensure_ascii indent separators sort_keys", 0, 0},
    {"wordcount", filter_wordcount, "", 0, 0},
    {"urlencode", filter_urlencode, "", 0, 0},
    {"xmlattr", filter_xmlattr, "autospace", 0, 0},
    {0},
};
