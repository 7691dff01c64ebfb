// Reads a message of one line or several from the terminal, with libedit's editing and history.
#pragma once

#include <stdio.h>

#include "base/buffer.h"

typedef struct LineEditor LineEditor;

typedef enum {
    INPUT_MESSAGE,
    INPUT_CANCELLED, // Ctrl-C.
    INPUT_ENDED,     // Ctrl-D, or the terminal is gone.
    INPUT_FAILED,    // The error says why. Another message may succeed.
} InputKind;

// Call terminal_modes_enter first. The history is kept in `history_file`, unless that is NULL.
LineEditor *line_editor_open(Budget *budget, FILE *screen, const char *history_file, Error *error);
// Appends the message, which is UTF-8.
InputKind line_editor_read(LineEditor *editor, Buffer *message, Error *error);
// NULL is accepted.
void line_editor_close(LineEditor *editor);
