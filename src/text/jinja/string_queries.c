// The methods of strings that search or classify.
#include "text/jinja/builtins.h"
#include "text/jinja/unicode.h"

enum {
    MUST_FIND = 4
}; // Added to a Side.

// The part that the `start` and `end` arguments choose, or absent if they cross.
static Value searched_part(Vm *vm, const Call *call) {
    if (!is_set(call->at[1]) && !is_set(call->at[2])) {
        return call->self;
    }
    int64_t start = is_set(call->at[1]) ? expect_integer(vm, call->at[1]) : 0;
    Value head = value_slice(vm, call->self, NONE, call->at[2], NONE);
    Value skipped = value_slice(vm, call->self, NONE, value_int(start), NONE);
    if (start > (int64_t)string_count(vm, call->self) || skipped.length > head.length) {
        return ABSENT;
    }
    return string_from(head, skipped.length);
}

static bool has_affix(Vm *vm, Value string, Value affix, Side side) {
    if (expect_string(vm, affix).length > string.length || !is_present(string)) {
        return false;
    }
    size_t start = side == SIDE_LEFT ? 0 : string.length - affix.length;
    return value_equals(vm, string_part(string, start, start + affix.length), affix);
}

static Value method_has_affix(Vm *vm, const Call *call) {
    Value part = searched_part(vm, call);
    Value affixes = call->at[0];
    if (affixes.type != TYPE_TUPLE) {
        return value_bool(has_affix(vm, part, affixes, (Side)call->variant));
    }
    bool found = false;
    for (size_t i = 0; !found && i < affixes.length; i++) {
        found = has_affix(vm, part, list_at(affixes, i), (Side)call->variant);
    }
    return value_bool(found);
}

static Value method_find_text(Vm *vm, const Call *call) {
    Slice needle = string_slice(expect_string(vm, call->at[0]));
    Value part = searched_part(vm, call);
    size_t at = !is_present(part)           ? NOT_FOUND
                : call->variant & SIDE_LEFT ? string_find(vm, part, needle, 0)
                                            : string_find_last(vm, part, needle);
    if (at == NOT_FOUND && call->variant & MUST_FIND) {
        vm_fail(vm, "'%.*s' is not in the string", SLICE_ARGS(needle));
    }
    if (at == NOT_FOUND) {
        return value_int(-1);
    }
    Value before = string_part(call->self, 0, part.start - call->self.start + at);
    return value_int((int64_t)string_count(vm, before));
}

static Value method_count(Vm *vm, const Call *call) {
    Slice needle = string_slice(expect_string(vm, call->at[0]));
    Value part = searched_part(vm, call);
    if (!is_present(part) || needle.length == 0) {
        return value_int(is_present(part) ? (int64_t)string_count(vm, part) + 1 : 0);
    }
    int64_t count = 0;
    for (size_t at = 0; (at = string_find(vm, part, needle, at)) != NOT_FOUND;) {
        at += needle.length;
        count++;
    }
    return value_int(count);
}

typedef enum {
    CLASS_SPACE,
    CLASS_LETTER,
    CLASS_DECIMAL,
    CLASS_DIGIT,
    CLASS_NUMERIC,
    CLASS_ALPHANUMERIC,
    CLASS_IDENTIFIER,
    CLASS_PRINTABLE, // From here on, the empty string is a member.
    CLASS_ASCII,
} CharacterClass;

static bool is_ascii(int32_t code) {
    return code < 0x80;
}

static Value method_is_class(Vm *vm, const Call *call) {
    static bool (*const members[])(int32_t) = {
        unicode_is_space,      unicode_is_letter,    unicode_is_decimal,
        unicode_is_digit,      unicode_is_numeric,   unicode_is_alphanumeric,
        unicode_is_identifier, unicode_is_printable, is_ascii,
    };
    Value string = call->self;
    bool matches = string.length > 0 || call->variant >= CLASS_PRINTABLE;
    if (call->variant == CLASS_IDENTIFIER) {
        int32_t first = string_character_at(string, 0).code;
        matches = first == '_' || unicode_is_letter(first);
    }
    for (size_t at = 0; matches && at < string.length;) {
        Character character = string_character_at(string, at);
        matches = members[call->variant](character.code);
        at += character.size;
        vm_spend(vm, 1);
    }
    return value_bool(matches);
}

// True if there are cased characters, and all have the case that the variant asks of them.
static Value method_is_case(Vm *vm, const Call *call) {
    vm_spend(vm, call->self.length);
    bool has_cased = false;
    bool in_word = false;
    for (size_t at = 0; at < call->self.length;) {
        Character character = string_character_at(call->self, at);
        bool is_cased = unicode_is_cased(character.code);
        bool wants_lower = call->variant == CASE_LOWER || (call->variant == CASE_TITLE && in_word);
        if (is_cased &&
            (call->variant == CASE_UPPER ? !unicode_is_upper(character.code)
                                         : unicode_is_lower(character.code) != wants_lower)) {
            return value_bool(false);
        }
        has_cased |= is_cased;
        in_word = is_cased;
        at += character.size;
    }
    return value_bool(has_cased);
}

const Builtin STRING_QUERIES[] = {
    {"startswith", method_has_affix, "_ _ _", 1, SIDE_LEFT},
    {"endswith", method_has_affix, "_ _ _", 1, SIDE_RIGHT},
    {"find", method_find_text, "_ _ _", 1, SIDE_LEFT},
    {"rfind", method_find_text, "_ _ _", 1, SIDE_RIGHT},
    {"index", method_find_text, "_ _ _", 1, SIDE_LEFT | MUST_FIND},
    {"rindex", method_find_text, "_ _ _", 1, SIDE_RIGHT | MUST_FIND},
    {"count", method_count, "_ _ _", 1, 0},
    {"isspace", method_is_class, "", 0, CLASS_SPACE},
    {"isalpha", method_is_class, "", 0, CLASS_LETTER},
    {"isdecimal", method_is_class, "", 0, CLASS_DECIMAL},
    {"isdigit", method_is_class, "", 0, CLASS_DIGIT},
    {"isnumeric", method_is_class, "", 0, CLASS_NUMERIC},
    {"isalnum", method_is_class, "", 0, CLASS_ALPHANUMERIC},
    {"isidentifier", method_is_class, "", 0, CLASS_IDENTIFIER},
    {"isprintable", method_is_class, "", 0, CLASS_PRINTABLE},
    {"isascii", method_is_class, "", 0, CLASS_ASCII},
    {"islower", method_is_case, "", 0, CASE_LOWER},
    {"isupper", method_is_case, "", 0, CASE_UPPER},
    {"istitle", method_is_case, "", 0, CASE_TITLE},
    {0},
};
