#include "cli/chat_loop.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "cli/chat_commands.h"
#include "cli/line_editor.h"
#include "cli/reply_view.h"
#include "cli/terminal.h"
#include "cli/terminal_modes.h"

// False if it has no place, which only means that it is not kept.
static bool find_history_file(Path *path) {
    const char *state = getenv("XDG_STATE_HOME");
    const char *home = getenv("HOME");
    Path folder;
    Error ignored;
    bool is_named = state && *state
                        ? path_format(&folder, &ignored, "%s/apus", state)
                        : home && path_format(&folder, &ignored, "%s/.local/state/apus", home);
    return is_named && folder_create(folder.text, &ignored) &&
           path_format(path, &ignored, "%s/history", folder.text);
}

static bool keep_answer(Dialogue *dialogue, const ReplyView *view, Error *error) {
    return buffer_check(view->answer, error) && buffer_check(view->reasoning, error) &&
           (view->answer->length == 0 ||
            dialogue_add(dialogue, ROLE_ASSISTANT, buffer_slice(view->answer),
                         buffer_slice(view->reasoning), error));
}

// The turn stays in the dialogue only if it has an answer, even one that was stopped or broke off.
static bool take_turn(ChatSession *session, Responder *responder, Slice message, Error *error) {
    Dialogue *dialogue = &session->dialogue;
    size_t before = dialogue_count(dialogue);
    Buffer answer = {.budget = responder->budget};
    Buffer reasoning = {.budget = responder->budget};
    ReplyView view = {.aside = session->screen,
                      .is_stopped = terminal_modes_take_interrupt,
                      .answer = &answer,
                      .reasoning = &reasoning};
    terminal_modes_hold_keys(true);
    bool ok = dialogue_add(dialogue, ROLE_USER, message, slice_of(""), error) &&
              reply_view_show(&view, responder, dialogue_messages(dialogue), before + 1, error);
    ok = keep_answer(dialogue, &view, error) && ok;
    terminal_modes_hold_keys(false);
    if (dialogue_count(dialogue) < before + 2) {
        dialogue_truncate(dialogue, before);
    }
    if (ok && *view.summary) {
        chat_note(session, "%s", view.summary);
    }
    buffer_free(&answer);
    buffer_free(&reasoning);
    return ok;
}

static bool act_on(ChatSession *session, Responder *responder, Slice input, Error *error) {
    return chat_is_command(input) ? chat_run_command(session, input, error)
                                  : take_turn(session, responder, input, error);
}

static void show_error(const ChatSession *session, const Error *error) {
    fputs("error: ", session->screen);
    terminal_write(session->screen, slice_of(error->message));
    fputc('\n', session->screen);
    if (error->code == ERROR_CONTEXT_FULL) {
        chat_note(session, "/clear starts afresh, and --ctx-size sets the context.");
    }
}

// No failure ends the chat, so the conversation can still be saved.
static void converse(ChatSession *session, Responder *responder, LineEditor *editor) {
    chat_note(session, "Chatting with %s. /help lists the commands.", session->model);
    while (!session->is_over) {
        Buffer message = {.budget = responder->budget};
        Error error;
        InputKind kind = line_editor_read(editor, &message, &error);
        Slice input = buffer_slice(&message);
        if (kind == INPUT_ENDED) {
            session->is_over = true;
        } else if (kind == INPUT_CANCELLED) {
            chat_note(session, "Ctrl-D or /exit leaves.");
        } else if (kind == INPUT_FAILED || strspn(input.bytes, " \t\n") < input.length) {
            if (kind == INPUT_FAILED || !act_on(session, responder, input, &error)) {
                show_error(session, &error);
            }
            fputs(session->is_over ? "" : "\n", session->screen);
        }
        fflush(session->screen);
        buffer_free(&message);
    }
}

bool chat_loop(const Flags *flags, Responder *responder, Slice system, Error *error) {
    ChatSession session = {
        .dialogue.messages.budget = responder->budget,
        .model = responder->model,
        .screen = isatty(STDOUT_FILENO) ? stdout : stderr,
    };
    Path history;
    bool keeps_history = !flag_given(flags, FLAG_NO_HISTORY) && find_history_file(&history);
    terminal_clear_progress();
    terminal_modes_enter(session.screen);
    LineEditor *editor = line_editor_open(responder->budget, session.screen,
                                          keeps_history ? history.text : NULL, error);
    bool ok = editor && dialogue_set_system(&session.dialogue, system, error);
    if (ok) {
        converse(&session, responder, editor);
    }
    line_editor_close(editor);
    terminal_modes_leave();
    dialogue_free(&session.dialogue);
    return ok;
}
