// `apus serve`: serves one model, or those of the cache, until SIGINT or SIGTERM.
#include "base/file.h"
#include "cli/assistant_flags.h"
#include "cli/flag_table.h"
#include "cli/model_flags.h"
#include "cli/serve_events.h"
#include "cli/serve_stop.h"
#include "server/fetch.h"
#include "server/listener.h"
#include "server/server.h"

#define KEY_FILE_LIMIT (4 * KIB)
#define NO_DFLASH "there is no block-diffusion drafting, so decoding is plain"

// SwiftLM's flags that have nothing to set here.
static const struct {
    FlagId id;
    const char *reason;
} NEEDLESS_FLAGS[] = {
    {FLAG_CALIBRATE, "there is no buffer cache to tune, since the plan fixes all memory"},
    {FLAG_SSD_PREFETCH, "streamed experts are always read ahead, and in parallel"},
    {FLAG_PROMPT_CACHE_ENTRIES, "the prompt cache keeps as many entries as memory holds"},
    {FLAG_DFLASH, NO_DFLASH},
    {FLAG_DFLASH_BLOCK_SIZE, NO_DFLASH},
};

typedef struct {
    const Invocation *invocation;
    const char *hosts[FLAG_MAX_REPEATS + 1];
    const char *origins[FLAG_MAX_REPEATS];
    const char *media_hosts[FLAG_MAX_REPEATS];
    Buffer key; // From --api-key-file.
    PoolOptions pool;
    ServerOptions server;
    Listener listener;
    const char *failure_reason; // For the `exiting` event.
} Launch;

static AllowList gather(const Flags *flags, FlagId id, const char **items) {
    size_t count = 0;
    for (size_t i = 0; i < flags->repeat_count; i++) {
        if (flags->repeats[i].id == id) {
            items[count++] = flags->repeats[i].text;
        }
    }
    return (AllowList){items, count};
}

// The key is the file's one word. An empty file must not leave the server open.
static bool read_key_file(Launch *launch, Error *error) {
    static const char space[] = " \t\r\n";
    const char *path = flag_text(launch->invocation->flags, FLAG_API_KEY_FILE);
    if (!path) {
        return true;
    }
    if (!file_read_text(path, KEY_FILE_LIMIT, &launch->key, error)) {
        return error_prefix(error, "--api-key-file");
    }
    const char *text = buffer_slice(&launch->key).bytes;
    size_t start = strspn(text, space);
    size_t end = start + strcspn(text + start, space);
    if (start == end || end + strspn(text + end, space) != launch->key.length) {
        return error_set(error, ERROR_INVALID, "--api-key-file: %s must hold one word, the key",
                         path);
    }
    buffer_truncate(&launch->key, end);
    launch->server.access.key = text + start;
    return true;
}

static bool read_flags(Launch *launch, Error *error) {
    const Invocation *invocation = launch->invocation;
    const Flags *flags = invocation->flags;
    launch->pool = (PoolOptions){
        .assistant = assistant_flags_options(invocation),
        .budget = invocation->budget,
        .idle_seconds = flag_real(flags, FLAG_IDLE_UNLOAD),
        .swiftlm_log = serve_events_log(),
    };
    bool logs_prompts = flag_given(flags, FLAG_LOG_PROMPTS);
    launch->server = (ServerOptions){
        .idle_seconds = (unsigned)flag_integer(flags, FLAG_HTTP_TIMEOUT),
        .access = {.key = flag_text(flags, FLAG_API_KEY),
                   .hosts = gather(flags, FLAG_ALLOW_HOST, launch->hosts),
                   .origins = gather(flags, FLAG_CORS, launch->origins)},
        .media_hosts = gather(flags, FLAG_MEDIA_HOST, launch->media_hosts),
        .fetch_seconds = flag_real(flags, FLAG_MEDIA_TIMEOUT),
        .max_prompt_tokens = flag_integer(flags, FLAG_MAX_PROMPT_TOKENS),
        .thinks = flag_given(flags, FLAG_THINKING),
        .thinking_budget = flag_integer(flags, FLAG_THINKING_BUDGET),
        .logs_prompts = logs_prompts,
        .logs_replies = logs_prompts && !flag_given(flags, FLAG_NO_TOKEN_ECHO),
        .log = invocation->log,
        .swiftlm_log = serve_events_log(),
    };
    if (flag_given(flags, FLAG_DRAFT_MODEL) && !flag_given(flags, FLAG_MODEL)) {
        return error_set(error, ERROR_INVALID,
                         "--draft-model needs the --model that it drafts for");
    }
    if (model_flags_drafts(flags).mtp && !flag_given(flags, FLAG_MODEL)) {
        return error_set(error, ERROR_INVALID, "--mtp needs the --model that it drafts for");
    }
    AccessPolicy *access = &launch->server.access;
    if (!read_key_file(launch, error) || !access_check_policy(access, error) ||
        !fetch_check_hosts(launch->server.media_hosts, error)) {
        return false;
    }
    launch->hosts[access->hosts.count++] = flag_text(flags, FLAG_HOST);
    return assistant_flags_settings(flags, &launch->pool.assistant.settings, error) &&
           assistant_flags_check_cache(flags, error);
}

static void explain_needless_flags(const Invocation *invocation) {
    for (size_t i = 0; i < COUNT_OF(NEEDLESS_FLAGS); i++) {
        FlagId id = NEEDLESS_FLAGS[i].id;
        if (flag_given(invocation->flags, id)) {
            log_printf(&invocation->log, LOG_INFO, "%s has no effect: %s", flag_table[id].name,
                       NEEDLESS_FLAGS[i].reason);
        }
    }
}

static void announce(const Launch *launch) {
    const Log *log = &launch->invocation->log;
    const char *url = launch->listener.url;
    bool has_key = launch->server.access.key != NULL;
    const char *key_header = has_key ? " -H 'Authorization: Bearer KEY'" : "";
    if (!launch->listener.is_loopback && !has_key) {
        log_printf(log, LOG_WARNING, "--host %s lets in other machines, and there is no --api-key",
                   flag_text(launch->invocation->flags, FLAG_HOST));
    }
    log_printf(log, LOG_INFO,
               "a plan's peak is for one request; further ones and the prompt cache may fill the "
               "limit of %zu MiB (see --mem-limit and --cache-ram)",
               launch->invocation->budget->limit / MIB);
    serve_events_ready(launch->server.pool, launch->listener.port);
    log_printf(log, LOG_INFO, "listening on %s", url);
    log_printf(log, LOG_INFO, "open that address in a browser to chat");
    if (!launch->pool.assistant.name) {
        log_printf(log, LOG_INFO,
                   "there is no --model, so a request names a cached one. To list them:\n"
                   "  curl %s/v1/models%s",
                   url, key_header);
        return;
    }
    log_printf(log, LOG_INFO,
               "try:\n  curl %s/v1/chat/completions -H 'Content-Type: application/json'%s \\\n"
               "    -d '{\"messages\": [{\"role\": \"user\", \"content\": \"Hello!\"}]}'",
               url, key_header);
}

static bool serve_until_stopped(Launch *launch, Error *error) {
    serve_stop_defer();
    Server *server = server_start(&launch->server, error);
    if (!server) {
        return false;
    }
    announce(launch);
    bool ok = serve_stop_wait(server, launch->server.pool, launch->invocation, error);
    log_printf(&launch->invocation->log, LOG_INFO, "stopping");
    server_stop(server);
    return ok;
}

static bool load_and_serve(Launch *launch, Error *error) {
    launch->server.socket = launch->listener.socket;
    launch->server.pool = pool_open(&launch->pool, error);
    if (!launch->server.pool) {
        launch->failure_reason = "model_load_failed";
        return false;
    }
    bool ok = serve_until_stopped(launch, error);
    if (!pool_close(launch->server.pool)) {
        serve_stop_exit(ok ? NULL : error);
    }
    return ok;
}

static bool listen_and_serve(Launch *launch, Error *error) {
    const Flags *flags = launch->invocation->flags;
    if (!listener_open(&launch->listener, flag_text(flags, FLAG_HOST),
                       (uint16_t)flag_integer(flags, FLAG_PORT), error)) {
        if (launch->listener.is_taken) {
            launch->failure_reason = "port_conflict";
        }
        return false;
    }
    bool ok = load_and_serve(launch, error);
    listener_close(&launch->listener);
    return ok;
}

bool command_serve(const Invocation *invocation, Error *error) {
    serve_stop_handle_signals();
    explain_needless_flags(invocation);
    Launch launch = {
        .invocation = invocation,
        .key = {.budget = invocation->budget},
        .failure_reason = "binary_error",
    };
    bool ok = read_flags(&launch, error) && listen_and_serve(&launch, error);
    buffer_free(&launch.key);
    if (!ok) {
        serve_events_failed(error->code == ERROR_MEMORY ? "out_of_memory" : launch.failure_reason,
                            error);
        return false;
    }
    serve_events_stopped();
    return true;
}
