// The program's log, on standard error.
#pragma once

#include "base/log.h"

// On a terminal a progress line is redrawn in place. In a pipe or a file it is an ordinary line,
// written every few seconds.
Log terminal_log(void);
// Wipes a progress line, so that a report on standard output starts on a clean one.
void terminal_clear_progress(void);
