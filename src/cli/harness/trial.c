#include "cli/harness/trial.h"

#include <math.h>

#include "base/checked.h"
#include "base/json_writer.h"
#include "base/system.h"
#include "cli/harness/probe.h"

#define WATCH_SECONDS 0.1
#define WARM_UP_FILLER 600
#define WARM_UP_REPLY_TOKENS 8

typedef struct {
    Probe probe;
    size_t filler;
    size_t reply_tokens;
    size_t prompt_bytes;
    ClientStats stats;
    Buffer reply;
} Exchange;

static Exchange exchange_of(const Trial *trial, size_t filler, size_t reply_tokens) {
    return (Exchange){.probe = probe_create(trial->reply_tokens),
                      .filler = filler,
                      .reply_tokens = reply_tokens,
                      .reply.budget = trial->subject->server.budget};
}

static void write_body(const Trial *trial, Slice prompt, size_t reply_tokens, Buffer *body) {
    JsonWriter json = {.out = body};
    json_begin_object(&json, NULL);
    json_write_text(&json, "model", trial->subject->model);
    json_begin_array(&json, "messages");
    json_begin_object(&json, NULL);
    json_write_text(&json, "role", "user");
    json_write_slice(&json, "content", prompt);
    json_end_object(&json);
    json_end_array(&json);
    json_write_int(&json, "max_tokens", (int64_t)reply_tokens);
    json_write_int(&json, "temperature", 0);
    json_write_bool(&json, "stream", true);
    json_begin_object(&json, "stream_options");
    json_write_bool(&json, "include_usage", true);
    json_end_object(&json);
    if (trial->takes_extensions) {
        json_write_bool(&json, "ignore_eos", trial->has_random_weights);
        json_begin_object(&json, "chat_template_kwargs");
        json_write_bool(&json, "enable_thinking", false);
        json_end_object(&json);
    }
    json_end_object(&json);
}

static bool read_reply(const Trial *trial, ClientStream *stream, Buffer *reply, Error *error) {
    double deadline = system_seconds() + trial->timeout;
    for (;;) {
        Slice text;
        ClientEvent event = client_stream_next(stream, WATCH_SECONDS, &text, error);
        if (event == CLIENT_DONE || event == CLIENT_FAILED) {
            return event == CLIENT_DONE && buffer_check(reply, error);
        }
        if (event == CLIENT_TEXT) {
            buffer_append(reply, text.bytes, text.length);
        }
        if (!subject_watch(trial->subject, error)) {
            return false;
        }
        if (system_seconds() > deadline) {
            return error_set(error, ERROR_IO, "no whole reply within %g s (see --timeout)",
                             trial->timeout);
        }
    }
}

static bool converse(const Trial *trial, Exchange *exchange, Error *error) {
    const ClientServer *server = &trial->subject->server;
    Buffer prompt = {.budget = server->budget};
    Buffer body = {.budget = server->budget};
    probe_write_prompt(&exchange->probe, exchange->filler, &prompt);
    exchange->prompt_bytes = prompt.length;
    write_body(trial, buffer_slice(&prompt), exchange->reply_tokens, &body);
    ClientStream *stream = NULL;
    if (buffer_check(&prompt, error) && buffer_check(&body, error)) {
        stream = client_stream_start(server, CLIENT_CHAT_PATH, buffer_slice(&body), error);
    }
    bool ok = stream && read_reply(trial, stream, &exchange->reply, error);
    if (ok) {
        exchange->stats = client_stream_stats(stream);
    }
    client_stream_free(stream);
    buffer_free(&body);
    buffer_free(&prompt);
    return ok && subject_take_stock(trial->subject, error) &&
           (exchange->stats.prompt_tokens > 0 ||
            error_set(error, ERROR_UNSUPPORTED,
                      "%s gives no usage in a stream, so nothing can be counted", server->url));
}

// Each prompt improves the estimate for the next.
static void learn(Trial *trial, const Exchange *exchange) {
    size_t tokens = exchange->stats.prompt_tokens;
    if (exchange->filler >= WARM_UP_FILLER && tokens > trial->bare_tokens) {
        trial->bytes_a_token = (double)(exchange->prompt_bytes - trial->bare_bytes) /
                               (double)(tokens - trial->bare_tokens);
    }
}

static bool warm_up_with(const Trial *trial, size_t filler, Exchange *exchange, Error *error) {
    *exchange = exchange_of(trial, filler, WARM_UP_REPLY_TOKENS);
    bool ok = converse(trial, exchange, error);
    buffer_free(&exchange->reply);
    return ok;
}

bool trial_warm_up(Trial *trial, Error *error) {
    Exchange exchange;
    trial->takes_extensions = true;
    if (!warm_up_with(trial, 0, &exchange, error)) {
        trial->takes_extensions = false;
        if (trial->subject->has_tripped || trial->subject->process.id ||
            !warm_up_with(trial, 0, &exchange, error)) {
            return false;
        }
    }
    trial->bare_bytes = exchange.prompt_bytes;
    trial->bare_tokens = exchange.stats.prompt_tokens;
    if (!warm_up_with(trial, WARM_UP_FILLER, &exchange, error)) {
        return false;
    }
    learn(trial, &exchange);
    return trial->bytes_a_token > 0 ||
           error_set(error, ERROR_IO, "%s counts no more tokens for a longer prompt",
                     trial->subject->server.url);
}

static double rate(size_t tokens, size_t uncounted, double seconds) {
    return tokens > uncounted && seconds > 0 ? (double)(tokens - uncounted) / seconds : NAN;
}

static void time_run(Run *run, ClientStats stats) {
    run->stats = stats;
    run->first_token_seconds = stats.first_token_seconds > 0 ? stats.first_token_seconds : NAN;
    run->prefill_rate = rate(stats.prompt_tokens, stats.cached_tokens, stats.first_token_seconds);
    // The first token came of the prefill.
    run->decode_rate =
        rate(stats.completion_tokens, 1, stats.last_token_seconds - stats.first_token_seconds);
}

static void check_run(Run *run, const Probe *probe, const char *reply) {
    run->is_checked = true;
    run->is_recalled = probe_is_recalled(probe, reply);
    run->lines = probe_count_lines(reply);
    run->wanted_lines = probe->lines;
    if (!run->is_recalled || run->lines != probe->lines) {
        run->status = RUN_CHECK_FAILED;
        error_format(&run->reason, ERROR_INVALID, "the reply %s %s, and has %zu of %zu lines",
                     run->is_recalled ? "recalls" : "lacks", probe->code_word, run->lines,
                     probe->lines);
    }
}

bool trial_run(Trial *trial, Run *run) {
    size_t filler_tokens = run->length - size_min(run->length, trial->bare_tokens);
    size_t filler = (size_t)((double)filler_tokens * trial->bytes_a_token);
    Exchange exchange = exchange_of(trial, filler, trial->reply_tokens);
    bool ok = converse(trial, &exchange, &run->reason);
    if (ok) {
        learn(trial, &exchange);
        time_run(run, exchange.stats);
    }
    if (ok && !trial->has_random_weights) {
        check_run(run, &exchange.probe, buffer_slice(&exchange.reply).bytes);
    }
    buffer_free(&exchange.reply);
    return ok;
}
