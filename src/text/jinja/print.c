// Python's str and repr.
#include "text/jinja/print.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/json_writer.h"
#include "text/jinja/collections.h"
#include "text/jinja/interpreter.h"
#include "text/jinja/text.h"
#include "text/jinja/unicode.h"

static bool spell(Escape *spelling, const char *text) {
    if (text) {
        memcpy(spelling->text, text, strlen(text) + 1);
    }
    return text != NULL;
}

static bool spell_by_number(int32_t code, Escape *spelling) {
    const char *format = code < 0x100 ? "\\x%02x" : code < 0x10000 ? "\\u%04x" : "\\U%08x";
    snprintf(spelling->text, sizeof spelling->text, format, code);
    return true;
}

static bool escape_in_double_quotes(int32_t code, Escape *spelling) {
    const char *named = code == '\\'   ? "\\\\"
                        : code == '\n' ? "\\n"
                        : code == '\r' ? "\\r"
                        : code == '\t' ? "\\t"
                                       : NULL;
    return spell(spelling, named) ||
           (!unicode_is_printable(code) && spell_by_number(code, spelling));
}

static bool escape_in_single_quotes(int32_t code, Escape *spelling) {
    return code == '\'' ? spell(spelling, "\\'") : escape_in_double_quotes(code, spelling);
}

static bool escape_wide(int32_t code, Escape *spelling) {
    return code >= 0x80 && spell_by_number(code, spelling);
}

static bool escape_for_html(int32_t code, Escape *spelling) {
    static const char *const entities[] = {
        ['"'] = "&#34;", ['&'] = "&amp;", ['\''] = "&#39;", ['<'] = "&lt;", ['>'] = "&gt;"};
    return code <= '>' && spell(spelling, entities[code]);
}

static void print_quoted(Vm *vm, Value *out, Value string) {
    Slice text = string_slice(string);
    bool doubled = memchr(text.bytes, '\'', text.length) && !memchr(text.bytes, '"', text.length);
    JinjaOrigin origin = origin_of_both(string.origin, string_origin(string));
    string_append_text(vm, out, is_markup(string) ? "Markup(" : "", origin);
    string_append_text(vm, out, doubled ? "\"" : "'", origin);
    string_append_escaped(vm, out, string,
                          doubled ? escape_in_double_quotes : escape_in_single_quotes);
    string_append_text(vm, out, doubled ? "\"" : "'", origin);
    string_append_text(vm, out, is_markup(string) ? ")" : "", origin);
}

static void print_repr(Vm *vm, Value *out, Value value);

static void print_items(Vm *vm, Value *out, Value list, const char *open, const char *close) {
    string_append_text(vm, out, open, list.origin);
    for (size_t i = 0; i < list.length; i++) {
        string_append_text(vm, out, i > 0 ? ", " : "", list.origin);
        print_repr(vm, out, list_at(list, i));
    }
    string_append_text(vm, out, close, list.origin);
}

static void print_entries(Vm *vm, Value *out, Value dict, const char *open, const char *close) {
    string_append_text(vm, out, open, dict.origin);
    for (size_t i = 0; i < dict_count(dict); i++) {
        string_append_text(vm, out, i > 0 ? ", " : "", dict.origin);
        print_repr(vm, out, dict_key(dict, i));
        string_append_text(vm, out, ": ", dict.origin);
        print_repr(vm, out, dict_value(dict, i));
    }
    string_append_text(vm, out, close, dict.origin);
}

// Where Python would give an address, this gives only the type.
static void print_simple(Vm *vm, Value *out, Value value) {
    size_t length = value.type == TYPE_LOOP ? loop_length(vm, value.loop) : 0;
    Buffer *text = vm_scratch(vm);
    switch (value.type) {
    case TYPE_NONE:
        buffer_append_text(text, "None");
        break;
    case TYPE_UNDEFINED:
        buffer_append_text(text, "Undefined");
        break;
    case TYPE_BOOL:
        buffer_append_text(text, value.integer ? "True" : "False");
        break;
    case TYPE_INT:
        buffer_printf(text, "%" PRId64, value.integer);
        break;
    case TYPE_FLOAT:
        vm_spend(vm, 200);
        json_append_python_float(text, value.real);
        break;
    case TYPE_RANGE:
        buffer_printf(text, "range(%" PRId64 ", %" PRId64, value.range->start, value.range->stop);
        buffer_printf(text, value.range->step == 1 ? ")" : ", %" PRId64 ")", value.range->step);
        break;
    case TYPE_LOOP:
        buffer_printf(text, "<LoopContext %zu/%zu>", value.loop->index, length);
        break;
    case TYPE_MACRO:
        buffer_printf(text, "<Macro '%.*s'>",
                      SLICE_ARGS(string_slice(value.macro->definition->value)));
        break;
    default:
        buffer_printf(text, "<%s object>", value_type_name(value));
    }
    vm_spend(vm, 10);
    string_append_bytes(vm, out, vm_scratch_text(vm), value.origin);
}

static void print_repr(Vm *vm, Value *out, Value value) {
    vm_check_stack(vm);
    switch (value.type) {
    case TYPE_BIG_INT:
        string_append(vm, out, value);
        break;
    case TYPE_STRING:
        print_quoted(vm, out, value);
        break;
    case TYPE_LIST:
        print_items(vm, out, value, "[", "]");
        break;
    case TYPE_TUPLE:
        print_items(vm, out, value, "(", value.length == 1 ? ",)" : ")");
        break;
    case TYPE_VIEW:
        string_append_text(vm, out, value_type_name(value), value.origin);
        print_items(vm, out, value, "([", "])");
        break;
    case TYPE_DICT:
        print_entries(vm, out, value, "{", "}");
        break;
    case TYPE_NAMESPACE:
        print_entries(vm, out, value, "<Namespace {", "}>");
        break;
    default:
        print_simple(vm, out, value);
    }
}

void print_value(Vm *vm, Value *out, Value value) {
    if (value.type == TYPE_STRING) {
        string_append(vm, out, value);
    } else if (value.type != TYPE_UNDEFINED) {
        print_repr(vm, out, value);
    }
}

Value value_to_string(Vm *vm, Value value) {
    return value.type == TYPE_STRING ? value : value_to_plain_string(vm, value);
}

Value value_to_plain_string(Vm *vm, Value value) {
    Value string = EMPTY_STRING;
    print_value(vm, &string, value);
    return string;
}

Value value_escape(Vm *vm, Value value) {
    if (is_markup(value)) {
        return value;
    }
    Value markup = with_flavor(EMPTY_STRING, FLAVOR_MARKUP);
    string_append_escaped(vm, &markup, value_to_string(vm, value), escape_for_html);
    return markup;
}

Value value_convert(Vm *vm, Value value, char conversion) {
    Value text = EMPTY_STRING;
    (conversion == 's' ? print_value : print_repr)(vm, &text, value);
    if (conversion != 'a') {
        return text;
    }
    Value ascii = EMPTY_STRING;
    string_append_escaped(vm, &ascii, text, escape_wide);
    return ascii;
}
