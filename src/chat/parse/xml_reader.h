// Turns the <parameter> elements of one call into a JSON object as they arrive. Their text carries
// no types, so the schema decides them, and a string keeps every byte.
#pragma once

#include "chat/parse/value_reader.h"

typedef enum {
    XML_BETWEEN,
    XML_UNDECIDED, // The value's type depends on all of its text.
    XML_STRING,
    XML_NESTED, // A long array or object.
    XML_DONE,
} XmlPhase;

// A value may quote a whole call, whose tags are then its text.
typedef enum {
    XML_QUOTES_NOTHING,
    XML_QUOTES_CALL,
    XML_QUOTES_PARAMETER,
} XmlQuoting;

// Start one with the tool's schema, and a ValueReader's nestings. A copy can undo one step.
typedef struct {
    Schema parameters;
    ValueReader value;
    XmlPhase phase;
    size_t count;   // Of the parameters so far.
    uint64_t given; // A bit for each of the schema's first properties.
    unsigned types; // That the value may have.
    size_t value_start;
    XmlQuoting quoting;
} XmlReader;

// As value_reader_step. The cursor's text must keep the whole call.
bool xml_reader_step(XmlReader *reader, Cursor *cursor, Buffer *out);
