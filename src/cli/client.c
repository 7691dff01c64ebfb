#include "cli/client.h"

#include <stdio.h>

#include "base/checked.h"
#include "base/system.h"
#include "cli/sse_reader.h"

#define STATUS_OK 200
#define STATUS_UNAUTHORIZED 401
#define LISTING_SECONDS 30.0

struct ClientStream {
    ClientServer server;
    ClientHttp *http;
    SseReader reader;
    Arena chunk;     // The latest, as a tree.
    Slice reasoning; // What it holds that is not yet delivered.
    Slice text;
    bool has_chunks;
    bool is_done;
    double started;
    ClientStats stats;
};

static Slice text_of(const Json *value) {
    return json_is(value, JSON_STRING) ? value->text : slice_of("");
}

// Servers differ in where they put it.
static Slice complaint_in(const Json *body) {
    const Json *error = json_get(body, "error");
    const Json *message = json_get(error ? error : body, "message");
    return text_of(message ? message : error ? error : json_get(body, "detail"));
}

static bool refuse(const ClientServer *server, long status, Slice body, Error *error) {
    Arena arena = {.budget = server->budget};
    Slice complaint = complaint_in(json_parse(&arena, body, (JsonOptions){0}, error));
    bool lacks_key = status == STATUS_UNAUTHORIZED && !server->api_key;
    error_format(error, ERROR_IO, "%s answered with HTTP %ld%s%.500s%s", server->url, status,
                 complaint.length > 0 ? ": " : "", complaint.bytes,
                 lacks_key ? " (see --api-key)" : "");
    arena_free(&arena);
    return false;
}

// The answer to a GET, in `arena`. A refusal gives the status and the server's own message.
static const Json *get(const ClientServer *server, const char *path, double timeout, Arena *arena,
                       Error *error) {
    double deadline = system_seconds() + timeout;
    Buffer body = {.budget = server->budget};
    ClientHttp *http = client_http_start(server, path, NULL, &body, error);
    bool ok = http != NULL;
    while (ok && !client_http_is_over(http)) {
        double left = deadline - system_seconds();
        ok = left > 0 ? client_http_advance(http, left, error)
                      : error_set(error, ERROR_IO, "%s did not answer within %g s", server->url,
                                  timeout);
    }
    ok = ok && (client_http_status(http) == STATUS_OK ||
                refuse(server, client_http_status(http), buffer_slice(&body), error));
    const Json *answer =
        ok ? json_parse(arena, buffer_slice(&body), (JsonOptions){0}, error) : NULL;
    if (ok && !answer) {
        error_format_prefix(error, "%s gave no JSON for %s", server->url, path);
    }
    client_http_free(http);
    buffer_free(&body);
    return answer;
}

const char *client_only_model(const ClientServer *server, Arena *arena, Error *error) {
    const Json *listing = get(server, "/v1/models", LISTING_SECONDS, arena, error);
    if (!listing) {
        return NULL;
    }
    const Json *models = json_get(listing, "data");
    size_t count = json_is(models, JSON_ARRAY) ? models->count : 0;
    if (count == 1) {
        return text_of(json_get(&models->items[0], "id")).bytes;
    }
    Buffer names = {.budget = server->budget};
    for (size_t i = 0; i < count; i++) {
        buffer_printf(&names, "%s%s", i > 0 ? ", " : ": ",
                      text_of(json_get(&models->items[i], "id")).bytes);
    }
    error_format(error, ERROR_INVALID, "name a model with --model, since %s lists %zu%s",
                 server->url, count, buffer_slice(&names).bytes);
    buffer_free(&names);
    return NULL;
}

static size_t read_mib(const Json *object, const char *key) {
    int64_t mib;
    return json_to_int(json_get(object, key), &mib) && mib > 0 ? size_mul((size_t)mib, MIB) : 0;
}

bool client_ask_memory(const ClientServer *server, double timeout, ClientMemory *memory) {
    Arena arena = {.budget = server->budget};
    Error ignored;
    const Json *told = json_get(get(server, "/health", timeout, &arena, &ignored), "memory");
    *memory = (ClientMemory){.resident = read_mib(told, "resident_mb"),
                             .limit = read_mib(told, "limit_mb"),
                             .gpu = read_mib(told, "gpu_active_mb"),
                             .swap = read_mib(told, "swap_used_mb")};
    bool is_told = json_get(told, "swap_used_mb") != NULL;
    arena_free(&arena);
    return is_told;
}

ClientStream *client_stream_start(const ClientServer *server, const char *path, Slice body,
                                  Error *error) {
    Budget *budget = server->budget;
    ClientStream *stream = budget_alloc(budget, sizeof *stream, error);
    if (!stream) {
        return NULL;
    }
    *stream = (ClientStream){
        .server = *server,
        .reader = {.input.budget = budget, .data.budget = budget},
        .chunk.budget = budget,
        .started = system_seconds(),
    };
    stream->http = client_http_start(server, path, &body, &stream->reader.input, error);
    if (!stream->http) {
        client_stream_free(stream);
        return NULL;
    }
    return stream;
}

static void read_count(const Json *object, const char *key, size_t *count) {
    int64_t value;
    if (json_to_int(json_get(object, key), &value) && value >= 0) {
        *count = (size_t)value;
    }
}

static void read_counts(const Json *chunk, ClientStats *stats) {
    const Json *usage = json_get(chunk, "usage");
    read_count(chunk, "n_past", &stats->prefilled_tokens);
    read_count(chunk, "n_prompt_tokens", &stats->prompt_tokens);
    read_count(usage, "prompt_tokens", &stats->prompt_tokens);
    read_count(usage, "completion_tokens", &stats->completion_tokens);
    read_count(json_get(usage, "prompt_tokens_details"), "cached_tokens", &stats->cached_tokens);
}

static void read_choice(ClientStream *stream, const Json *choice) {
    ClientStats *stats = &stream->stats;
    const Json *delta = json_get(choice, "delta");
    const Json *reasoning = json_get(delta, "reasoning_content");
    stream->reasoning = text_of(json_is_set(reasoning) ? reasoning : json_get(delta, "reasoning"));
    stream->text = text_of(delta ? json_get(delta, "content") : json_get(choice, "text"));
    if (stream->reasoning.length > 0 || stream->text.length > 0) {
        stats->last_token_seconds = system_seconds() - stream->started;
        if (stats->first_token_seconds == 0) {
            stats->first_token_seconds = stats->last_token_seconds;
        }
    }
    Slice finish = text_of(json_get(choice, "finish_reason"));
    if (finish.length > 0) {
        snprintf(stats->finish_reason, sizeof stats->finish_reason, "%s", finish.bytes);
    }
}

static bool read_chunk(ClientStream *stream, Slice data, Error *error) {
    stream->has_chunks = true;
    stream->is_done = slice_is(data, "[DONE]");
    if (stream->is_done || data.length == 0) {
        return true;
    }
    arena_free(&stream->chunk);
    const Json *chunk = json_parse(&stream->chunk, data, (JsonOptions){0}, error);
    if (!chunk) {
        return error_prefix(error, "%s sent an event that is not JSON", stream->server.url);
    }
    if (json_is_set(json_get(chunk, "error"))) {
        return error_set(error, ERROR_IO, "%s failed: %s", stream->server.url,
                         complaint_in(chunk).bytes);
    }
    read_counts(chunk, &stream->stats);
    const Json *choices = json_get(chunk, "choices");
    if (json_is(choices, JSON_ARRAY) && choices->count > 0) {
        read_choice(stream, &choices->items[0]);
    }
    return true;
}

// Not every server sends "[DONE]".
static bool read_end(ClientStream *stream, Error *error) {
    long status = client_http_status(stream->http);
    if (status != STATUS_OK) {
        return refuse(&stream->server, status, buffer_slice(&stream->reader.input), error);
    }
    stream->is_done = *stream->stats.finish_reason != '\0';
    return buffer_check(&stream->reader.data, error) &&
           (stream->is_done ||
            error_set(error, ERROR_IO, "%s %s", stream->server.url,
                      stream->has_chunks ? "ended the stream before the reply was finished"
                                         : "did not answer with a stream of events"));
}

static bool take(Slice *held, Slice *text) {
    *text = *held;
    held->length = 0;
    return text->length > 0;
}

ClientEvent client_stream_next(ClientStream *stream, double timeout, Slice *text, Error *error) {
    double deadline = system_seconds() + timeout;
    bool is_late = false;
    for (bool ok = true; ok;) {
        Slice data;
        if (take(&stream->reasoning, text)) {
            return CLIENT_REASONING;
        }
        if (take(&stream->text, text)) {
            return CLIENT_TEXT;
        }
        if (stream->is_done) {
            return CLIENT_DONE;
        }
        if (client_http_status(stream->http) == STATUS_OK &&
            sse_reader_next(&stream->reader, &data)) {
            ok = buffer_check(&stream->reader.data, error) && read_chunk(stream, data, error);
        } else if (client_http_is_over(stream->http)) {
            ok = read_end(stream, error);
        } else if (is_late) {
            return CLIENT_WAITING;
        } else {
            ok = client_http_advance(stream->http, deadline - system_seconds(), error);
            is_late = system_seconds() >= deadline;
        }
    }
    return CLIENT_FAILED;
}

ClientStats client_stream_stats(const ClientStream *stream) {
    return stream->stats;
}

void client_stream_free(ClientStream *stream) {
    if (!stream) {
        return;
    }
    client_http_free(stream->http);
    sse_reader_free(&stream->reader);
    arena_free(&stream->chunk);
    budget_free(stream);
}
