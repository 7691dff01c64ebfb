// Where the library reports what it chose and what it doubts. It never prints on its own.
#pragma once

#include "base/error.h"

typedef enum {
    LOG_INFO,
    LOG_WARNING,
    LOG_PROGRESS, // Replaces the previous progress line. Sent at most a few times a second.
} LogLevel;

// A zeroed Log discards everything. `write` may be called from any thread.
typedef struct {
    void (*write)(void *context, LogLevel level, const char *line);
    void *context;
} Log;

PRINTF_LIKE(3) void log_printf(const Log *log, LogLevel level, const char *format, ...);
