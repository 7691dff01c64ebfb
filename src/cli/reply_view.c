#include "cli/reply_view.h"

#include <unistd.h>

#include "base/checked.h"
#include "base/system.h"
#include "cli/terminal.h"

#define TICK_SECONDS 0.1
#define LONG_WAIT_SECONDS 0.5
#define BAR_WIDTH 10

typedef struct {
    ReplyView *view;
    Responder *responder;
    double started;
    bool has_text;
    bool is_thinking;
    bool line_is_open;
    const char *ending; // Or NULL, for the usual one.
} Showing;

static void describe_tokens(Buffer *line, Prefill prefill) {
    if (prefill.prompt_tokens == 0) {
        buffer_append_text(line, "waiting");
        return;
    }
    size_t done = size_min(prefill.done_tokens, prefill.prompt_tokens);
    size_t filled = size_mul(done, BAR_WIDTH) / prefill.prompt_tokens;
    buffer_append_byte(line, '[');
    for (size_t i = 0; i < BAR_WIDTH; i++) {
        buffer_append_byte(line, i < filled ? '#' : '.');
    }
    buffer_printf(line, "] %zu/%zu tokens", done, prefill.prompt_tokens);
}

static void show_progress(const Showing *showing) {
    double elapsed = system_seconds() - showing->started;
    if (elapsed < LONG_WAIT_SECONDS || !isatty(STDERR_FILENO)) {
        return;
    }
    Prefill prefill = showing->responder->prefill(showing->responder);
    Buffer line = {.budget = showing->responder->budget};
    describe_tokens(&line, prefill);
    buffer_printf(&line, ", %.0f s", elapsed);
    if (prefill.memory > 0 && prefill.memory_limit > 0) {
        buffer_printf(&line, ", memory %zu/%zu MiB", prefill.memory / MIB,
                      prefill.memory_limit / MIB);
    }
    if (prefill.knows_swap) {
        buffer_printf(&line, ", swap %zu MiB", prefill.swap / MIB);
    }
    Log log = terminal_log();
    log_printf(&log, LOG_PROGRESS, "%s", buffer_slice(&line).bytes);
    buffer_free(&line);
}

static void end_thinking(Showing *showing) {
    if (showing->is_thinking) {
        fputs("\n\n", showing->view->aside);
        fflush(showing->view->aside);
        showing->is_thinking = false;
    }
}

static bool show_text(Showing *showing, const ReplyEvent *event, Error *error) {
    const ReplyView *view = showing->view;
    Buffer *gathered = event->kind == REPLY_TEXT ? view->answer : view->reasoning;
    if (gathered) {
        buffer_append(gathered, event->text.bytes, event->text.length);
    }
    terminal_clear_progress();
    showing->has_text = true;
    if (event->kind == REPLY_REASONING) {
        showing->is_thinking = true;
        terminal_write_dim(view->aside, event->text);
        return true;
    }
    end_thinking(showing);
    showing->line_is_open = !slice_ends_with(event->text, "\n");
    return terminal_write(stdout, event->text) ||
           error_from_errno(error, "cannot write to standard output");
}

static bool follow(Showing *showing, Error *error) {
    Responder *responder = showing->responder;
    while (!showing->view->is_stopped || !showing->view->is_stopped()) {
        ReplyEvent event;
        ReplyEventKind kind = responder->next(responder, TICK_SECONDS, &event, error);
        if (kind == REPLY_DONE || kind == REPLY_FAILED) {
            return kind == REPLY_DONE;
        }
        if (kind == REPLY_WAITING && !showing->has_text) {
            show_progress(showing);
        } else if (kind == REPLY_FINISH && event.finish == FINISH_LENGTH) {
            showing->ending = "cut short by the token limit";
        } else if ((kind == REPLY_TEXT || kind == REPLY_REASONING) && event.text.length > 0 &&
                   !show_text(showing, &event, error)) {
            return false;
        }
    }
    showing->ending = "stopped";
    return true;
}

static void summarize(ReplyView *view, ReplyUsage usage, const char *ending) {
    if (usage.completion_tokens == 0) {
        snprintf(view->summary, sizeof view->summary, "%s", ending ? ending : "");
        return;
    }
    // The first token comes from the prompt's step.
    double rate = usage.completion_seconds > 0
                      ? (double)(usage.completion_tokens - 1) / usage.completion_seconds
                      : 0;
    char cached[40] = "";
    if (usage.cached_tokens > 0) {
        snprintf(cached, sizeof cached, " (%zu cached)", usage.cached_tokens);
    }
    char drafts[72] = "";
    if (usage.draft_tokens > 0) {
        snprintf(drafts, sizeof drafts, " (%zu of %zu drafts accepted)",
                 usage.accepted_draft_tokens, usage.draft_tokens);
    }
    snprintf(view->summary, sizeof view->summary,
             "%zu prompt tokens%s in %.2f s, %zu generated at %.1f a second%s%s%s",
             usage.prompt_tokens, cached, usage.prompt_seconds, usage.completion_tokens, rate,
             drafts, ending ? ", " : "", ending ? ending : "");
}

bool reply_view_show(ReplyView *view, Responder *responder, const Message *messages, size_t count,
                     Error *error) {
    Showing showing = {.view = view, .responder = responder, .started = system_seconds()};
    terminal_clear_progress();
    bool ok = responder->start(responder, messages, count, error) && follow(&showing, error);
    terminal_clear_progress();
    end_thinking(&showing);
    if (showing.line_is_open && !terminal_write(stdout, slice_of("\n")) && ok) {
        ok = error_from_errno(error, "cannot write to standard output");
    }
    if (ok) {
        summarize(view, responder->usage(responder), showing.ending);
    }
    responder->end(responder);
    return ok;
}
