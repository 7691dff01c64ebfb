// Turns a value into JSON as it arrives. It reads JSON, Gemma's notation, and what models drift to
// from either: other quotes or none, `key=value`, parentheses, Python's words and a last comma.
#pragma once

#include "base/buffer.h"
#include "chat/parse/cursor.h"
#include "chat/parse/schema_types.h"

#define VALUE_MAX_DEPTH 128

// An array or an object that is open.
typedef struct {
    char closer;
    const Json *schema;
} Nesting;

typedef enum {
    VALUE_START,
    VALUE_ENTRY, // After an opening bracket or a comma.
    VALUE_STRING,
    VALUE_END, // Of an entry.
    VALUE_DONE,
} ValuePhase;

// Start one with a schema and room for VALUE_MAX_DEPTH nestings. A copy can undo one step.
typedef struct {
    Schema schema; // Of the value that is being read.
    Nesting *nestings;
    size_t depth;
    ValuePhase phase;
    bool is_first;     // No entry has followed the latest opening bracket.
    const char *quote; // That ends the string.
    bool is_doubtful;  // The string may have run on past a forgotten quote.
} ValueReader;

// Reads a little, and appends that as JSON. False if the text is malformed or has run out.
bool value_reader_step(ValueReader *reader, Cursor *cursor, Buffer *out);
// A key or a name between any kind of quotes, as it is written there.
bool take_quoted_word(Cursor *cursor, Slice *word);
