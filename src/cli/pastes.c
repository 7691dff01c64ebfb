#include "cli/pastes.h"

#include <stdio.h>

#include "base/utf8.h"

#define MOST_SHOWN_LINES 10
#define MOST_SHOWN_BYTES 800

typedef struct {
    Buffer text;
    char label[64]; // Empty if the text itself is shown.
} Paste;

static bool is_line_end(char byte) {
    return byte == '\r' || byte == '\n';
}

// Terminals send CR, LF or both, and the terminal's driver may swap the two. Gives the lines.
static size_t append_lines(Buffer *out, Slice raw) {
    size_t lines = 0;
    for (size_t at = 0; at < raw.length; lines++) {
        size_t start = at;
        while (at < raw.length && !is_line_end(raw.bytes[at])) {
            at++;
        }
        utf8_append_repaired(out, (Slice){raw.bytes + start, at - start}, false);
        if (at < raw.length) {
            char first = raw.bytes[at++];
            at += at < raw.length && is_line_end(raw.bytes[at]) && raw.bytes[at] != first;
            buffer_append_byte(out, '\n');
        }
    }
    return lines;
}

const char *pastes_add(Pastes *pastes, Slice raw, Error *error) {
    Buffer text = {.budget = pastes->list.budget};
    size_t lines = append_lines(&text, raw);
    if (!buffer_check(&text, error) || !buffer_reserve(&pastes->list, sizeof(Paste), error)) {
        buffer_free(&text);
        return NULL;
    }
    Paste *paste = buffer_extend(&pastes->list, sizeof *paste);
    *paste = (Paste){.text = text};
    const char *bytes = buffer_slice(&text).bytes;
    if (lines <= MOST_SHOWN_LINES && text.length <= MOST_SHOWN_BYTES &&
        strlen(bytes) == text.length) {
        return bytes;
    }
    snprintf(paste->label, sizeof paste->label, "[paste %zu: %zu line%s]",
             pastes->list.length / sizeof *paste, lines, lines == 1 ? "" : "s");
    return paste->label;
}

static const Paste *find_label(const Pastes *pastes, Slice text) {
    const Paste *list = (const Paste *)pastes->list.bytes;
    for (size_t i = 0; i < pastes->list.length / sizeof *list; i++) {
        if (*list[i].label && slice_starts_with(text, list[i].label)) {
            return &list[i];
        }
    }
    return NULL;
}

bool pastes_expand(const Pastes *pastes, Slice typed, Buffer *out) {
    bool found = false;
    for (size_t at = 0; at < typed.length;) {
        const Paste *paste = find_label(pastes, (Slice){typed.bytes + at, typed.length - at});
        if (paste) {
            buffer_append(out, paste->text.bytes, paste->text.length);
            at += strlen(paste->label);
            found = true;
        } else {
            buffer_append_byte(out, typed.bytes[at++]);
        }
    }
    return found;
}

void pastes_free(Pastes *pastes) {
    Paste *list = (Paste *)pastes->list.bytes;
    for (size_t i = 0; i < pastes->list.length / sizeof *list; i++) {
        buffer_free(&list[i].text);
    }
    buffer_free(&pastes->list);
}
