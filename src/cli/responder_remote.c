// Replies from a server with OpenAI's API.
#include <inttypes.h>

#include "base/system.h"
#include "cli/assistant_flags.h"
#include "cli/client.h"
#include "cli/dialogue.h"
#include "cli/responder.h"

#define HEALTH_SECONDS 1.0 // Between two questions, and for an answer.

typedef struct {
    Responder responder;
    const Flags *flags;
    ClientServer server;
    Settings settings;
    Arena names;
    // Of the reply under way.
    Buffer body;
    ClientStream *stream;
    bool has_finished;
    Prefill prefill;
    double next_health;
    bool lacks_health;
} Remote;

static void write_settings(JsonWriter *json, const Settings *settings) {
    for (Setting setting = 0; setting < SETTING_COUNT; setting++) {
        if (!settings->is_set[setting]) {
            continue;
        }
        if (setting == SETTING_TOP_K || setting == SETTING_MAX_TOKENS) {
            json_write_int(json, setting_name(setting), (int64_t)settings->values[setting]);
        } else {
            json_write_double(json, setting_name(setting), settings->values[setting]);
        }
    }
    if (settings->has_seed) {
        char digits[24];
        snprintf(digits, sizeof digits, "%" PRIu64, settings->seed);
        json_write_tree(json, "seed", &(Json){.type = JSON_NUMBER, .text = slice_of(digits)});
    }
}

static void write_stops(JsonWriter *json, const Flags *flags) {
    json_begin_array(json, "stop");
    for (size_t i = 0; i < flags->repeat_count; i++) {
        if (flags->repeats[i].id == FLAG_STOP) {
            json_write_text(json, NULL, flags->repeats[i].text);
        }
    }
    json_end_array(json);
}

static bool start(Responder *self, const Message *messages, size_t count, Error *error) {
    Remote *remote = (Remote *)self;
    bool raw = flag_given(remote->flags, FLAG_RAW);
    JsonWriter json = {.out = &remote->body};
    json_begin_object(&json, NULL);
    json_write_text(&json, "model", self->model);
    if (raw) {
        json_write_slice(&json, "prompt", messages[count - 1].content);
    } else {
        dialogue_write_messages(&json, messages, count, self->attachments);
    }
    write_settings(&json, &remote->settings);
    if (flag_given(remote->flags, FLAG_STOP)) {
        write_stops(&json, remote->flags);
    }
    json_write_bool(&json, "stream", true);
    json_begin_object(&json, "stream_options");
    json_write_bool(&json, "include_usage", true);
    json_end_object(&json);
    json_end_object(&json);
    if (buffer_check(&remote->body, error)) {
        const char *path = raw ? CLIENT_COMPLETION_PATH : CLIENT_CHAT_PATH;
        remote->stream =
            client_stream_start(&remote->server, path, buffer_slice(&remote->body), error);
    }
    return remote->stream != NULL;
}

static ReplyEventKind next(Responder *self, double timeout, ReplyEvent *event, Error *error) {
    static const ReplyEventKind kinds[] = {
        [CLIENT_WAITING] = REPLY_WAITING, [CLIENT_REASONING] = REPLY_REASONING,
        [CLIENT_TEXT] = REPLY_TEXT,       [CLIENT_DONE] = REPLY_DONE,
        [CLIENT_FAILED] = REPLY_FAILED,
    };
    Remote *remote = (Remote *)self;
    *event = (ReplyEvent){0};
    event->kind = kinds[client_stream_next(remote->stream, timeout, &event->text, error)];
    if (event->kind == REPLY_DONE && !remote->has_finished) {
        ClientStats stats = client_stream_stats(remote->stream);
        remote->has_finished = true;
        event->kind = REPLY_FINISH;
        event->finish =
            strcmp(stats.finish_reason, "length") == 0 ? FINISH_LENGTH : FINISH_STOP_TOKEN;
    }
    return event->kind;
}

// A server that is not Apus may have no such route, and is then left alone.
static void ask_for_memory(Remote *remote) {
    ClientMemory memory;
    remote->lacks_health = !client_ask_memory(&remote->server, HEALTH_SECONDS, &memory);
    remote->prefill = (Prefill){.memory = memory.resident,
                                .memory_limit = memory.limit,
                                .knows_swap = !remote->lacks_health,
                                .swap = memory.swap};
    remote->next_health = system_seconds() + HEALTH_SECONDS;
}

static Prefill prefill(Responder *self) {
    Remote *remote = (Remote *)self;
    if (!remote->lacks_health && system_seconds() >= remote->next_health) {
        ask_for_memory(remote);
    }
    ClientStats stats = client_stream_stats(remote->stream);
    remote->prefill.done_tokens = stats.prefilled_tokens;
    remote->prefill.prompt_tokens = stats.prompt_tokens;
    return remote->prefill;
}

static ReplyUsage usage(const Responder *self) {
    ClientStats stats = client_stream_stats(((const Remote *)self)->stream);
    return (ReplyUsage){
        .prompt_tokens = stats.prompt_tokens,
        .cached_tokens = stats.cached_tokens,
        .completion_tokens = stats.completion_tokens,
        .prompt_seconds = stats.first_token_seconds,
        .completion_seconds = stats.last_token_seconds - stats.first_token_seconds,
    };
}

static void end(Responder *self) {
    Remote *remote = (Remote *)self;
    client_stream_free(remote->stream);
    buffer_free(&remote->body);
    remote->stream = NULL;
    remote->has_finished = false;
    remote->lacks_health = false;
}

static void close_remote(Responder *self) {
    arena_free(&((Remote *)self)->names);
    budget_free(self);
}

Responder *responder_open_remote(const Invocation *invocation, Error *error) {
    const Flags *flags = invocation->flags;
    Budget *budget = invocation->budget;
    Remote *remote = budget_alloc(budget, sizeof *remote, error);
    if (!remote) {
        return NULL;
    }
    *remote = (Remote){
        .responder = {flag_text(flags, FLAG_MODEL), budget, start, next, prefill, usage, end,
                      .close = close_remote},
        .flags = flags,
        .server = {budget, flag_text(flags, FLAG_URL), flag_text(flags, FLAG_URL_API_KEY)},
        .names.budget = budget,
        .body.budget = budget,
    };
    Responder *self = &remote->responder;
    if (!self->model) {
        self->model = client_only_model(&remote->server, &remote->names, error);
    }
    if (self->model && assistant_flags_settings(flags, &remote->settings, error)) {
        return self;
    }
    close_remote(self);
    return NULL;
}
