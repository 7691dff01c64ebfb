// Finds stop strings in text that arrives in pieces, by Knuth-Morris-Pratt: no byte is read twice.
// The result does not depend on where the pieces are cut.
#pragma once

#include "base/arena.h"
#include "base/slice.h"

typedef struct {
    Slice text;
    const size_t *borders; // [n] is the longest proper prefix that ends the first n bytes.
} StopString;

typedef struct {
    const StopString *items;
    size_t count;
} StopStrings;

// One text's progress.
typedef struct {
    const StopStrings *stops;
    size_t *matched; // For each stop, how much of it ends the text so far.
    size_t length;   // Of the text so far.
    size_t safe;     // No stop string can begin before this. Once one is found, it begins here.
    bool found;
    size_t found_index;
} StopSearch;

// Copies the strings into `arena`. They must be UTF-8, so that `safe` never splits a character.
bool stop_strings_init(StopStrings *stops, Arena *arena, const Slice *texts, size_t count,
                       Error *error);
// False if `text` is none of them.
bool stop_strings_find(const StopStrings *stops, Slice text, size_t *index);

bool stop_search_init(StopSearch *search, Arena *arena, const StopStrings *stops, Error *error);
// Finds the stop string that ends first, and of several that end together the longest.
void stop_search_read(StopSearch *search, Slice piece);
// Ends the search if `marker`, which stands outside the text, is one of the stop strings.
void stop_search_read_marker(StopSearch *search, Slice marker);
// Something else than text follows, so no stop string that has begun can be completed.
void stop_search_interrupt(StopSearch *search);
