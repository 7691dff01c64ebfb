#include "text/jinja/text.h"

#include "base/utf8.h"

typedef struct {
    uint32_t start;
    JinjaOrigin origin;
} Run;

static Run *run_at(const Text *text, size_t index) {
    return (Run *)((char *)text + text->object.size) - 1 - index;
}

static size_t run_holding(const Text *text, size_t position) {
    size_t low = 0;
    size_t high = text->run_count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        if (run_at(text, middle)->start <= position) {
            low = middle;
        } else {
            high = middle;
        }
    }
    return low;
}

static size_t count_runs(Value string) {
    if (string.length == 0) {
        return 0;
    }
    return run_holding(string.text, string.start + string.length - 1) -
           run_holding(string.text, string.start) + 1;
}

static void begin_run(Text *text, size_t start, JinjaOrigin origin) {
    if (text->run_count == 0 || run_at(text, text->run_count - 1)->origin != origin) {
        *run_at(text, text->run_count++) = (Run){(uint32_t)start, origin};
    }
}

// `source` is not empty, and `text` has room.
static void copy_into(Text *text, Value source) {
    const Text *from = source.text;
    size_t first = run_holding(from, source.start);
    size_t last = run_holding(from, source.start + source.length - 1);
    for (size_t i = first; i <= last; i++) {
        Run run = *run_at(from, i);
        begin_run(text, text->length + (i == first ? 0 : run.start - source.start), run.origin);
    }
    memcpy(text->bytes + text->length, string_slice(source).bytes, source.length);
    text->length += source.length;
    text->has_wide_characters |= from->has_wide_characters;
}

static void check_size(Vm *vm, size_t size) {
    if (size > vm->limits.string_size) {
        vm_fail(vm, "the limit of %zu MiB of text is reached", vm->limits.string_size / MIB);
    }
}

// Leaves `string` at the end of storage that can take `bytes` more in `runs` runs.
static Text *make_room(Vm *vm, Value *string, size_t bytes, size_t runs) {
    check_size(vm, size_add(string->length, bytes));
    vm_spend_bytes(vm, bytes + runs * sizeof(Run));
    Text *text = string->text;
    if (text && !text->object.is_frozen && string->start + string->length == text->length &&
        sizeof *text + text->length + bytes + (text->run_count + runs) * sizeof(Run) <=
            text->object.size) {
        return text;
    }
    size_t kept = string->length + count_runs(*string) * sizeof(Run);
    size_t needed = kept + bytes + runs * sizeof(Run);
    text = heap_alloc(vm, sizeof *text + needed + (kept > 0 ? needed / 2 : 0), 0);
    if (string->length > 0) {
        copy_into(text, *string);
    }
    string->text = text;
    string->start = 0;
    return text;
}

void string_append(Vm *vm, Value *string, Value tail) {
    if (string->length == 0) {
        check_size(vm, tail.length);
        string->text = tail.text;
        string->start = tail.start;
    } else if (tail.length > 0) {
        copy_into(make_room(vm, string, tail.length, count_runs(tail)), tail);
    }
    string->length += tail.length;
}

static bool has_wide_characters(Slice bytes) {
    uint64_t seen = 0;
    size_t at = 0;
    for (; at + sizeof seen <= bytes.length; at += sizeof seen) {
        uint64_t word;
        memcpy(&word, bytes.bytes + at, sizeof word);
        seen |= word;
    }
    for (; at < bytes.length; at++) {
        seen |= (uint8_t)bytes.bytes[at];
    }
    return (seen & 0x8080808080808080) != 0;
}

void string_append_bytes(Vm *vm, Value *string, Slice bytes, JinjaOrigin origin) {
    if (bytes.length == 0) {
        return;
    }
    Text *text = make_room(vm, string, bytes.length, 1);
    begin_run(text, text->length, origin);
    memcpy(text->bytes + text->length, bytes.bytes, bytes.length);
    text->length += (uint32_t)bytes.length;
    text->has_wide_characters |= has_wide_characters(bytes);
    string->length += (uint32_t)bytes.length;
}

void string_append_text(Vm *vm, Value *string, const char *text, JinjaOrigin origin) {
    string_append_bytes(vm, string, slice_of(text), origin);
}

void string_append_code(Vm *vm, Value *string, int32_t code, JinjaOrigin origin) {
    char bytes[4];
    string_append_bytes(vm, string, (Slice){bytes, utf8_encode(code, bytes)}, origin);
}

void string_append_copies(Vm *vm, Value *string, Value tail, int64_t count) {
    if (count <= 0 || tail.length == 0) {
        return;
    }
    check_size(vm, size_mul(tail.length, (size_t)count));
    for (int64_t i = 0; i < count; i++) {
        string_append(vm, string, tail);
    }
}

Value string_new(Vm *vm, Slice bytes, JinjaOrigin origin) {
    Value string = EMPTY_STRING;
    string_append_bytes(vm, &string, bytes, origin);
    return string;
}

Value string_literal(Vm *vm, const char *text) {
    return string_new(vm, slice_of(text), JINJA_FROM_TEMPLATE);
}

JinjaSpan string_span_at(Value string, size_t offset) {
    const Text *text = string.text;
    size_t run = run_holding(text, string.start + offset);
    size_t end = run + 1 < text->run_count ? run_at(text, run + 1)->start : text->length;
    return (JinjaSpan){offset, size_min(end - string.start, string.length),
                       run_at(text, run)->origin};
}

// Neighbouring runs differ, so this looks at two at most.
JinjaOrigin string_origin(Value string) {
    JinjaSpan span = {0};
    while (span.origin == JINJA_FROM_TEMPLATE && span.end < string.length) {
        span = string_span_at(string, span.end);
    }
    return span.origin;
}

static bool is_continuation(char byte) {
    return (byte & 0xC0) == 0x80;
}

Character string_character_at(Value string, size_t offset) {
    Character character = {(uint8_t)string_byte(string, offset), 1};
    if (character.code >= 0x80) {
        Slice rest = string_slice(string_from(string, offset));
        character.size = (uint32_t)utf8_decode(rest, &character.code);
    }
    return character;
}

Character string_character_before(Value string, size_t offset) {
    do {
        offset--;
    } while (is_continuation(string_byte(string, offset)));
    return string_character_at(string, offset);
}

static bool is_ascii(Value string) {
    return !string.text || !string.text->has_wide_characters;
}

static size_t count_characters(Vm *vm, Slice text) {
    vm_spend(vm, text.length / 8);
    size_t count = 0;
    for (size_t i = 0; i < text.length; i++) {
        count += !is_continuation(text.bytes[i]);
    }
    return count;
}

// Short strings do not displace a long one that is being walked.
static StringCursor *cursor_for(Vm *vm, Value string, StringCursor *spare) {
    Slice text = string_slice(string);
    StringCursor *cursor = text.length < 64 ? spare : &vm->cursor;
    if (cursor->text.bytes != text.bytes || cursor->text.length != text.length) {
        *cursor = (StringCursor){.text = text, .count = count_characters(vm, text)};
    }
    return cursor;
}

size_t string_count(Vm *vm, Value string) {
    return is_ascii(string) ? string.length : cursor_for(vm, string, &(StringCursor){0})->count;
}

// An index past the end gives the end.
static size_t string_offset(Vm *vm, Value string, size_t index) {
    if (is_ascii(string) || index == 0) {
        return size_min(index, string.length);
    }
    StringCursor spare = {0};
    StringCursor *cursor = cursor_for(vm, string, &spare);
    if (index >= cursor->count) {
        return string.length;
    }
    vm_spend(vm, (size_max(index, cursor->index) - size_min(index, cursor->index)) / 4);
    while (cursor->index < index) {
        cursor->index += !is_continuation(cursor->text.bytes[++cursor->offset]);
    }
    while (cursor->index > index) {
        cursor->index -= !is_continuation(cursor->text.bytes[--cursor->offset]);
    }
    return cursor->offset;
}

Value string_characters(Vm *vm, Value string, size_t from, size_t to) {
    size_t start = string_offset(vm, string, from);
    return string_part(string, start, to > from ? string_offset(vm, string, to) : start);
}

size_t string_find(Vm *vm, Value string, Slice needle, size_t from) {
    Slice rest = string_slice(string_from(string, from));
    const char *match = memmem(rest.bytes, rest.length, needle.bytes, needle.length);
    vm_spend_bytes(vm, match ? (size_t)(match - rest.bytes) + needle.length : rest.length);
    return match ? from + (size_t)(match - rest.bytes) : NOT_FOUND;
}

size_t string_find_last(Vm *vm, Value string, Slice needle) {
    Slice text = string_slice(string);
    for (size_t end = text.length + 1; end-- > needle.length;) {
        vm_spend(vm, 1 + needle.length / 64);
        if (memcmp(text.bytes + end - needle.length, needle.bytes, needle.length) == 0) {
            return end - needle.length;
        }
    }
    return NOT_FOUND;
}

void string_append_escaped(Vm *vm, Value *string, Value source,
                           bool (*escape)(int32_t code, Escape *spelling)) {
    vm_spend(vm, source.length / 2);
    const char *bytes = string_slice(source).bytes;
    size_t copied = 0;
    for (size_t at = 0; at < source.length;) {
        Character character = {(uint8_t)bytes[at], 1};
        if (character.code >= 0x80) {
            character = string_character_at(source, at);
        }
        Escape spelling;
        if (escape(character.code, &spelling)) {
            string_append(vm, string, string_part(source, copied, at));
            string_append_text(vm, string, spelling.text, string_span_at(source, at).origin);
            copied = at + character.size;
            vm_spend(vm, 4);
        }
        at += character.size;
    }
    string_append(vm, string, string_from(source, copied));
}
