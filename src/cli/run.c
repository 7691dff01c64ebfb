// `apus run`: streams one reply to standard output.
#include <math.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/utf8.h"
#include "chat/chat.h"
#include "cli/assistant_flags.h"
#include "cli/terminal.h"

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

static bool read_prompt(const Flags *flags, Buffer *prompt, Error *error) {
    bool raw = flag_given(flags, FLAG_RAW);
    if (raw && (flag_given(flags, FLAG_SYSTEM) || flag_given(flags, FLAG_CHAT_TEMPLATE_FILE))) {
        return error_set(error, ERROR_INVALID,
                         "--raw uses no chat template, so no --system or --chat-template-file");
    }
    const char *system = flag_text(flags, FLAG_SYSTEM);
    if (system && !check_utf8(slice_of(system), "--system", error)) {
        return false;
    }
    if (prompt_is_argument(flags)) {
        buffer_append_text(prompt, flags->argument);
    } else if ((flags->argument || !isatty(STDIN_FILENO)) &&
               !read_piped_prompt(raw, prompt, error)) {
        return false;
    }
    return buffer_check(prompt, error) && check_utf8(buffer_slice(prompt), "the prompt", error) &&
           (prompt->length > 0 ||
            error_set(error, ERROR_INVALID, "give a prompt as an argument or on standard input"));
}

static bool prepare_chat(Assistant *assistant, const Flags *flags, Slice prompt, Arena *arena,
                         ReplyRequest *request, Error *error) {
    const char *system = flag_text(flags, FLAG_SYSTEM);
    Message messages[] = {{.role = ROLE_SYSTEM, .content = slice_of(system ? system : "")},
                          {.role = ROLE_USER, .content = prompt}};
    ChatRequest chat = {.messages = system ? messages : messages + 1,
                        .message_count = system ? 2 : 1};
    return chat_prepare(assistant, &chat, arena, request, error);
}

static void log_usage(const Log *log, ReplyUsage usage, FinishReason finish) {
    // The first token comes from the prompt's step.
    double rate = usage.completion_seconds > 0
                      ? (double)(usage.completion_tokens - 1) / usage.completion_seconds
                      : 0;
    char cached[40] = "";
    if (usage.cached_tokens > 0) {
        snprintf(cached, sizeof cached, " (%zu cached)", usage.cached_tokens);
    }
    log_printf(log, LOG_INFO, "%zu prompt tokens%s in %.2f s, %zu generated at %.1f a second%s",
               usage.prompt_tokens, cached, usage.prompt_seconds, usage.completion_tokens, rate,
               finish == FINISH_LENGTH ? ", cut short by the token limit" : "");
}

static bool print_text(Slice text, Error *error) {
    return (fwrite(text.bytes, 1, text.length, stdout) == text.length && fflush(stdout) == 0) ||
           error_from_errno(error, "cannot write to standard output");
}

// Thinking goes to standard error, so that a pipe gets only the answer.
static void print_thinking(const ReplyEvent *event, bool *is_thinking) {
    if (event->kind == REPLY_REASONING) {
        fwrite(event->text.bytes, 1, event->text.length, stderr);
        *is_thinking = true;
    } else if (*is_thinking && (event->kind != REPLY_TEXT || event->text.length > 0)) {
        fputs("\n\n", stderr);
        *is_thinking = false;
    }
}

static bool print_reply(Reply *reply, const Log *log, Error *error) {
    terminal_clear_progress();
    bool line_is_open = false;
    bool is_thinking = false;
    FinishReason finish = FINISH_STOP_TOKEN;
    ReplyEvent event;
    ReplyEventKind kind;
    while ((kind = reply_next(reply, INFINITY, &event, error)) != REPLY_DONE) {
        print_thinking(&event, &is_thinking);
        if (kind == REPLY_FAILED) {
            fputs(line_is_open ? "\n" : "", stdout);
            fflush(stdout);
            return false;
        }
        if (kind == REPLY_FINISH) {
            finish = event.finish;
        } else if (kind == REPLY_TEXT && event.text.length > 0) {
            line_is_open = !slice_ends_with(event.text, "\n");
            if (!print_text(event.text, error)) {
                return false;
            }
        }
    }
    if (line_is_open && !print_text(slice_of("\n"), error)) {
        return false;
    }
    log_usage(log, reply_usage(reply), finish);
    return true;
}

static bool answer(const Invocation *invocation, Assistant *assistant, Slice prompt, Error *error) {
    const Flags *flags = invocation->flags;
    warn_of_unread_input(invocation);
    Slice stops[FLAG_MAX_REPEATS];
    ReplyRequest request = {.raw = flag_given(flags, FLAG_RAW), .stops = stops};
    for (size_t i = 0; i < flags->repeat_count; i++) {
        if (flags->repeats[i].id == FLAG_STOP) {
            stops[request.stop_count++] = slice_of(flags->repeats[i].text);
        }
    }
    TokenList tokens = {.budget = assistant_budget(assistant)};
    Arena arena = {.budget = tokens.budget};
    bool ok;
    if (request.raw) {
        ok = assistant_encode_text(assistant, prompt, true, &tokens, error);
        request.prompt = tokens.ids;
        request.prompt_length = tokens.count;
    } else {
        ok = prepare_chat(assistant, flags, prompt, &arena, &request, error);
    }
    Reply *reply = ok ? reply_start(assistant, &request, error) : NULL;
    token_list_free(&tokens);
    ok = reply && print_reply(reply, &invocation->log, error);
    reply_free(reply);
    arena_free(&arena);
    return ok;
}

bool command_run(const Invocation *invocation, Error *error) {
    Buffer prompt = {.budget = invocation->budget};
    Assistant *assistant = read_prompt(invocation->flags, &prompt, error)
                               ? assistant_flags_open(invocation, error)
                               : NULL;
    bool ok = assistant && answer(invocation, assistant, buffer_slice(&prompt), error);
    assistant_close(assistant);
    buffer_free(&prompt);
    return ok;
}
