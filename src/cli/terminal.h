// The program's log, on standard error, and text that is safe to show on a terminal.
#pragma once

#include <stdio.h>

#include "base/log.h"
#include "base/slice.h"

// On a terminal a progress line is redrawn in place. In a pipe or a file it is an ordinary line,
// written every few seconds.
Log terminal_log(void);
// Wipes a progress line, so that a report on standard output starts on a clean one.
void terminal_clear_progress(void);

// Whether it is a terminal that understands escape codes.
bool terminal_takes_codes(FILE *out);
// Writes and flushes text that a model, a server or a file chose. On a terminal its control
// characters, but for tabs and line ends, become visible symbols. Elsewhere it is left as it is.
bool terminal_write(FILE *out, Slice text);
// The same, dimmed if the terminal can do that and NO_COLOR is not set.
void terminal_write_dim(FILE *out, Slice text);
// A line on standard error, with `text` made safe in the same way.
void terminal_print_line(const char *label, const char *text);
