#include "server/generation.h"

#include <math.h>

#include "base/system.h"
#include "server/batch.h"
#include "server/collected.h"
#include "server/prefill_progress.h"
#include "server/transcript.h"

// A stream that has fallen behind sends about this much at a time.
#define BURST_SIZE (12 * KIB)
// A request that was admitted waits this long for the memory to hold its reply.
#define PATIENCE_SECONDS 10.0

typedef struct {
    Call *call;
    const Translator *translator;
    void *dialect;
    void (*free_dialect)(void *dialect);
    bool logprobs;
    Batch batch;
    Collected *collected; // For each choice. NULL in a stream whose replies are not logged.
    double started;
    // When each is next due, by system_seconds.
    double watch;
    double keep_alive;
    double progress;     // INFINITY if it was not asked for, or is over.
    const char *outcome; // For the log.
} Generation;

// The clock stands in for a system call a token.
static bool check_client(Generation *generation) {
    double now = system_seconds();
    if (now < generation->watch) {
        return true;
    }
    generation->watch = now + SERVICE_WATCH_SECONDS;
    return call_check_client(generation->call);
}

// Never REPLY_TEXT with nothing to send.
static ReplyEventKind next_event(Generation *generation, double timeout, ReplyEvent *event) {
    Failure *failure = &generation->call->failure;
    if (!check_client(generation)) {
        return REPLY_FAILED;
    }
    ReplyEventKind kind = batch_next(&generation->batch, timeout, event, &failure->error);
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
    bool adds = kind >= REPLY_TEXT && kind < REPLY_FINISH && generation->collected;
    if (adds && !collected_add(&generation->collected[event->choice], event, &failure->error)) {
        return REPLY_FAILED;
    }
    return kind;
}

static void conclude(Generation *generation, bool ok) {
    batch_stop(&generation->batch);
    generation->outcome = ok ? "done" : generation->call->failure.error.message;
}

static void close_generation(void *state) {
    Generation *generation = state;
    const ServerOptions *options = &generation->call->service->options;
    batch_stop(&generation->batch);
    for (size_t i = 0; generation->collected && i < batch_choice_count(&generation->batch); i++) {
        if (options->logs_replies) {
            transcript_log_reply(generation->call, buffer_slice(&generation->collected[i].text));
        }
        collected_free(&generation->collected[i]);
    }
    if (generation->free_dialect) {
        generation->free_dialect(generation->dialect);
    }
    const ReplyUsage *usage = &generation->batch.usage;
    log_printf(&options->log, LOG_INFO, "%zu prompt tokens, %zu cached, %zu generated, %.2f s: %s",
               usage->prompt_tokens, usage->cached_tokens, usage->completion_tokens,
               system_seconds() - generation->started, generation->outcome);
}

static bool read_to_end(Generation *generation, ReplyEvent *choices) {
    for (;;) {
        ReplyEvent event = {0};
        ReplyEventKind kind = next_event(generation, SERVICE_WATCH_SECONDS, &event);
        if (kind == REPLY_DONE || kind == REPLY_FAILED) {
            return kind == REPLY_DONE;
        }
        if (kind == REPLY_FINISH) {
            collected_complete(&generation->collected[event.choice], &event);
            choices[event.choice] = event;
        }
    }
}

static bool respond_whole(Generation *generation) {
    Call *call = generation->call;
    size_t count = batch_choice_count(&generation->batch);
    ReplyEvent *choices = arena_alloc(call->arena, count * sizeof *choices, &call->failure.error);
    bool ok = choices && read_to_end(generation, choices);
    conclude(generation, ok);
    if (ok) {
        generation->translator->write_whole(generation->dialect, choices, count,
                                            generation->batch.usage, &call->json);
    }
    close_generation(generation);
    return ok;
}

// Progress runs on its own clock, so it comes even while one step takes longer than its interval.
static void write_progress_if_due(Generation *generation, double now, Buffer *out) {
    if (generation->batch.current_has_token || generation->batch.current > 0) {
        generation->progress = INFINITY;
    }
    if (now >= generation->progress) {
        generation->progress = fmax(generation->progress, now - 1) + PREFILL_PROGRESS_SECONDS;
        prefill_progress_write(out, batch_progress(&generation->batch), now - generation->started);
    }
}

// Waits until there is something to send, and adds what else is ready. Returns the last kind read.
static ReplyEventKind write_burst(Generation *generation, Buffer *out) {
    for (;;) {
        ReplyEvent event = {0};
        ReplyEventKind kind =
            next_event(generation, out->length > 0 ? 0 : SERVICE_WATCH_SECONDS, &event);
        if (kind == REPLY_DONE || kind == REPLY_FAILED) {
            return kind;
        }
        double now = system_seconds();
        write_progress_if_due(generation, now, out);
        if (kind != REPLY_WAITING || now >= generation->keep_alive) {
            generation->translator->write_event(generation->dialect, &event, out);
            generation->keep_alive = now + generation->call->service->keep_alive_seconds;
        }
        if (!buffer_check(out, &generation->call->failure.error)) {
            // Ending the replies gives back the memory to say so.
            buffer_free(out);
            return REPLY_FAILED;
        }
        if (out->length >= (kind == REPLY_WAITING ? 1 : BURST_SIZE)) {
            return kind;
        }
    }
}

static bool read_stream(void *state, Buffer *out) {
    Generation *generation = state;
    ReplyEventKind kind = write_burst(generation, out);
    if (kind != REPLY_DONE && kind != REPLY_FAILED) {
        return true;
    }
    conclude(generation, kind == REPLY_DONE);
    generation->translator->write_ending(generation->dialect, generation->batch.usage,
                                         kind == REPLY_DONE ? NULL : &generation->call->failure,
                                         out);
    // A client that is slow to read the rest does not keep its model loaded.
    pool_release(generation->call->service->options.pool, &generation->call->lease);
    return false;
}

static void begin_stream(Generation *generation) {
    HttpExchange *exchange = generation->call->exchange;
    generation->keep_alive = generation->started + generation->call->service->keep_alive_seconds;
    generation->progress = prefill_progress_is_wanted(exchange)
                               ? generation->started + PREFILL_PROGRESS_SECONDS
                               : INFINITY;
    generation->translator->write_opening(
        generation->dialect, batch_choice_count(&generation->batch), &exchange->response);
    exchange->stream = (HttpStream){read_stream, close_generation, generation};
}

static Generation *create(Call *call, const GenerationPlan *plan) {
    Error *error = &call->failure.error;
    Generation *generation = arena_alloc(call->arena, sizeof *generation, error);
    if (!generation) {
        return NULL;
    }
    *generation = (Generation){
        .call = call,
        .translator = plan->translator,
        .dialect = plan->dialect,
        .free_dialect = plan->free_dialect,
        .logprobs = plan->requests[0].logprobs,
        .started = system_seconds(),
        .outcome = "the client left", // Unless the replies come to an end.
    };
    if (plan->stream && !call->service->options.logs_replies) {
        return generation;
    }
    size_t count = plan->request_count * plan->requests[0].choices;
    generation->collected = arena_alloc(call->arena, count * sizeof(Collected), error);
    for (size_t i = 0; generation->collected && i < count; i++) {
        collected_init(&generation->collected[i], call->arena->budget);
    }
    return generation->collected ? generation : NULL;
}

bool generation_respond(Call *call, const GenerationPlan *plan) {
    Generation *generation = create(call, plan);
    if (!generation) {
        return false;
    }
    if (!batch_start(&generation->batch, call->service, call->lease.assistant, plan->requests,
                     plan->request_count, call->arena, &call->failure.error)) {
        return failure_blame(&call->failure, plan->prompt_field);
    }
    budget_set_thread_patience(PATIENCE_SECONDS); // Until routes_finish.
    for (size_t i = 0; call->service->options.logs_prompts && i < plan->request_count; i++) {
        transcript_log_prompt(call, &plan->requests[i]);
    }
    if (!plan->stream) {
        return respond_whole(generation);
    }
    begin_stream(generation);
    return true;
}
