// Reads one tool call, in any syntax, as it arrives: its name, and its arguments as JSON.
#pragma once

#include "chat/parse/xml_reader.h"
#include "chat/syntax.h"

typedef enum {
    CALL_OPENING,
    CALL_ENVELOPE, // Among the members of {"name": …, "arguments": …}.
    CALL_VALUE,
    CALL_XML,
    CALL_CLOSING,
    CALL_DONE,
} CallPhase;

// Start one with a syntax and a ValueReader's nestings. A copy can undo one step.
typedef struct {
    const ReplySyntax *syntax;
    Nesting *nestings;
    bool must_be_declared; // A name that is no tool's makes it malformed.
    CallPhase phase;
    size_t name_start;  // In the cursor's text.
    size_t name_length; // 0 until it is known.
    Schema parameters;
    size_t arguments_start; // 0 until they begin.
    bool is_quoted;         // The arguments came as a string, so what is written is not final.
    ValueReader value;
    XmlReader xml;
} CallReader;

// Whether a call may begin here. A call that has no marker must begin a line.
bool call_reader_sees_call(CallSyntax syntax, Cursor *cursor, bool begins_line);
// As xml_reader_step.
bool call_reader_step(CallReader *reader, Cursor *cursor, Buffer *out);
// Once the call is done, makes `arguments` final. False if they are no object.
bool call_reader_finish(const CallReader *reader, Buffer *arguments);
