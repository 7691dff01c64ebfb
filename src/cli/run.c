// `apus run`: one reply on standard output, or a chat in the terminal.
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/utf8.h"
#include "cli/attached_files.h"
#include "cli/chat_loop.h"
#include "cli/reply_view.h"

#define MAX_PIPED_PROMPT (100 * MIB)

static bool check_utf8(Slice text, const char *what, Error *error) {
    return utf8_valid_length(text) == text.length ||
           error_set(error, ERROR_INVALID, "%s is not UTF-8", what);
}

// Opening /dev/stdin would fail on the socket that Node gives a child as its pipe.
static bool read_standard_input(Buffer *text, Error *error) {
    char block[16 * KIB];
    size_t size;
    while (!text->failed && (size = fread(block, 1, sizeof block, stdin)) > 0) {
        if (text->length + size > MAX_PIPED_PROMPT) {
            return error_set(error, ERROR_INVALID, "the prompt is longer than %zu MiB",
                             MAX_PIPED_PROMPT / MIB);
        }
        buffer_append(text, block, size);
    }
    return !ferror(stdin) || error_from_errno(error, "cannot read standard input");
}

// The newline that ends a piped message belongs to the pipe, but a raw prompt keeps it.
static bool read_piped_prompt(bool raw, Buffer *prompt, Error *error) {
    if (!read_standard_input(prompt, error)) {
        return false;
    }
    if (slice_starts_with(buffer_slice(prompt), UTF8_BYTE_ORDER_MARK)) {
        buffer_consume(prompt, strlen(UTF8_BYTE_ORDER_MARK));
    }
    Slice text = buffer_slice(prompt);
    if (!raw && slice_ends_with(text, "\n")) {
        buffer_truncate(prompt, text.length - (slice_ends_with(text, "\r\n") ? 2 : 1));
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
    const char *system = flag_text(flags, FLAG_SYSTEM);
    return !system || check_utf8(slice_of(system), "--system", error);
}

static bool read_prompt(const Flags *flags, Buffer *prompt, Error *error) {
    bool raw = flag_given(flags, FLAG_RAW);
    if (prompt_is_argument(flags)) {
        buffer_append_text(prompt, flags->argument);
    } else if ((flags->argument || !isatty(STDIN_FILENO)) &&
               !read_piped_prompt(raw, prompt, error)) {
        return false;
    }
    return buffer_check(prompt, error) && check_utf8(buffer_slice(prompt), "the prompt", error) &&
           (prompt->length > 0 || has_files(flags) ||
            error_set(error, ERROR_INVALID, "give a prompt as an argument or on standard input"));
}

static bool answer(const Invocation *invocation, Responder *responder, Slice prompt, Error *error) {
    warn_of_unread_input(invocation);
    const char *system = flag_text(invocation->flags, FLAG_SYSTEM);
    Message messages[] = {{.role = ROLE_SYSTEM, .content = slice_of(system ? system : "")},
                          {.role = ROLE_USER, .content = prompt}};
    // So a pipe gets only the answer.
    ReplyView view = {.aside = stderr};
    if (!reply_view_show(&view, responder, system ? messages : messages + 1, system ? 2 : 1,
                         error)) {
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
    Responder *responder = NULL;
    if (check_flags(flags, error) && (is_chat || read_prompt(flags, &prompt, error)) &&
        attached_files_read(&files, flags, &prompt, error)) {
        responder = flag_given(flags, FLAG_URL) ? responder_open_remote(invocation, error)
                                                : responder_open_local(invocation, error);
    }
    bool ok = false;
    if (responder) {
        responder->attachments = files.items;
        responder->attachment_count = files.count;
        ok = is_chat ? chat_loop(flags, responder, error)
                     : answer(invocation, responder, buffer_slice(&prompt), error);
        responder->close(responder);
    }
    buffer_free(&prompt);
    arena_free(&files.arena);
    return ok;
}
