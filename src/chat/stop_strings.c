#include "chat/stop_strings.h"

#include "base/checked.h"
#include "base/utf8.h"

// How much of the stop string is matched after one more byte.
static size_t advance(const StopString *stop, size_t matched, char byte) {
    while (matched > 0 && stop->text.bytes[matched] != byte) {
        matched = stop->borders[matched];
    }
    return matched + (stop->text.bytes[matched] == byte);
}

static bool prepare(StopString *stop, Arena *arena, Slice text, Error *error) {
    if (text.length == 0) {
        return true;
    }
    if (utf8_valid_length(text) < text.length) {
        return error_set(error, ERROR_INVALID, "stop has a string that is not UTF-8");
    }
    char *copy = arena_copy(arena, text.bytes, text.length, error);
    size_t *borders = arena_alloc(arena, size_mul(text.length + 1, sizeof *borders), error);
    if (!copy || !borders) {
        return false;
    }
    *stop = (StopString){{copy, text.length}, borders};
    for (size_t i = 1; i < text.length; i++) {
        borders[i + 1] = advance(stop, borders[i], copy[i]);
    }
    return true;
}

bool stop_strings_init(StopStrings *stops, Arena *arena, const Slice *texts, size_t count,
                       Error *error) {
    StopString *items = arena_alloc(arena, size_mul(count, sizeof *items), error);
    *stops = (StopStrings){items, count};
    for (size_t i = 0; items && i < count; i++) {
        if (!prepare(&items[i], arena, texts[i], error)) {
            return false;
        }
    }
    return items != NULL;
}

bool stop_strings_find(const StopStrings *stops, Slice text, size_t *index) {
    for (size_t i = 0; i < stops->count && text.length > 0; i++) {
        if (slice_equal(stops->items[i].text, text)) {
            *index = i;
            return true;
        }
    }
    return false;
}

bool stop_search_init(StopSearch *search, Arena *arena, const StopStrings *stops, Error *error) {
    *search = (StopSearch){.stops = stops};
    search->matched = arena_alloc(arena, size_mul(stops->count, sizeof(size_t)), error);
    return search->matched != NULL;
}

static void read_byte(StopSearch *search, char byte) {
    size_t longest_part = 0;
    size_t longest_whole = 0;
    for (size_t i = 0; i < search->stops->count; i++) {
        const StopString *stop = &search->stops->items[i];
        if (stop->text.length == 0) {
            continue;
        }
        size_t matched = advance(stop, search->matched[i], byte);
        search->matched[i] = matched;
        longest_part = size_max(longest_part, matched);
        if (matched == stop->text.length && matched > longest_whole) {
            longest_whole = matched;
            search->found = true;
            search->found_index = i;
        }
    }
    search->length++;
    search->safe = search->length - (search->found ? longest_whole : longest_part);
}

void stop_search_read(StopSearch *search, Slice piece) {
    for (size_t i = 0; i < piece.length && !search->found; i++) {
        read_byte(search, piece.bytes[i]);
    }
}

void stop_search_read_marker(StopSearch *search, Slice marker) {
    if (!search->found && stop_strings_find(search->stops, marker, &search->found_index)) {
        search->found = true;
        search->safe = search->length;
    }
}

void stop_search_interrupt(StopSearch *search) {
    memset(search->matched, 0, search->stops->count * sizeof *search->matched);
    search->safe = search->length;
}
