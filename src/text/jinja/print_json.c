// Python's json.dumps. It is apart from base/json_writer because every byte keeps its origin.
#include <math.h>
#include <stdio.h>

#include "text/jinja/collections.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/text.h"

typedef struct {
    Vm *vm;
    const JsonStyle *style;
    Value out;
    int64_t depth;
} Dump;

static bool escape_special(int32_t code, Escape *spelling) {
    static const char letters[] = {['\b'] = 'b', ['\t'] = 't', ['\n'] = 'n', ['\f'] = 'f',
                                   ['\r'] = 'r', ['"'] = '"',  ['\\'] = '\\'};
    if (code >= ' ' && code != '"' && code != '\\') {
        return false;
    }
    if (letters[code]) {
        *spelling = (Escape){{'\\', letters[code]}};
    } else {
        snprintf(spelling->text, sizeof spelling->text, "\\u%04x", code);
    }
    return true;
}

static bool escape_to_ascii(int32_t code, Escape *spelling) {
    if (code < 0x7F) {
        return escape_special(code, spelling);
    }
    if (code < 0x10000) {
        snprintf(spelling->text, sizeof spelling->text, "\\u%04x", code);
    } else {
        snprintf(spelling->text, sizeof spelling->text, "\\u%04x\\u%04x",
                 0xD800 + ((code - 0x10000) >> 10), 0xDC00 + (code & 0x3FF));
    }
    return true;
}

static void dump_string(Dump *dump, Value string) {
    JinjaOrigin origin = origin_of_both(string.origin, string_origin(string));
    string_append_text(dump->vm, &dump->out, "\"", origin);
    string_append_escaped(dump->vm, &dump->out, string,
                          dump->style->ensure_ascii ? escape_to_ascii : escape_special);
    string_append_text(dump->vm, &dump->out, "\"", origin);
}

static Value scalar_text(Vm *vm, Value value) {
    const char *word = NULL;
    if (value.type == TYPE_NONE) {
        word = "null";
    } else if (value.type == TYPE_BOOL) {
        word = value.integer ? "true" : "false";
    } else if (value.type == TYPE_FLOAT && !isfinite(value.real)) {
        word = isnan(value.real) ? "NaN" : value.real < 0 ? "-Infinity" : "Infinity";
    } else if (!is_number(value)) {
        value_reject(vm, value, "expected something that JSON can hold");
    }
    return word ? string_new(vm, slice_of(word), value.origin) : value_to_string(vm, value);
}

// Layout belongs to the container, unless it is itself from the conversation.
static void dump_layout(Dump *dump, Value layout, JinjaOrigin origin) {
    string_append_bytes(dump->vm, &dump->out, string_slice(layout),
                        origin_of_both(string_origin(layout), origin));
}

static void break_line(Dump *dump, JinjaOrigin origin) {
    if (is_present(dump->style->indent)) {
        string_append_text(dump->vm, &dump->out, "\n", origin);
        vm_spend(dump->vm, (size_t)dump->depth);
        for (int64_t i = 0; i < dump->depth; i++) {
            dump_layout(dump, dump->style->indent, origin);
        }
    }
}

static void dump_value(Dump *dump, Value value);

static void dump_container(Dump *dump, Value container) {
    Vm *vm = dump->vm;
    bool is_dict = container.type == TYPE_DICT;
    Value items = list_of(vm, container);
    Value values = is_dict ? dict_view(vm, container, FLAVOR_VALUES) : items;
    if (is_dict && dump->style->sort_keys) {
        values = list_sorted(vm, values, items, false);
        items = list_sorted(vm, items, items, false);
    }
    string_append_text(vm, &dump->out, is_dict ? "{" : "[", container.origin);
    dump->depth++;
    for (size_t i = 0; i < items.length; i++) {
        dump_layout(dump, i > 0 ? dump->style->item_separator : EMPTY_STRING, container.origin);
        break_line(dump, container.origin);
        if (is_dict) {
            Value key = list_at(items, i);
            dump_string(dump, key.type == TYPE_STRING ? key : scalar_text(vm, key));
            dump_layout(dump, dump->style->key_separator, container.origin);
        }
        dump_value(dump, list_at(values, i));
    }
    dump->depth--;
    if (items.length > 0) {
        break_line(dump, container.origin);
    }
    string_append_text(vm, &dump->out, is_dict ? "}" : "]", container.origin);
}

static void dump_value(Dump *dump, Value value) {
    vm_check_stack(dump->vm);
    if (value.type == TYPE_STRING) {
        dump_string(dump, value);
    } else if (value.type == TYPE_DICT || is_list_or_tuple(value)) {
        dump_container(dump, value);
    } else {
        string_append(dump->vm, &dump->out, scalar_text(dump->vm, value));
    }
}

Value value_to_json(Vm *vm, Value value, const JsonStyle *style) {
    Dump dump = {.vm = vm, .style = style, .out = EMPTY_STRING};
    dump_value(&dump, value);
    return dump.out;
}
