// `apus run`: one reply on standard output, or a chat in the terminal.
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/file.h"
#include "base/saved_text.h"
#include "base/utf8.h"
#include "cli/attached_files.h"
#include "cli/chat_loop.h"
#include "cli/reply_view.h"

#define MAX_PIPED_PROMPT (100 * MIB)

// It may be a file's text, as from "$(cat FILE)", which cuts the last LF and leaves its CR. The
// shell also drops NULs, so UTF-16 cannot be recovered.
static bool read_argument(const char *argument, const char *what, Buffer *text, Error *error) {
    Slice given = slice_of(argument);
    if (utf8_valid_length(given) < given.length) {
        return error_set(error, ERROR_INVALID, "%s is not UTF-8", what);
    }
    buffer_append(text, given.bytes, given.length - slice_ends_with(given, "\r"));
    return buffer_check(text, error) && saved_text_decode(text, 0, error);
}

// The newline that ends a piped message belongs to the pipe, but a raw prompt keeps it.
static bool read_piped_prompt(bool raw, Buffer *prompt, Error *error) {
    if (!file_read_standard_input(MAX_PIPED_PROMPT, prompt, error)) {
        return false;
    }
    if (!raw && slice_ends_with(buffer_slice(prompt), "\n")) {
        buffer_truncate(prompt, prompt->length - 1);
    }
    return true;
}

static bool prompt_is_argument(const Flags *flags) {
    return flags->argument && strcmp(flags->argument, "-") != 0;
}

// Reading it instead would hang a script whose own input stays open, or eat that of its loop.
static void warn_of_unread_input(const Invocation *invocation) {
    int waiting = 0;
    if (prompt_is_argument(invocation->flags) && !isatty(STDIN_FILENO) &&
        ioctl(STDIN_FILENO, FIONREAD, &waiting) == 0 && waiting > 0) {
        log_printf(&invocation->log, LOG_WARNING,
                   "standard input is not read, since the prompt is an argument; to ask about "
                   "piped text, put the question in --system");
    }
}

static bool has_files(const Flags *flags) {
    return flag_given(flags, FLAG_IMAGE) || flag_given(flags, FLAG_AUDIO);
}

static bool check_flags(const Flags *flags, Error *error) {
    bool raw = flag_given(flags, FLAG_RAW);
    if (raw && (flag_given(flags, FLAG_SYSTEM) || flag_given(flags, FLAG_CHAT_TEMPLATE_FILE))) {
        return error_set(error, ERROR_INVALID,
                         "--raw uses no chat template, so no --system or --chat-template-file");
    }
    if (raw && has_files(flags)) {
        return error_set(error, ERROR_INVALID, "--raw takes only text, so no --image or --audio");
    }
    return true;
}

static bool read_system(const Flags *flags, Buffer *system, Error *error) {
    return !flag_given(flags, FLAG_SYSTEM) ||
           read_argument(flag_text(flags, FLAG_SYSTEM), "--system", system, error);
}

static bool read_prompt(const Flags *flags, Buffer *prompt, Error *error) {
    bool ok = true;
    if (prompt_is_argument(flags)) {
        ok = read_argument(flags->argument, "the prompt", prompt, error);
    } else if (flags->argument || !isatty(STDIN_FILENO)) {
        ok = read_piped_prompt(flag_given(flags, FLAG_RAW), prompt, error);
    }
    return ok &&
           (prompt->length > 0 || has_files(flags) ||
            error_set(error, ERROR_INVALID, "give a prompt as an argument or on standard input"));
}

static bool answer(const Invocation *invocation, Responder *responder, Slice system, Slice prompt,
                   Error *error) {
    warn_of_unread_input(invocation);
    size_t first = flag_given(invocation->flags, FLAG_SYSTEM) ? 0 : 1;
    Message messages[] = {{.role = ROLE_SYSTEM, .content = system},
                          {.role = ROLE_USER, .content = prompt}};
    // So a pipe gets only the answer.
    ReplyView view = {.aside = stderr};
    if (!reply_view_show(&view, responder, messages + first, COUNT_OF(messages) - first, error)) {
        return false;
    }
    if (*view.summary) {
        log_printf(&invocation->log, LOG_INFO, "%s", view.summary);
    }
    return true;
}

bool command_run(const Invocation *invocation, Error *error) {
    const Flags *flags = invocation->flags;
    bool is_chat = !flags->argument && isatty(STDIN_FILENO) && !flag_given(flags, FLAG_RAW) &&
                   !has_files(flags);
    AttachedFiles files = {.arena.budget = invocation->budget};
    Buffer prompt = {.budget = invocation->budget};
    Buffer system = {.budget = invocation->budget};
    Responder *responder = NULL;
    if (check_flags(flags, error) && read_system(flags, &system, error) &&
        (is_chat || read_prompt(flags, &prompt, error)) &&
        attached_files_read(&files, flags, &prompt, error)) {
        responder = flag_given(flags, FLAG_URL) ? responder_open_remote(invocation, error)
                                                : responder_open_local(invocation, error);
    }
    bool ok = false;
    if (responder) {
        responder->attachments = files.items;
        responder->attachment_count = files.count;
        ok = is_chat ? chat_loop(flags, responder, buffer_slice(&system), error)
                     : answer(invocation, responder, buffer_slice(&system), buffer_slice(&prompt),
                              error);
        responder->close(responder);
    }
    buffer_free(&system);
    buffer_free(&prompt);
    arena_free(&files.arena);
    return ok;
}
