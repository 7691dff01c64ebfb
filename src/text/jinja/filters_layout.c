// Filters that fit text to lines and widths.
#include "text/jinja/builtins.h"
#include "text/jinja/unicode.h"

static Value filter_center(Vm *vm, const Call *call) {
    return string_center(vm, value_to_string(vm, call->self), integer_or(vm, call->at[0], 80),
                         string_literal(vm, " "));
}

static Value filter_indent(Vm *vm, const Call *call) {
    Value string = expect_string(vm, call->self);
    Value indent = value_or(call->at[0], value_int(4));
    if (indent.type != TYPE_STRING) {
        indent = value_combine(vm, OPERATOR_MULTIPLY, string_literal(vm, " "), indent);
    }
    Value newline = string_literal(vm, "\n");
    string_append(vm, &string, newline);
    Value lines = string_split_lines(vm, string, false);
    Value result = with_flavor(EMPTY_STRING, string.flavor);
    for (size_t i = 0; i < lines.length; i++) {
        Value line = list_at(lines, i);
        if (i > 0) {
            Value before = list_at(lines, i - 1);
            JinjaSpan end = string_span_at(string, before.start + before.length - string.start);
            string_append_text(vm, &result, "\n", end.origin);
        }
        if (i == 0 ? value_is_true(call->at[1]) : line.length > 0 || value_is_true(call->at[2])) {
            string_append(vm, &result, indent);
        }
        string_append(vm, &result, line);
    }
    return result;
}

static Value filter_truncate(Vm *vm, const Call *call) {
    int64_t length = integer_or(vm, call->at[0], 255);
    Value end = value_or(call->at[2], string_literal(vm, "..."));
    int64_t end_length = (int64_t)value_length(vm, end);
    int64_t leeway = is_set(call->at[3]) ? expect_integer(vm, call->at[3]) : 5;
    if (length < end_length || leeway < 0) {
        vm_fail(vm, "'truncate' needs room for its ending, and a leeway that is not negative");
    }
    if ((int64_t)value_length(vm, call->self) - length <= leeway) {
        return call->self;
    }
    Value kept = value_slice(vm, call->self, NONE, value_int(length - end_length), NONE);
    if (!value_is_true(call->at[1])) {
        Value space = string_literal(vm, " ");
        kept = list_at(string_split(vm, expect_string(vm, kept), space, 1, SIDE_RIGHT), 0);
    }
    return value_combine(vm, OPERATOR_ADD, kept, end);
}

// The rest is Python's textwrap. It works on a list of characters.

typedef struct {
    int64_t width;
    bool breaks_long_words;
    bool breaks_on_hyphens;
} Wrapping;

// 0 outside the line.
static int32_t code_at(Value characters, size_t index) {
    return index < characters.length ? string_character_at(list_at(characters, index), 0).code : 0;
}

static bool is_gap(int32_t code) {
    return code == ' ' || code == '\t';
}

static bool is_word(int32_t code) {
    return code == '_' || unicode_is_alphanumeric(code);
}

static bool has_letter(Value line, size_t index) {
    return is_word(code_at(line, index)) && !unicode_is_decimal(code_at(line, index));
}

// Where a dash such as "--" between two words ends, if one begins at `at`; otherwise 0.
static size_t dash_end(Value line, size_t at) {
    int32_t before = code_at(line, at - 1);
    if (!is_word(before) && !(before > 0 && before < 0x80 && strchr("!\"'&.,?", before))) {
        return 0;
    }
    size_t end = at;
    while (code_at(line, end) == '-') {
        end++;
    }
    return end >= at + 2 && is_word(code_at(line, end)) ? end : 0;
}

// A hyphen needs two letters on each side, perhaps with another hyphen between them.
static bool can_break_after(Value line, size_t at) {
    return code_at(line, at) == '-' && has_letter(line, at - 1) && has_letter(line, at + 1) &&
           has_letter(line, code_at(line, at - 2) == '-' ? at - 3 : at - 2) &&
           has_letter(line, code_at(line, at + 2) == '-' ? at + 3 : at + 2);
}

static size_t chunk_end(Value line, size_t start, const Wrapping *wrapping) {
    bool in_gap = is_gap(code_at(line, start));
    bool sees_hyphens = wrapping->breaks_on_hyphens && !in_gap;
    if (sees_hyphens && dash_end(line, start)) {
        return dash_end(line, start);
    }
    size_t end = start + 1;
    for (; end < line.length && is_gap(code_at(line, end)) == in_gap; end++) {
        if (sees_hyphens && (can_break_after(line, end) || dash_end(line, end))) {
            return end + can_break_after(line, end);
        }
    }
    return end;
}

static bool is_blank(Value line, size_t start, size_t end) {
    while (start < end && unicode_is_space(code_at(line, start))) {
        start++;
    }
    return start == end;
}

// Where to cut a chunk that begins at `start` and cannot fit any row.
static size_t cut_long_word(Value line, size_t start, size_t limit, const Wrapping *wrapping) {
    size_t first_letter = start;
    while (first_letter < limit && code_at(line, first_letter) == '-') {
        first_letter++;
    }
    for (size_t end = limit; wrapping->breaks_on_hyphens && end > first_letter + 1; end--) {
        if (code_at(line, end - 1) == '-') {
            return end;
        }
    }
    return limit;
}

static void wrap_line(Vm *vm, Value line, const Wrapping *wrapping, Value *rows) {
    size_t width = (size_t)wrapping->width;
    size_t at = 0;
    size_t next = chunk_end(line, 0, wrapping); // The end of the chunk that `at` is in.
    while (at < line.length) {
        if (rows->length > 0 && is_blank(line, at, next)) {
            at = next;
            next = chunk_end(line, at, wrapping);
        }
        size_t start = at;
        size_t last_chunk = at;
        for (; at < line.length && next - start <= width; next = chunk_end(line, at, wrapping)) {
            last_chunk = at;
            at = next;
        }
        bool is_long = at < line.length && next - at > width;
        if (is_long && (wrapping->breaks_long_words || at == start)) {
            last_chunk = at;
            at = wrapping->breaks_long_words ? cut_long_word(line, at, start + width, wrapping)
                                             : next;
            next = at == next ? chunk_end(line, at, wrapping) : next;
        }
        size_t end = is_blank(line, last_chunk, at) ? last_chunk : at;
        if (end > start) {
            list_append(vm, rows, string_join(vm, EMPTY_STRING, list_part(line, start, end)));
        }
        vm_spend(vm, next - start);
    }
}

static Value filter_wordwrap(Vm *vm, const Call *call) {
    Wrapping wrapping = {
        .width = integer_or(vm, call->at[0], 79),
        .breaks_long_words = value_is_true(value_or(call->at[1], value_bool(true))),
        .breaks_on_hyphens = value_is_true(value_or(call->at[3], value_bool(true))),
    };
    Value joint = is_set(call->at[2]) ? expect_string(vm, call->at[2]) : string_literal(vm, "\n");
    Value lines = string_split_lines(vm, expect_string(vm, call->self), false);
    Value paragraphs = EMPTY_LIST;
    for (size_t i = 0; i < lines.length; i++) {
        if (wrapping.width <= 0) {
            vm_fail(vm, "'wordwrap' needs a positive width");
        }
        Value rows = EMPTY_LIST;
        wrap_line(vm, list_of(vm, list_at(lines, i)), &wrapping, &rows);
        list_append(vm, &paragraphs, string_join(vm, joint, rows));
    }
    return string_join(vm, joint, paragraphs);
}

const Builtin LAYOUT_FILTERS[] = {
    {"center", filter_center, "width", 0, 0},
    {"indent", filter_indent, "width first blank", 0, 0},
    {"truncate", filter_truncate, "length killwords end leeway", 0, 0},
    {"wordwrap", filter_wordwrap, "width break_long_words wrapstring break_on_hyphens", 0, 0},
    {0},
};
