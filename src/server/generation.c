#include "server/generation.h"

#include "base/system.h"
#include "server/batch.h"

// How soon a client that left is noticed while no token comes.
#define WATCH_SECONDS 0.05

typedef struct {
    const Service *service;
    const HttpExchange *exchange;
    const Translator *translator;
    void *dialect;
    bool logprobs;
    Batch batch;
    double started;
    const char *outcome; // For the log.
    Failure failure;
} Generation;

// A choice of a plain response, while it grows.
typedef struct {
    Buffer text;
    Buffer tokens; // Of ReplyToken.
} Collected;

// Never REPLY_TEXT with nothing to send.
static ReplyEventKind next_event(Generation *generation, ReplyEvent *event) {
    Failure *failure = &generation->failure;
    if (http_client_left(generation->exchange)) {
        failure->status = HTTP_CLIENT_LEFT;
        error_format(&failure->error, ERROR_CANCELLED, "the client left");
        return REPLY_FAILED;
    }
    ReplyEventKind kind = batch_next(&generation->batch, WATCH_SECONDS, event, &failure->error);
    // The request was found valid, so what fails now, such as a damaged weight, is not its fault.
    if (kind == REPLY_FAILED && failure_status(failure) == HTTP_BAD_REQUEST) {
        failure->status = HTTP_SERVER_ERROR;
    }
    if (!generation->logprobs) {
        event->token_count = 0;
    }
    if (kind == REPLY_TEXT && event->text.length == 0 && event->token_count == 0) {
        event->kind = REPLY_WAITING;
        return REPLY_WAITING;
    }
    return kind;
}

static void conclude(Generation *generation, bool ok) {
    batch_stop(&generation->batch);
    generation->outcome = ok ? "done" : generation->failure.error.message;
}

static void log_outcome(const Generation *generation) {
    const ReplyUsage *usage = &generation->batch.usage;
    log_printf(&generation->service->log, LOG_INFO, "%zu prompt tokens, %zu generated, %.2f s: %s",
               usage->prompt_tokens, usage->completion_tokens,
               system_seconds() - generation->started, generation->outcome);
}

static bool collect(Generation *generation, Collected *collected, ReplyEvent *choices) {
    Error *error = &generation->failure.error;
    for (;;) {
        ReplyEvent event = {0};
        ReplyEventKind kind = next_event(generation, &event);
        if (kind == REPLY_DONE || kind == REPLY_FAILED) {
            return kind == REPLY_DONE;
        }
        Collected *choice = &collected[event.choice];
        buffer_append(&choice->text, event.text.bytes, event.text.length);
        buffer_append(&choice->tokens, event.tokens, event.token_count * sizeof *event.tokens);
        if (!buffer_check(&choice->text, error) || !buffer_check(&choice->tokens, error)) {
            return false;
        }
        if (kind == REPLY_FINISH) {
            event.text = buffer_slice(&choice->text);
            event.tokens = (const ReplyToken *)choice->tokens.bytes;
            event.token_count = choice->tokens.length / sizeof *event.tokens;
            choices[event.choice] = event;
        }
    }
}

static bool respond_whole(Generation *generation, Call *call) {
    size_t count = batch_choice_count(&generation->batch);
    Error *error = &generation->failure.error;
    ReplyEvent *choices = arena_alloc(call->arena, count * sizeof *choices, error);
    Collected *collected = arena_alloc(call->arena, count * sizeof *collected, error);
    for (size_t i = 0; collected && i < count; i++) {
        collected[i].text.budget = call->arena->budget;
        collected[i].tokens.budget = call->arena->budget;
    }
    bool ok = choices && collected && collect(generation, collected, choices);
    conclude(generation, ok);
    log_outcome(generation);
    if (ok) {
        generation->translator->write_whole(generation->dialect, choices, count,
                                            generation->batch.usage, &call->json);
    }
    for (size_t i = 0; collected && i < count; i++) {
        buffer_free(&collected[i].text);
        buffer_free(&collected[i].tokens);
    }
    call->failure = generation->failure;
    return ok;
}

static bool read_stream(void *state, Buffer *out) {
    Generation *generation = state;
    const Translator *translator = generation->translator;
    double keep_alive = system_seconds() + generation->service->keep_alive_seconds;
    ReplyEvent event = {0};
    ReplyEventKind kind;
    do {
        kind = next_event(generation, &event);
    } while (kind == REPLY_WAITING && system_seconds() < keep_alive);

    if (kind != REPLY_DONE && kind != REPLY_FAILED) {
        translator->write_event(generation->dialect, &event, out);
        if (buffer_check(out, &generation->failure.error)) {
            return true;
        }
        // Ending the replies gives back the memory to say so.
        buffer_free(out);
    }
    conclude(generation, kind == REPLY_DONE);
    translator->write_ending(generation->dialect, generation->batch.usage,
                             kind == REPLY_DONE ? NULL : &generation->failure, out);
    return false;
}

static void close_stream(void *state) {
    Generation *generation = state;
    batch_stop(&generation->batch);
    log_outcome(generation);
}

bool generation_respond(Call *call, const GenerationPlan *plan) {
    Generation *generation = arena_alloc(call->arena, sizeof *generation, &call->failure.error);
    if (!generation) {
        return false;
    }
    *generation = (Generation){
        .service = call->service,
        .exchange = call->exchange,
        .translator = plan->translator,
        .dialect = plan->dialect,
        .logprobs = plan->requests[0].logprobs,
        .started = system_seconds(),
        .outcome = "the client left", // Unless the replies come to an end.
    };
    if (!batch_start(&generation->batch, call->service->assistant, plan->requests,
                     plan->request_count, call->arena, &call->failure.error)) {
        return failure_blame(&call->failure, plan->prompt_field);
    }
    if (!plan->stream) {
        return respond_whole(generation, call);
    }
    plan->translator->write_opening(plan->dialect, batch_choice_count(&generation->batch),
                                    &call->exchange->response);
    call->exchange->stream = (HttpStream){read_stream, close_stream, generation};
    return true;
}
