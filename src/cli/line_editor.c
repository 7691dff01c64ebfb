#include "cli/line_editor.h"

#include <errno.h>
#include <histedit.h>
#include <locale.h>
#include <poll.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/utf8.h"
#include "cli/pastes.h"
#include "cli/terminal_modes.h"

#define HISTORY_SIZE 1000
#define FENCE "\"\"\""
#define PASTE_START "\033[200~"
#define PASTE_END "\033[201~"
// A signal that another thread takes does not end a wait.
#define WATCH_MILLISECONDS 250

struct LineEditor {
    Budget *budget;
    EditLine *line;
    History *history;
    const char *history_file;
    FILE *screen;
    Pastes pastes;
    char input[4 * KIB];
    Slice unread; // Of `input`.
    // Of the message being read.
    bool is_continued;
    InputKind outcome;
    Error *error;
};

static LineEditor *editor_of(EditLine *line) {
    void *editor;
    el_get(line, EL_CLIENTDATA, &editor);
    return editor;
}

static char *prompt(EditLine *line) {
    return editor_of(line)->is_continued ? "... " : ">>> ";
}

// False, with the outcome set, if no more will come for this message.
static bool read_byte(LineEditor *editor, char *byte) {
    while (editor->unread.length == 0) {
        if (terminal_modes_take_interrupt()) {
            editor->outcome = INPUT_CANCELLED;
            return false;
        }
        if (terminal_modes_take_redraw()) {
            el_resize(editor->line);
            fputc('\r', editor->screen);
            el_set(editor->line, EL_REFRESH);
        }
        if (poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, WATCH_MILLISECONDS) <= 0) {
            continue;
        }
        ssize_t count = read(STDIN_FILENO, editor->input, sizeof editor->input);
        if (count == 0 || (count < 0 && errno != EINTR && errno != EAGAIN)) {
            editor->outcome = INPUT_ENDED;
            return false;
        }
        editor->unread = (Slice){editor->input, count > 0 ? (size_t)count : 0};
    }
    *byte = *editor->unread.bytes++;
    editor->unread.length--;
    return true;
}

static int read_character(EditLine *line, wchar_t *character) {
    LineEditor *editor = editor_of(line);
    char bytes[4];
    int32_t code = UTF8_UNFINISHED;
    for (size_t count = 0; code == UTF8_UNFINISHED; count++) {
        if (editor->outcome != INPUT_MESSAGE || !read_byte(editor, &bytes[count])) {
            return 0;
        }
        utf8_decode((Slice){bytes, count + 1}, &code);
    }
    *character = code == UTF8_INVALID ? UTF8_REPLACEMENT : code;
    return 1;
}

// Reads to the paste's end even without memory for it, or its rest would count as keys.
static bool read_paste(LineEditor *editor, Buffer *raw) {
    for (size_t matched = 0; matched < strlen(PASTE_END);) {
        char byte;
        if (!read_byte(editor, &byte)) {
            return false;
        }
        buffer_append_byte(raw, byte);
        matched = byte == PASTE_END[matched] ? matched + 1 : byte == PASTE_END[0];
    }
    return true;
}

static unsigned char insert_paste(EditLine *line, int key) {
    (void)key;
    LineEditor *editor = editor_of(line);
    Buffer raw = {.budget = editor->budget};
    if (read_paste(editor, &raw)) {
        Slice text = {raw.bytes, raw.length - strlen(PASTE_END)};
        const char *shown = buffer_check(&raw, editor->error)
                                ? pastes_add(&editor->pastes, text, editor->error)
                                : NULL;
        if (shown) {
            el_insertstr(line, shown);
        } else {
            editor->outcome = INPUT_FAILED;
        }
    }
    buffer_free(&raw);
    return CC_REFRESH;
}

static unsigned char insert_line_break(EditLine *line, int key) {
    (void)key;
    el_insertstr(line, "\n");
    return CC_REFRESH;
}

static void bind_keys(EditLine *line) {
    static const char *const bindings[][2] = {
        {PASTE_START, "apus-paste"},   {"\033\r", "apus-line-break"},
        {"\033\n", "apus-line-break"}, {"^R", "em-inc-search-prev"},
        {"^W", "ed-delete-prev-word"}, {"\033[3~", "ed-delete-next-char"},
        {"\033[1;5C", "em-next-word"}, {"\033[1;5D", "ed-prev-word"},
        {"\033[1~", "ed-move-to-beg"}, {"\033[4~", "ed-move-to-end"},
        {"\t", "ed-insert"},
    };
    // The narrow call would leak its copies of the names.
    el_wset(line, EL_ADDFN, L"apus-paste", L"Insert a paste", insert_paste);
    el_wset(line, EL_ADDFN, L"apus-line-break", L"Insert a line break", insert_line_break);
    el_set(line, EL_EDITOR, "emacs");
    for (size_t i = 0; i < COUNT_OF(bindings); i++) {
        el_set(line, EL_BIND, bindings[i][0], bindings[i][1], NULL);
    }
}

// `file` may be NULL, or absent.
static History *open_history(const char *file) {
    History *list = history_init();
    if (!list) {
        return NULL;
    }
    HistEvent event;
    history(list, &event, H_SETSIZE, HISTORY_SIZE);
    history(list, &event, H_SETUNIQUE, 1);
    if (file) {
        history(list, &event, H_LOAD, file);
    }
    return list;
}

LineEditor *line_editor_open(Budget *budget, FILE *screen, const char *history_file, Error *error) {
    LineEditor *editor = budget_alloc(budget, sizeof *editor, error);
    if (!editor) {
        return NULL;
    }
    // Under LANG=C libedit would drop every character beyond ASCII.
    if (!setlocale(LC_CTYPE, "C.UTF-8")) {
        setlocale(LC_CTYPE, "");
    }
    editor->budget = editor->pastes.list.budget = budget;
    editor->screen = screen;
    editor->history_file = history_file;
    editor->line = el_init("apus", stdin, screen, stderr);
    editor->history = open_history(history_file);
    if (!editor->line || !editor->history) {
        error_format(error, ERROR_MEMORY, "libedit did not start");
        line_editor_close(editor);
        return NULL;
    }
    el_set(editor->line, EL_CLIENTDATA, editor);
    el_set(editor->line, EL_PROMPT, prompt);
    el_set(editor->line, EL_GETCFN, read_character);
    el_set(editor->line, EL_HIST, history, editor->history);
    bind_keys(editor->line);
    return editor;
}

static bool read_line(LineEditor *editor, Buffer *typed) {
    int count;
    // libedit would show the prompt first, and the terminal would echo a quick key.
    el_set(editor->line, EL_PREP_TERM, 1);
    const char *text = el_gets(editor->line, &count);
    if (editor->outcome == INPUT_MESSAGE && (!text || count <= 0)) {
        editor->outcome = INPUT_ENDED;
    }
    if (editor->outcome != INPUT_MESSAGE) {
        fputc('\n', editor->screen);
        return false;
    }
    Slice line = slice_of(text);
    line.length -= slice_ends_with(line, "\n");
    utf8_append_repaired(typed, line, false);
    return true;
}

// Reads on while a fence is open or a line ends in a backslash, and gives what lies within fences.
static Slice read_lines(LineEditor *editor, Buffer *typed) {
    size_t fence = strlen(FENCE);
    while (read_line(editor, typed) && !typed->failed) {
        Slice text = buffer_slice(typed);
        if (slice_starts_with(text, FENCE)) {
            Slice rest = {text.bytes + fence, text.length - fence};
            if (slice_ends_with(rest, FENCE)) {
                rest.length -= fence;
                rest.length -= slice_ends_with(rest, "\n");
                size_t skipped = slice_starts_with(rest, "\n");
                return (Slice){rest.bytes + skipped, rest.length - skipped};
            }
        } else if (slice_ends_with(text, "\\")) {
            buffer_truncate(typed, text.length - 1);
        } else {
            return text;
        }
        buffer_append_byte(typed, '\n');
        editor->is_continued = true;
    }
    return slice_of("");
}

// A history that cannot be written is not worth ending a chat for.
static void remember(LineEditor *editor, const char *text) {
    HistEvent event;
    history(editor->history, &event, H_ENTER, text);
    // Another chat may have added to the file since this one read it.
    History *stored = editor->history_file ? open_history(editor->history_file) : NULL;
    if (stored) {
        history(stored, &event, H_ENTER, text);
        history(stored, &event, H_SAVE, editor->history_file);
        history_end(stored);
    }
}

InputKind line_editor_read(LineEditor *editor, Buffer *message, Error *error) {
    editor->is_continued = false;
    editor->outcome = INPUT_MESSAGE;
    editor->error = error;
    terminal_modes_take_interrupt();
    terminal_modes_take_redraw();
    el_resize(editor->line);
    Buffer typed = {.budget = editor->budget};
    Slice text = read_lines(editor, &typed);
    // A label would mean nothing once its paste is gone.
    if (!pastes_expand(&editor->pastes, text, message) && text.length > 0) {
        remember(editor, typed.bytes);
    }
    bool ok = buffer_check(&typed, error) && buffer_check(message, error);
    buffer_free(&typed);
    pastes_free(&editor->pastes);
    return ok ? editor->outcome : INPUT_FAILED;
}

void line_editor_close(LineEditor *editor) {
    if (!editor) {
        return;
    }
    if (editor->line) {
        el_end(editor->line);
    }
    if (editor->history) {
        history_end(editor->history);
    }
    budget_free(editor);
}
