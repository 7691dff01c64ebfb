#include "cli/chat_commands.h"

#include <stdarg.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/file.h"
#include "cli/spelling.h"
#include "cli/terminal.h"

#define BLANKS " \t\n"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz?"

typedef struct {
    const char *name;
    const char *argument; // "NAME" if it is required, "[NAME]" if not, "" if there is none.
    bool (*run)(ChatSession *session, Slice argument, Error *error);
    const char *help; // NULL for another name of a command.
} ChatCommand;

void chat_note(const ChatSession *session, const char *format, ...) {
    char line[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    terminal_write_dim(session->screen, slice_of(line));
    terminal_write(session->screen, slice_of("\n"));
}

static bool clear(ChatSession *session, Slice argument, Error *error) {
    (void)argument;
    (void)error;
    bool has_system = dialogue_has_system(&session->dialogue);
    dialogue_truncate(&session->dialogue, has_system);
    chat_note(session, "Cleared%s.", has_system ? ", but for the system message" : "");
    return true;
}

static bool set_system(ChatSession *session, Slice text, Error *error) {
    Dialogue *dialogue = &session->dialogue;
    if (text.length == 0) {
        terminal_write(session->screen, dialogue_has_system(dialogue)
                                            ? dialogue_messages(dialogue)->content
                                            : slice_of("There is no system message."));
        fputc('\n', session->screen);
        return true;
    }
    bool removes = slice_is(text, "-");
    if (!dialogue_set_system(dialogue, removes ? slice_of("") : text, error)) {
        return false;
    }
    chat_note(session, "The system message is %s.", removes ? "removed" : "set");
    return true;
}

// No shell stands between the user and this name.
static bool expand_path(Slice name, Path *path, Error *error) {
    const char *home = slice_starts_with(name, "~/") ? getenv("HOME") : NULL;
    size_t skipped = home != NULL;
    return path_format(path, error, "%s%.*s", home ? home : "", (int)(name.length - skipped),
                       name.bytes + skipped);
}

static bool save(ChatSession *session, Slice name, Error *error) {
    Path path;
    if (!expand_path(name, &path, error) ||
        !dialogue_save(&session->dialogue, session->model, path.text, error)) {
        return false;
    }
    size_t count = dialogue_count(&session->dialogue);
    chat_note(session, "Saved %zu message%s to %s.", count, count == 1 ? "" : "s", path.text);
    return true;
}

static bool load(ChatSession *session, Slice name, Error *error) {
    Path path;
    if (!expand_path(name, &path, error) || !dialogue_load(&session->dialogue, path.text, error)) {
        return false;
    }
    size_t count = dialogue_count(&session->dialogue);
    chat_note(session, "Loaded %zu message%s from %s.", count, count == 1 ? "" : "s", path.text);
    if (count > 0) {
        terminal_write(session->screen, dialogue_messages(&session->dialogue)[count - 1].content);
        fputc('\n', session->screen);
    }
    return true;
}

static bool leave(ChatSession *session, Slice argument, Error *error) {
    (void)argument;
    (void)error;
    session->is_over = true;
    return true;
}

static bool help(ChatSession *session, Slice argument, Error *error);

static const ChatCommand commands[] = {
    {"/clear", "", clear, "Forget the conversation, but for the system message"},
    {"/system", "[TEXT]", set_system, "Show the system message, set it, or remove it with -"},
    {"/save", "FILE", save, "Save the conversation"},
    {"/load", "FILE", load, "Go on with a saved conversation"},
    {"/help", "", help, "Show this"},
    {"/exit", "", leave, "Leave, as Ctrl-D does"},
    {"/?", "", help, NULL},
    {"/bye", "", leave, NULL},
    {"/quit", "", leave, NULL},
};

static bool help(ChatSession *session, Slice argument, Error *error) {
    (void)argument;
    (void)error;
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        const ChatCommand *command = &commands[i];
        if (command->help) {
            fprintf(session->screen, "  %-8s%-8s%s\n", command->name, command->argument,
                    command->help);
        }
    }
    fputs("\nFor several lines, paste them, press Alt-Enter, end a line with \\, or put them\n"
          "between \"\"\" and \"\"\". Up and Ctrl-R recall messages. Ctrl-C stops a reply.\n",
          session->screen);
    return true;
}

bool chat_is_command(Slice input) {
    size_t letters = slice_starts_with(input, "/") ? strspn(input.bytes + 1, NAME_CHARACTERS) : 0;
    return letters > 0 && strchr(BLANKS, input.bytes[1 + letters]);
}

static bool run(ChatSession *session, const ChatCommand *command, Slice argument, Error *error) {
    if (argument.length > 0 && !*command->argument) {
        return error_set(error, ERROR_INVALID, "%s takes no argument", command->name);
    }
    if (argument.length == 0 && *command->argument && *command->argument != '[') {
        return error_set(error, ERROR_INVALID, "%s needs a %s", command->name, command->argument);
    }
    return command->run(session, argument, error);
}

bool chat_run_command(ChatSession *session, Slice input, Error *error) {
    Slice name = {input.bytes, strcspn(input.bytes, BLANKS)};
    size_t start = name.length + strspn(input.bytes + name.length, BLANKS);
    Slice argument = {input.bytes + start, input.length - start};
    while (argument.length > 0 && strchr(BLANKS, argument.bytes[argument.length - 1])) {
        argument.length--;
    }
    Spelling spelling = {.typed = name};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (slice_is(name, commands[i].name)) {
            return run(session, &commands[i], argument, error);
        }
        spelling_offer(&spelling, commands[i].name);
    }
    return error_set(error, ERROR_INVALID,
                     "unknown command %.*s%s (see /help; after a space it is a message)",
                     SLICE_ARGS(name), spelling.hint);
}
