// The format method of strings.
#include "text/jinja/collections.h"
#include "text/jinja/format.h"
#include "text/jinja/number.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/text.h"

typedef struct {
    Vm *vm;
    Value positional;
    Value named;
    bool escapes;
    int64_t next_position;
    bool has_numbered_fields;
} Formatter;

static bool is_one_of(char character, const char *set) {
    return character && strchr(set, character);
}

// Takes the character at `*at` if it is in `set`; otherwise gives 0.
static char accept(Value text, size_t *at, const char *set) {
    return (char)(is_one_of(string_byte(text, *at), set) ? string_byte(text, (*at)++) : 0);
}

static size_t find_any(Value text, size_t at, const char *set) {
    while (at < text.length && !is_one_of(string_byte(text, at), set)) {
        at++;
    }
    return at;
}

// [[fill]align][sign][#][0][width][grouping][.precision][type]
static FieldStyle read_style(Vm *vm, Value spec, bool is_text) {
    FieldStyle style = {.precision = -1, .origin = string_origin(spec)};
    size_t at = string_character_at(spec, 0).size;
    if (is_one_of(string_byte(spec, at), "<>^=")) {
        style.fill = string_part(spec, 0, at);
    } else {
        at = 0;
    }
    style.align = accept(spec, &at, "<>^=");
    style.sign = accept(spec, &at, "+- ");
    style.is_alternate = accept(spec, &at, "#");
    if (!is_present(style.fill) && accept(spec, &at, "0")) {
        style.fill = string_part(spec, at - 1, at);
        style.align = (char)(style.align || is_text ? style.align : '=');
    }
    style.width = format_read_count(vm, spec, &at, 0);
    style.grouping = accept(spec, &at, ",_");
    bool has_point = accept(spec, &at, ".");
    style.precision = has_point ? format_read_count(vm, spec, &at, -1) : -1;
    style.type = accept(spec, &at, "sbcdoxXneEfFgG%");
    if (at < spec.length || (has_point && style.precision < 0)) {
        vm_fail(vm, "'%.*s' is not a format specification", SLICE_ARGS(string_slice(spec)));
    }
    return style;
}

static bool style_suits(const FieldStyle *style, Value value) {
    if (value.type == TYPE_STRING) {
        return (!style->type || style->type == 's') && !style->sign && !style->is_alternate &&
               !style->grouping && style->align != '=';
    }
    if (!is_number(value) || style->type == 's' ||
        (style->grouping && is_one_of(style->type, style->grouping == ',' ? "bcoxXn" : "cn"))) {
        return false;
    }
    if (value.type == TYPE_FLOAT) {
        return !is_one_of(style->type, "bcdoxX");
    }
    return is_one_of(style->type, "eEfFgG%") ||
           (style->precision < 0 && (style->type != 'c' || (!style->sign && !style->is_alternate)));
}

static Value apply_spec(Formatter *formatter, Value value, Value spec) {
    Vm *vm = formatter->vm;
    if (spec.length == 0) {
        return value_to_string(vm, value);
    }
    FieldStyle style = read_style(vm, spec, value.type == TYPE_STRING);
    if (!style_suits(&style, value) || (formatter->escapes && is_markup(value))) {
        vm_fail(vm, "the format '%.*s' does not suit a %s", SLICE_ARGS(string_slice(spec)),
                value_type_name(value));
    }
    return is_number(value) ? format_number(vm, value, &style) : format_text(vm, value, &style);
}

static Value key_of(Vm *vm, Value text) {
    size_t end = 0;
    int64_t number = format_read_count(vm, text, &end, -1);
    return number >= 0 && end == text.length ? value_int(number) : text;
}

static Value find_argument(Formatter *formatter, Value name) {
    Vm *vm = formatter->vm;
    Value key = name.length > 0 ? key_of(vm, name) : value_int(formatter->next_position++);
    formatter->has_numbered_fields |= name.length > 0 && key.type == TYPE_INT;
    if (formatter->has_numbered_fields && formatter->next_position > 0) {
        vm_fail(vm, "a format cannot have both numbered and unnumbered fields");
    }
    Value found = ABSENT;
    if (key.type == TYPE_INT && key.integer < formatter->positional.length) {
        found = list_at(formatter->positional, (size_t)key.integer);
    } else if (key.type == TYPE_STRING && formatter->named.type == TYPE_DICT) {
        found = dict_get(vm, formatter->named, key);
    }
    if (!is_present(found)) {
        vm_fail(vm, "the format's field {%.*s} has no argument", SLICE_ARGS(string_slice(name)));
    }
    return found;
}

static Value expand(Formatter *formatter, Value format, int depth);

// name[.attribute or [item]...][!conversion][:spec]
static Value expand_field(Formatter *formatter, Value field, int depth) {
    Vm *vm = formatter->vm;
    size_t at = find_any(field, 0, ".[!:");
    Value value = find_argument(formatter, string_part(field, 0, at));
    for (char step; (step = accept(field, &at, ".["));) {
        size_t end = find_any(field, at, step == '.' ? ".[!:" : "]");
        Value name = string_part(field, at, end);
        value = step == '.' ? value_attribute(vm, value, name)
                            : value_item(vm, value, key_of(vm, name));
        at = end + (step == '[');
    }
    if (string_byte(field, at) == '!' && is_one_of(string_byte(field, at + 1), "sra")) {
        value = value_convert(vm, value, string_byte(field, at + 1));
        at += 2;
    }
    if (at != field.length && !accept(field, &at, ":")) {
        vm_fail(vm, "{%.*s} is not a format's field", SLICE_ARGS(string_slice(field)));
    }
    Value text = apply_spec(formatter, value, expand(formatter, string_from(field, at), depth + 1));
    return formatter->escapes ? value_escape(vm, text) : text;
}

static size_t find_closing_brace(Vm *vm, Value format, size_t at) {
    for (size_t open = 0; (at = find_any(format, at, "{}")) < format.length; at++) {
        open += string_byte(format, at) == '{' ? 1 : -1;
        if (open == 0) {
            return at;
        }
    }
    vm_fail(vm, "a format's braces do not match");
}

static Value expand(Formatter *formatter, Value format, int depth) {
    Vm *vm = formatter->vm;
    if (depth > 2) {
        vm_fail(vm, "a format's fields are nested too deeply");
    }
    vm_spend(vm, format.length);
    Value result = EMPTY_STRING;
    for (size_t at; (at = find_any(format, 0, "{}")) < format.length;) {
        bool is_doubled = string_byte(format, at + 1) == string_byte(format, at);
        string_append(vm, &result, string_part(format, 0, at + is_doubled));
        size_t end = is_doubled ? at + 1 : find_closing_brace(vm, format, at);
        if (!is_doubled && string_byte(format, at) == '}') {
            vm_fail(vm, "a format's braces do not match");
        }
        if (!is_doubled) {
            string_append(vm, &result,
                          expand_field(formatter, string_part(format, at + 1, end), depth));
        }
        format = string_from(format, end + 1);
    }
    string_append(vm, &result, format);
    return result;
}

Value format_braces(Vm *vm, Value format, Value positional, Value named) {
    Formatter formatter = {vm, positional, named, is_markup(format), 0, false};
    return with_flavor(expand(&formatter, format, 0), format.flavor);
}
