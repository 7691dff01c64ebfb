#include "text/jinja/string_tools.h"

#include "text/jinja/collections.h"
#include "text/jinja/unicode.h"

#define CAPITAL_SIGMA 0x3A3
#define FINAL_SIGMA 0x3C2

// The character at one end of a string that is not empty.
static Value end_character(Value string, Side side) {
    if (side == SIDE_LEFT) {
        return string_part(string, 0, string_character_at(string, 0).size);
    }
    return string_from(string, string.length - string_character_before(string, string.length).size);
}

static Value drop_end(Value string, size_t size, Side side) {
    return side == SIDE_LEFT ? string_from(string, size)
                             : string_part(string, 0, string.length - size);
}

static Value take_end(Value string, size_t size, Side side) {
    return drop_end(string, string.length - size, SIDE_BOTH ^ side);
}

// Drops characters from one end for as long as their being in the set equals `members`.
static Value drop_while(Vm *vm, Value string, Value set, bool members, Side side) {
    while (string.length > 0) {
        vm_spend(vm, 1);
        Value end = end_character(string, side);
        bool is_member = is_set(set) ? string_find(vm, set, string_slice(end), 0) != NOT_FOUND
                                     : unicode_is_space(string_character_at(end, 0).code);
        if (is_member != members) {
            break;
        }
        string = drop_end(string, end.length, side);
    }
    return string;
}

Value string_strip(Vm *vm, Value string, Value characters, Side side) {
    if (is_set(characters)) {
        expect_string(vm, characters);
    }
    if (side & SIDE_LEFT) {
        string = drop_while(vm, string, characters, true, SIDE_LEFT);
    }
    return side & SIDE_RIGHT ? drop_while(vm, string, characters, true, SIDE_RIGHT) : string;
}

static Value split_words(Vm *vm, Value rest, int64_t limit, Side from) {
    Value words = EMPTY_LIST;
    while ((rest = drop_while(vm, rest, ABSENT, true, from)).length > 0) {
        size_t left = words.length == limit ? 0 : drop_while(vm, rest, ABSENT, false, from).length;
        list_append(vm, &words, take_end(rest, rest.length - left, from));
        rest = drop_end(rest, rest.length - left, from);
    }
    return words;
}

static Value split_at(Vm *vm, Value rest, Slice separator, int64_t limit, Side from) {
    if (separator.length == 0) {
        vm_fail(vm, "cannot split at an empty separator");
    }
    Value parts = EMPTY_LIST;
    while (parts.length != limit) {
        size_t at = from == SIDE_LEFT ? string_find(vm, rest, separator, 0)
                                      : string_find_last(vm, rest, separator);
        if (at == NOT_FOUND) {
            break;
        }
        size_t size = from == SIDE_LEFT ? at : rest.length - at - separator.length;
        list_append(vm, &parts, take_end(rest, size, from));
        rest = drop_end(rest, size + separator.length, from);
    }
    list_append(vm, &parts, rest);
    return parts;
}

Value string_split(Vm *vm, Value string, Value separator, int64_t limit, Side from) {
    Value parts =
        is_set(separator)
            ? split_at(vm, string, string_slice(expect_string(vm, separator)), limit, from)
            : split_words(vm, string, limit, from);
    return from == SIDE_LEFT ? parts : list_reversed(vm, parts);
}

Value string_split_lines(Vm *vm, Value string, bool keep_ends) {
    vm_spend(vm, string.length / 2);
    Value lines = EMPTY_LIST;
    size_t start = 0;
    for (size_t at = 0; at < string.length;) {
        Character character = string_character_at(string, at);
        size_t next = at + character.size;
        if (unicode_is_line_break(character.code)) {
            next += character.code == '\r' && string_byte(string, next) == '\n';
            list_append(vm, &lines, string_part(string, start, keep_ends ? next : at));
            start = next;
        }
        at = next;
    }
    if (start < string.length) {
        list_append(vm, &lines, string_from(string, start));
    }
    return lines;
}

Value string_replace(Vm *vm, Value string, Value old, Value new, int64_t limit) {
    Value result = with_flavor(EMPTY_STRING, string.flavor);
    size_t copied = 0;
    size_t from = 0;
    for (int64_t count = 0; count != limit && from <= string.length; count++) {
        size_t at = string_find(vm, string, string_slice(old), from);
        if (at == NOT_FOUND) {
            break;
        }
        string_append(vm, &result, string_part(string, copied, at));
        string_append(vm, &result, new);
        copied = at + old.length;
        // An empty string matches before every character, and at the end.
        from = old.length > 0 ? copied : at + string_character_at(string, at).size;
    }
    string_append(vm, &result, string_from(string, copied));
    return result;
}

Value string_pad(Vm *vm, Value string, int64_t left, int64_t right, Value fill) {
    Value result = with_flavor(EMPTY_STRING, string.flavor);
    string_append_copies(vm, &result, fill, left);
    string_append(vm, &result, string);
    string_append_copies(vm, &result, fill, right);
    return result;
}

// Whether the first character from one end that matters to case has a case.
static bool ends_cased(Vm *vm, Value string, Side side) {
    while (string.length > 0) {
        vm_spend(vm, 1);
        Character character = string_character_at(end_character(string, side), 0);
        if (!unicode_is_case_ignorable(character.code)) {
            return unicode_is_cased(character.code);
        }
        string = drop_end(string, character.size, side);
    }
    return false;
}

static Case choose_case(Value string, size_t at, Recasing recasing) {
    switch (recasing) {
    case RECASE_LOWER:
        return CASE_LOWER;
    case RECASE_UPPER:
        return CASE_UPPER;
    case RECASE_FOLD:
        return CASE_FOLDED;
    case RECASE_SWAP:
        return unicode_is_upper(string_character_at(string, at).code) ? CASE_LOWER : CASE_UPPER;
    case RECASE_CAPITALIZE:
        return at == 0 ? CASE_TITLE : CASE_LOWER;
    default:
        return at > 0 && unicode_is_cased(string_character_before(string, at).code) ? CASE_LOWER
                                                                                    : CASE_TITLE;
    }
}

static size_t recase_character(Vm *vm, Value string, size_t at, Recasing recasing,
                               int32_t mapped[LONGEST_CASE_MAPPING]) {
    Character character = string_character_at(string, at);
    Case target = choose_case(string, at, recasing);
    if (recasing == RECASE_SWAP && target == CASE_UPPER && !unicode_is_lower(character.code)) {
        mapped[0] = character.code;
        return 1;
    }
    if (character.code == CAPITAL_SIGMA && target == CASE_LOWER &&
        ends_cased(vm, string_part(string, 0, at), SIDE_RIGHT) &&
        !ends_cased(vm, string_from(string, at + character.size), SIDE_LEFT)) {
        mapped[0] = FINAL_SIGMA;
        return 1;
    }
    return unicode_map_case(character.code, target, mapped);
}

Value string_recase(Vm *vm, Value string, Recasing recasing) {
    vm_spend(vm, string.length);
    Value result = with_flavor(EMPTY_STRING, string.flavor);
    size_t copied = 0;
    for (size_t at = 0; at < string.length;) {
        Character character = string_character_at(string, at);
        int32_t mapped[LONGEST_CASE_MAPPING];
        size_t count = recase_character(vm, string, at, recasing, mapped);
        if (count > 1 || mapped[0] != character.code) {
            string_append(vm, &result, string_part(string, copied, at));
            for (size_t i = 0; i < count; i++) {
                string_append_code(vm, &result, mapped[i], string_span_at(string, at).origin);
            }
            copied = at + character.size;
        }
        at += character.size;
    }
    string_append(vm, &result, string_from(string, copied));
    return result;
}
