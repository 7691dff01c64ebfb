// The % operator on strings.
#include "text/jinja/collections.h"
#include "text/jinja/format.h"
#include "text/jinja/number.h"
#include "text/jinja/print.h"
#include "text/jinja/text.h"

typedef struct {
    Vm *vm;
    Value format;
    size_t at;
    Value source;  // The right operand.
    Value pending; // A list of the arguments not yet used.
} Formatter;

static bool accept(Formatter *formatter, char expected) {
    bool matches = string_byte(formatter->format, formatter->at) == expected;
    formatter->at += matches;
    return matches;
}

static void offer_only(Formatter *formatter, Value argument) {
    formatter->pending = EMPTY_LIST;
    list_append(formatter->vm, &formatter->pending, argument);
}

static Value take_argument(Formatter *formatter) {
    Value pending = formatter->pending;
    if (pending.length == 0) {
        vm_fail(formatter->vm, "the format needs more arguments");
    }
    formatter->pending = list_part(pending, 1, pending.length);
    return list_at(pending, 0);
}

static void read_key(Formatter *formatter) {
    Vm *vm = formatter->vm;
    size_t end = string_find(vm, formatter->format, slice_of(")"), formatter->at);
    if (end == NOT_FOUND || formatter->source.type != TYPE_DICT) {
        vm_fail(vm, "a format with %%(name) needs its ')' and a dict");
    }
    Value key = string_part(formatter->format, formatter->at, end);
    Value found = dict_get(vm, formatter->source, key);
    if (!is_present(found)) {
        vm_fail(vm, "the format needs the key '%.*s'", SLICE_ARGS(string_slice(key)));
    }
    offer_only(formatter, found);
    formatter->at = end + 1;
}

static int64_t read_count(Formatter *formatter) {
    if (!accept(formatter, '*')) {
        return format_read_count(formatter->vm, formatter->format, &formatter->at, 0);
    }
    int64_t count = expect_integer(formatter->vm, take_argument(formatter));
    return count < -INT32_MAX ? -INT32_MAX : count;
}

static FieldStyle read_style(Formatter *formatter) {
    FieldStyle style = {.align = '>', .precision = -1};
    style.origin = string_span_at(formatter->format, formatter->at - 1).origin;
    bool fills_with_zeros = false;
    for (;;) {
        if (accept(formatter, '-')) {
            style.align = '<';
        } else if (accept(formatter, '+')) {
            style.sign = '+';
        } else if (accept(formatter, ' ')) {
            style.sign = style.sign == '+' ? '+' : ' ';
        } else if (accept(formatter, '#')) {
            style.is_alternate = true;
        } else if (accept(formatter, '0')) {
            fills_with_zeros = true;
        } else {
            break;
        }
    }
    style.width = read_count(formatter);
    if (style.width < 0) {
        style.width = -style.width;
        style.align = '<';
    }
    if (accept(formatter, '.')) {
        style.precision = read_count(formatter);
        style.precision = style.precision < 0 ? 0 : style.precision;
    }
    (void)(accept(formatter, 'h') || accept(formatter, 'l') || accept(formatter, 'L'));
    style.type = string_byte(formatter->format, formatter->at++);
    if (!style.type || !strchr("srac"
                               "diuoxX"
                               "eEfFgG",
                               style.type)) {
        vm_fail(formatter->vm, "a %% in a format is not followed by a known type");
    }
    if (fills_with_zeros && style.align == '>' && !strchr("srac", style.type)) {
        style.align = '=';
        style.fill = string_new(formatter->vm, slice_of("0"), style.origin);
    }
    return style;
}

static Value format_argument(Formatter *formatter, Value value, FieldStyle *style) {
    Vm *vm = formatter->vm;
    bool escapes = is_markup(formatter->format);
    if (strchr("sra", style->type)) {
        bool is_safe = !escapes || (style->type == 's' && is_markup(value));
        Value text = value_convert(vm, value, style->type);
        return format_text(vm, is_safe ? text : value_escape(vm, text), style);
    }
    if (style->type == 'c') {
        style->precision = -1;
        if (value.type == TYPE_STRING && string_count(vm, value) == 1 && !escapes) {
            return format_text(vm, value, style);
        }
    }
    if (escapes && value.type == TYPE_STRING) {
        bool is_whole = strchr("diu", style->type);
        value = value_or(is_whole ? number_parse_int(vm, value, 10) : number_parse_float(vm, value),
                         value);
    }
    if (strchr("diu", style->type)) {
        value = number_truncate(vm, value);
    } else if (strchr("oxX", style->type)) {
        expect_integer(vm, value);
    }
    return format_number(vm, value, style);
}

Value format_percent(Vm *vm, Value format, Value values) {
    Formatter formatter = {.vm = vm, .format = format, .source = values, .pending = values};
    if (values.type != TYPE_TUPLE) {
        offer_only(&formatter, values);
    }
    Value result = with_flavor(EMPTY_STRING, format.flavor);
    for (size_t at; (at = string_find(vm, format, slice_of("%"), formatter.at)) != NOT_FOUND;) {
        string_append(vm, &result, string_part(format, formatter.at, at));
        formatter.at = at + 1;
        if (accept(&formatter, '%')) {
            string_append(vm, &result, string_part(format, at, at + 1));
            continue;
        }
        if (accept(&formatter, '(')) {
            read_key(&formatter);
        }
        FieldStyle style = read_style(&formatter);
        string_append(vm, &result, format_argument(&formatter, take_argument(&formatter), &style));
        vm_spend(vm, formatter.at - at);
    }
    string_append(vm, &result, string_from(format, formatter.at));
    // Python takes anything else that has items for a mapping, which need not be used.
    bool may_be_unused = values.type == TYPE_DICT || values.type == TYPE_LIST ||
                         values.type == TYPE_RANGE || values.type == TYPE_UNDEFINED;
    if (formatter.pending.length > 0 && !may_be_unused) {
        vm_fail(vm, "the format does not use all its arguments");
    }
    return result;
}
