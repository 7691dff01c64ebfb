#include "cli/terminal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/system.h"
#include "base/utf8.h"

#define PIPED_PROGRESS_SECONDS 5.0
#define ERASE_LINE "\r\033[K"
#define DIM "\033[2m"
#define UNDIM "\033[22m"
#define CONTROL_PICTURES 0x2400 // Unicode's symbols for the characters below the space.

// There is one standard error, and its lock guards these too.
static bool progress_is_drawn;
static double next_piped_progress;

bool terminal_takes_codes(FILE *out) {
    const char *kind = getenv("TERM");
    return isatty(fileno(out)) && !(kind && strcmp(kind, "dumb") == 0);
}

static int32_t harmless(int32_t code) {
    if (code < 0 || (code >= 0x7F && code < 0xA0)) {
        return UTF8_REPLACEMENT;
    }
    return code < ' ' && code != '\n' && code != '\t' ? CONTROL_PICTURES + code : code;
}

static void put_harmless(FILE *out, Slice text) {
    for (size_t at = 0; at < text.length;) {
        int32_t code;
        char bytes[4];
        at += utf8_decode((Slice){text.bytes + at, text.length - at}, &code);
        // Alone it would overwrite the line, and before a line feed it does nothing.
        if (code != '\r') {
            fwrite(bytes, 1, utf8_encode(harmless(code), bytes), out);
        }
    }
}

bool terminal_write(FILE *out, Slice text) {
    if (isatty(fileno(out))) {
        put_harmless(out, text);
    } else {
        fwrite(text.bytes, 1, text.length, out);
    }
    return fflush(out) == 0 && !ferror(out);
}

void terminal_write_dim(FILE *out, Slice text) {
    const char *no_color = getenv("NO_COLOR");
    if (!terminal_takes_codes(out) || (no_color && *no_color)) {
        terminal_write(out, text);
        return;
    }
    fputs(DIM, out);
    put_harmless(out, text);
    fputs(UNDIM, out);
    fflush(out);
}

// 0 if standard error cannot redraw a line.
static int terminal_columns(void) {
    struct winsize size;
    if (!terminal_takes_codes(stderr) || ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) {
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

void terminal_print_line(const char *label, const char *text) {
    if (!isatty(STDERR_FILENO)) {
        fprintf(stderr, "%s%s\n", label, text);
        return;
    }
    fputs(label, stderr);
    put_harmless(stderr, slice_of(text));
    fputc('\n', stderr);
}

static void write_line(void *context, LogLevel level, const char *line) {
    (void)context;
    flockfile(stderr);
    if (level == LOG_PROGRESS) {
        write_progress(line);
    } else {
        terminal_clear_progress();
        terminal_print_line(level == LOG_WARNING ? "warning: " : "", line);
    }
    funlockfile(stderr);
}

Log terminal_log(void) {
    return (Log){.write = write_line};
}
