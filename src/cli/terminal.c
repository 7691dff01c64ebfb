#include "cli/terminal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/system.h"

#define PIPED_PROGRESS_SECONDS 5.0
#define ERASE_LINE "\r\033[K"

// There is one standard error, and its lock guards these too.
static bool progress_is_drawn;
static double next_piped_progress;

// 0 if standard error cannot redraw a line.
static int terminal_columns(void) {
    const char *kind = getenv("TERM");
    struct winsize size;
    if ((kind && strcmp(kind, "dumb") == 0) || ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) {
        return 0;
    }
    return size.ws_col > 0 ? size.ws_col : 80;
}

static void write_progress(const char *line) {
    int columns = terminal_columns();
    if (columns > 0) {
        // A line that wrapped could not be erased.
        fprintf(stderr, ERASE_LINE "%.*s", columns - 1, line);
        progress_is_drawn = true;
    } else if (system_seconds() >= next_piped_progress) {
        fprintf(stderr, "%s\n", line);
        next_piped_progress = system_seconds() + PIPED_PROGRESS_SECONDS;
    }
}

void terminal_clear_progress(void) {
    flockfile(stderr);
    if (progress_is_drawn) {
        fputs(ERASE_LINE, stderr);
        progress_is_drawn = false;
    }
    funlockfile(stderr);
}

static void write_line(void *context, LogLevel level, const char *line) {
    (void)context;
    flockfile(stderr);
    if (level == LOG_PROGRESS) {
        write_progress(line);
    } else {
        terminal_clear_progress();
        fprintf(stderr, "%s%s\n", level == LOG_WARNING ? "warning: " : "", line);
    }
    funlockfile(stderr);
}

Log terminal_log(void) {
    return (Log){.write = write_line};
}
