// Strings: valid UTF-8 with an origin for every byte. Offsets count bytes and indexes characters.
//
// There is no separate builder. A string that ends where its storage ends is extended in place,
// which no other window onto that storage can see, so `ns.out = ns.out + x` is linear too.
#pragma once

#include "text/jinja/vm.h"

#define NOT_FOUND SIZE_MAX

// Bytes grow up from the header, and runs of one origin grow down from the object's end.
struct Text {
    Object object;
    uint32_t length;
    uint32_t run_count;
    bool has_wide_characters;
    char bytes[];
};

typedef struct {
    int32_t code;
    uint32_t size;
} Character;

static inline Slice string_slice(Value string) {
    return (Slice){string.text ? string.text->bytes + string.start : "", string.length};
}

static inline Value string_part(Value string, size_t from, size_t to) {
    string.start += (uint32_t)from;
    string.length = (uint32_t)(to - from);
    return string;
}

static inline Value string_from(Value string, size_t from) {
    return string_part(string, from, string.length);
}

static inline bool string_is(Value value, const char *text) {
    return value.type == TYPE_STRING && slice_is(string_slice(value), text);
}

// The byte at `offset`, or NUL past the end.
static inline char string_byte(Value string, size_t offset) {
    return (char)(offset < string.length ? string.text->bytes[string.start + offset] : 0);
}

Value string_new(Vm *vm, Slice bytes, JinjaOrigin origin);
Value string_literal(Vm *vm, const char *text);

// All of these keep the flavor of `string`, and escape nothing.
void string_append(Vm *vm, Value *string, Value tail);
void string_append_bytes(Vm *vm, Value *string, Slice bytes, JinjaOrigin origin);
void string_append_text(Vm *vm, Value *string, const char *text, JinjaOrigin origin);
void string_append_code(Vm *vm, Value *string, int32_t code, JinjaOrigin origin);
void string_append_copies(Vm *vm, Value *string, Value tail, int64_t count);

// The longest stretch of one origin that begins at `offset`, which is inside the string.
JinjaSpan string_span_at(Value string, size_t offset);
// The first origin in the string that is not the template, if there is one.
JinjaOrigin string_origin(Value string);

Character string_character_at(Value string, size_t offset);
Character string_character_before(Value string, size_t offset);
size_t string_count(Vm *vm, Value string);
// The characters from index `from` up to `to`.
Value string_characters(Vm *vm, Value string, size_t from, size_t to);

// The offset of the first match at or after `from`, or of the last match; or NOT_FOUND.
size_t string_find(Vm *vm, Value string, Slice needle, size_t from);
size_t string_find_last(Vm *vm, Value string, Slice needle);

// Room for the longest escape, which is a surrogate pair in JSON.
typedef struct {
    char text[16];
} Escape;

// Copies `source`, but for the characters that `escape` accepts and spells. An escape has the
// origin of its character.
void string_append_escaped(Vm *vm, Value *string, Value source,
                           bool (*escape)(int32_t code, Escape *spelling));
