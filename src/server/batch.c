#include "server/batch.h"

#include <math.h>

#include "base/checked.h"

bool batch_start(Batch *batch, Assistant *assistant, const ReplyRequest *requests, size_t count,
                 Arena *arena, Error *error) {
    *batch = (Batch){.choices = requests[0].choices};
    batch->replies = arena_alloc(arena, size_mul(count, sizeof *batch->replies), error);
    batch->finished = arena_alloc(arena, size_mul(count, batch->choices), error);
    if (!batch->replies || !batch->finished) {
        return false;
    }
    for (; batch->reply_count < count; batch->reply_count++) {
        size_t next = batch->reply_count;
        batch->replies[next] = reply_start(assistant, &requests[next], error);
        if (!batch->replies[next]) {
            batch_stop(batch);
            return count > 1 && error_prefix(error, "prompt %zu", next);
        }
    }
    return true;
}

static void retire_current(Batch *batch) {
    Reply **reply = &batch->replies[batch->current++];
    ReplyUsage usage = reply_usage(*reply);
    batch->usage.prompt_tokens += usage.prompt_tokens;
    batch->usage.completion_tokens += usage.completion_tokens;
    batch->usage.prompt_seconds = fmax(batch->usage.prompt_seconds, usage.prompt_seconds);
    batch->usage.completion_seconds =
        fmax(batch->usage.completion_seconds, usage.completion_seconds);
    reply_free(*reply);
    *reply = NULL;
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
        case REPLY_TEXT:
        case REPLY_FINISH:
            event->choice += batch->current * batch->choices;
            batch->finished[event->choice] = kind == REPLY_FINISH;
            return kind;
        case REPLY_FAILED:
            return kind;
        }
    }
    return REPLY_DONE;
}

void batch_stop(Batch *batch) {
    batch->echoes_left = 0;
    while (batch->current < batch->reply_count) {
        retire_current(batch);
    }
}
