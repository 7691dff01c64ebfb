#include "server/batch.h"

#include <math.h>

#include "base/checked.h"
#include "server/swiftlm_log.h"

// Waking a connection's thread and its client takes a tenth of a millisecond or more from the
// compute threads. So tokens that come faster than a screen redraws are sent together.
#define GATHER_SECONDS 0.02

static Reply *start_reply(const Service *service, Assistant *assistant, const ReplyRequest *request,
                          Error *error) {
    size_t limit = service->options.max_prompt_tokens;
    if (limit > 0 && request->prompt_length > limit) {
        error_format(error, ERROR_CONTEXT_FULL,
                     "prompt is too long: %zu tokens > %zu; the maximum context length is %zu "
                     "tokens, by --max-prompt-tokens",
                     request->prompt_length, limit, limit);
        return NULL;
    }
    ReplyRequest gathering = *request;
    gathering.gather_seconds = GATHER_SECONDS;
    Reply *reply = reply_start(assistant, &gathering, error);
    if (reply) {
        metrics_begin_reply(service->metrics);
    }
    return reply;
}

bool batch_start(Batch *batch, const Service *service, Assistant *assistant,
                 const ReplyRequest *requests, size_t count, Arena *arena, Error *error) {
    *batch = (Batch){.service = service, .choices = requests[0].choices};
    batch->replies = arena_alloc(arena, size_mul(count, sizeof *batch->replies), error);
    batch->finished = arena_alloc(arena, size_mul(count, batch->choices), error);
    if (!batch->replies || !batch->finished) {
        return false;
    }
    for (; batch->reply_count < count; batch->reply_count++) {
        size_t next = batch->reply_count;
        batch->replies[next] = start_reply(service, assistant, &requests[next], error);
        if (!batch->replies[next]) {
            batch_stop(batch);
            return count > 1 && error_prefix(error, "prompt %zu", next);
        }
    }
    return true;
}

// The replies run side by side, so a time is that of the slowest.
static void add_usage(ReplyUsage *sum, const ReplyUsage *usage) {
    sum->prompt_tokens += usage->prompt_tokens;
    sum->cached_tokens += usage->cached_tokens;
    sum->completion_tokens += usage->completion_tokens;
    sum->reasoning_tokens += usage->reasoning_tokens;
    sum->draft_tokens += usage->draft_tokens;
    sum->accepted_draft_tokens += usage->accepted_draft_tokens;
    sum->prompt_seconds = fmax(sum->prompt_seconds, usage->prompt_seconds);
    sum->queue_seconds = fmax(sum->queue_seconds, usage->queue_seconds);
    sum->prefill_seconds = fmax(sum->prefill_seconds, usage->prefill_seconds);
    sum->completion_seconds = fmax(sum->completion_seconds, usage->completion_seconds);
}

static void retire_current(Batch *batch) {
    const ServerOptions *options = &batch->service->options;
    Reply **reply = &batch->replies[batch->current++];
    ReplyUsage usage = reply_usage(*reply);
    reply_free(*reply);
    *reply = NULL;
    add_usage(&batch->usage, &usage);
    metrics_end_reply(batch->service->metrics, &usage, batch->choices);
    if (batch->current_has_token) {
        swiftlm_log_reply(&options->swiftlm_log, options->pool, &usage);
    }
    batch->current_has_token = false;
}

static void notice_first_token(Batch *batch) {
    const ServerOptions *options = &batch->service->options;
    ReplyUsage usage = reply_usage(batch->replies[batch->current]);
    batch->current_has_token = usage.prompt_seconds > 0;
    if (batch->current_has_token) {
        swiftlm_log_prefill(&options->swiftlm_log, options->pool, &usage);
    }
}

static size_t unfinished_choice(const Batch *batch) {
    size_t choice = batch->current * batch->choices;
    while (choice + 1 < batch_choice_count(batch) && batch->finished[choice]) {
        choice++;
    }
    return choice;
}

static ReplyEventKind next_echo(Batch *batch, ReplyEvent *event) {
    *event = batch->echo;
    event->kind = REPLY_TEXT;
    event->choice = (batch->current + 1) * batch->choices - batch->echoes_left--;
    return REPLY_TEXT;
}

ReplyEventKind batch_next(Batch *batch, double timeout, ReplyEvent *event, Error *error) {
    if (batch->echoes_left > 0) {
        return next_echo(batch, event);
    }
    for (; batch->current < batch->reply_count; retire_current(batch)) {
        ReplyEventKind kind = reply_next(batch->replies[batch->current], timeout, event, error);
        if (!batch->current_has_token) {
            notice_first_token(batch);
        }
        switch (kind) {
        case REPLY_DONE:
            continue;
        case REPLY_PROMPT:
            batch->echo = *event;
            batch->echoes_left = batch->choices;
            return next_echo(batch, event);
        case REPLY_WAITING:
            *event = (ReplyEvent){
                .kind = kind, .choice = unfinished_choice(batch), .text = slice_of("")};
            return kind;
        case REPLY_FAILED:
            return kind;
        default:
            event->choice += batch->current * batch->choices;
            batch->finished[event->choice] = kind == REPLY_FINISH;
            return kind;
        }
    }
    return REPLY_DONE;
}

JobProgress batch_progress(const Batch *batch) {
    JobProgress sum = {.total = batch->usage.prompt_tokens, .done = batch->usage.prompt_tokens};
    for (size_t i = batch->current; i < batch->reply_count; i++) {
        JobProgress progress = reply_progress(batch->replies[i]);
        sum.total += progress.total;
        sum.done += progress.done;
    }
    return sum;
}

void batch_stop(Batch *batch) {
    batch->echoes_left = 0;
    while (batch->current < batch->reply_count) {
        retire_current(batch);
    }
}
