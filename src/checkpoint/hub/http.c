#include "checkpoint/hub/http.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/checked.h"
#include "checkpoint/hub/environment.h"

#define LIBRARY_MEMORY (8 * MIB) // What libcurl and OpenSSL allocate, mostly for certificates.
#define JSON_LIMIT (32 * MIB)
#define MOST_FAILURES_IN_A_ROW 6
#define LONGEST_PAUSE_SECONDS 300 // The hub's rate limits last five minutes.
#define IMPATIENT_SECONDS 5L
#define MOST_REDIRECTS 10L

struct Http {
    CURL *curl;
    Budget *budget;
    const Log *log;
    bool patient;
    bool has_connected;
    bool sent_token;
    Buffer token;
    Buffer certificates;
    Buffer url;
    char reason[CURL_ERROR_SIZE];
};

// One try at a request. The body goes to `sink` if there is one, and otherwise to `body`.
typedef struct {
    Http *http;
    HttpSink *sink;
    Buffer *body;
    uint64_t seen; // Bytes of this response's body.
    bool failed;   // On our side, with `error` set.
    Error *error;
} Attempt;

static long response_status(const Http *http) {
    long status = 0;
    curl_easy_getinfo(http->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

// "" if the last response lacks it.
static const char *response_header(const Http *http, const char *name) {
    struct curl_header *header;
    bool found = curl_easy_header(http->curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK;
    return found ? header->value : "";
}

static bool deliver(Attempt *attempt, Slice bytes) {
    HttpSink *sink = attempt->sink;
    if (!sink) {
        if (attempt->seen + bytes.length > JSON_LIMIT) {
            return error_set(attempt->error, ERROR_INVALID, "the hub's answer is over %zu MiB",
                             JSON_LIMIT / MIB);
        }
        buffer_append(attempt->body, bytes.bytes, bytes.length);
        return buffer_check(attempt->body, attempt->error);
    }
    // A server that ignores Range sends the start again.
    size_t repeated = response_status(attempt->http) == 200 ? sink->received - attempt->seen : 0;
    repeated = size_min(repeated, bytes.length);
    bytes = (Slice){bytes.bytes + repeated, bytes.length - repeated};
    if (bytes.length > sink->size - sink->received) {
        return error_set(attempt->error, ERROR_INVALID,
                         "the hub sent more than the %" PRIu64 " bytes that it lists", sink->size);
    }
    sink->received += bytes.length;
    return sink->write(sink->context, bytes, attempt->error);
}

static size_t receive(char *bytes, size_t size, size_t count, void *context) {
    Attempt *attempt = context;
    if (response_status(attempt->http) >= 300) {
        return 0; // The status says enough, and the page that explains it could be endless.
    }
    attempt->failed = !deliver(attempt, (Slice){bytes, size * count});
    attempt->seen += size * count;
    return attempt->failed ? 0 : size * count;
}

static void configure_trust(Http *http) {
    if (http->certificates.length > 0) {
        struct curl_blob bundle = {http->certificates.bytes, http->certificates.length,
                                   CURL_BLOB_NOCOPY};
        curl_easy_setopt(http->curl, CURLOPT_CAINFO_BLOB, &bundle);
        curl_easy_setopt(http->curl, CURLOPT_PROXY_CAINFO_BLOB, &bundle);
    }
    const char *folder = environment_certificate_folder();
    if (folder) {
        curl_easy_setopt(http->curl, CURLOPT_CAPATH, folder);
        curl_easy_setopt(http->curl, CURLOPT_PROXY_CAPATH, folder);
    }
}

static bool configure(Http *http, Error *error) {
    CURL *curl = http->curl;
    bool is_plain = slice_starts_with(environment_endpoint(), "http://");
    if (!is_plain && !slice_starts_with(environment_endpoint(), "https://")) {
        return error_set(error, ERROR_INVALID, "HF_ENDPOINT must start with https:// or http://");
    }
    if (!environment_token(&http->token, error) ||
        !environment_certificates(&http->certificates, error)) {
        return false;
    }
    configure_trust(http);
    // libcurl reads the proxy variables itself, all but this spelling.
    if (is_plain && !environment_get("http_proxy") && environment_get("HTTP_PROXY")) {
        curl_easy_setopt(curl, CURLOPT_PROXY, environment_get("HTTP_PROXY"));
    }
    long stall_seconds = http->patient ? environment_stall_seconds() : IMPATIENT_SECONDS;
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, stall_seconds);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, stall_seconds);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, is_plain ? "http,https" : "https");
    // libcurl drops the token when a redirect changes the scheme, host or port.
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, MOST_REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "apus/" APUS_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)(256 * KIB));
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, http->reason);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    return true;
}

Http *http_open(Budget *budget, const Log *log, bool patient, Error *error) {
    Http *http = budget_alloc(budget, sizeof *http, error);
    if (!http || !budget_charge(budget, LIBRARY_MEMORY, error)) {
        budget_free(http);
        return NULL;
    }
    *http = (Http){
        .curl = curl_easy_init(),
        .budget = budget,
        .log = log,
        .patient = patient,
        .token = {.budget = budget},
        .certificates = {.budget = budget},
        .url = {.budget = budget},
    };
    if (http->curl ? configure(http, error) : error_set(error, ERROR_IO, "libcurl did not start")) {
        return http;
    }
    http_close(http);
    return NULL;
}

void http_close(Http *http) {
    if (!http) {
        return;
    }
    curl_easy_cleanup(http->curl);
    buffer_free(&http->token);
    buffer_free(&http->certificates);
    buffer_free(&http->url);
    budget_refund(http->budget, LIBRARY_MEMORY);
    budget_free(http);
}

const char *http_escape(Arena *arena, const char *text, bool is_path, Error *error) {
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~";
    char *escaped = arena_alloc(arena, 3 * strlen(text) + 1, error);
    for (char *at = escaped; at && *text; text++) {
        if (strchr(plain, *text) || (is_path && *text == '/')) {
            *at++ = *text;
        } else {
            at += snprintf(at, sizeof "%FF", "%%%02X", (uint8_t)*text);
        }
    }
    return escaped;
}

// The token goes only to the endpoint, wherever a paged answer says that its next page is.
static bool aim(Http *http, const char *address, Error *error) {
    Slice endpoint = environment_endpoint();
    buffer_truncate(&http->url, 0);
    buffer_append(&http->url, endpoint.bytes, address[0] == '/' ? endpoint.length : 0);
    buffer_append_text(&http->url, address);
    if (!buffer_check(&http->url, error)) {
        return false;
    }
    http->sent_token = http->token.length > 0 &&
                       strncmp(http->url.bytes, endpoint.bytes, endpoint.length) == 0 &&
                       http->url.bytes[endpoint.length] == '/';
    curl_easy_setopt(http->curl, CURLOPT_URL, http->url.bytes);
    curl_easy_setopt(http->curl, CURLOPT_XOAUTH2_BEARER,
                     http->sent_token ? http->token.bytes : NULL);
    curl_easy_setopt(http->curl, CURLOPT_HTTPAUTH,
                     http->sent_token ? CURLAUTH_BEARER : CURLAUTH_BASIC);
    return true;
}

// Mirrors send no X-Error-Code, and the hub answers 401 for a model that does not exist.
static void describe_status(const Http *http, long status, Error *error) {
    const char *advice =
        http->sent_token ? "check that your token is valid and may read it" : "set HF_TOKEN";
    Slice code = slice_of(response_header(http, "X-Error-Code"));
    if (slice_is(code, "GatedRepo")) {
        error_format(error, ERROR_INVALID,
                     "the model is gated: accept its terms on its hub page, and %s", advice);
    } else if (slice_is(code, "RevisionNotFound")) {
        error_format(error, ERROR_NOT_FOUND, "the hub has no such revision of the model");
    } else if (status == 401 || status == 403 || status == 404) {
        error_format(error, ERROR_NOT_FOUND,
                     "not found on the hub (HTTP %ld); if it is private or gated, %s", status,
                     advice);
    } else if (status == 429) {
        error_format(error, ERROR_IO, "the hub is limiting requests (HTTP 429)");
    } else {
        error_format(error, ERROR_IO, "the hub answered HTTP %ld", status);
    }
}

// With no network at all, waiting would only delay the message.
static bool is_transient(const Http *http, CURLcode result) {
    switch (result) {
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_OPERATION_TIMEDOUT:
        return http->has_connected;
    case CURLE_PARTIAL_FILE:
    case CURLE_GOT_NOTHING:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
        return true;
    default:
        return false;
    }
}

static bool try_once(Attempt *attempt, bool *may_retry) {
    Http *http = attempt->http;
    const HttpSink *sink = attempt->sink;
    char range[32];
    snprintf(range, sizeof range, "%" PRIu64 "-", sink ? sink->received : 0);
    curl_easy_setopt(http->curl, CURLOPT_RANGE, sink && sink->received > 0 ? range : NULL);
    curl_easy_setopt(http->curl, CURLOPT_WRITEDATA, attempt);
    CURLcode result = curl_easy_perform(http->curl);
    long status = response_status(http);
    http->has_connected |= status > 0;

    if (attempt->failed) {
        *may_retry = false;
    } else if (status >= 300 && (result == CURLE_OK || result == CURLE_WRITE_ERROR)) {
        describe_status(http, status, attempt->error);
        *may_retry = status == 408 || status == 429 || status >= 500;
    } else if (sink ? sink->received == sink->size : result == CURLE_OK) {
        return true;
    } else if (result == CURLE_OK) {
        error_format(attempt->error, ERROR_IO, "the hub sent only part of the file");
        *may_retry = true;
    } else {
        error_format(attempt->error, ERROR_IO, "%s: %s",
                     status > 0 ? "the transfer failed" : "cannot reach the hub",
                     *http->reason ? http->reason : curl_easy_strerror(result));
        *may_retry = is_transient(http, result);
    }
    return false;
}

static int pause_seconds(const Http *http, int failures) {
    const char *asked = response_header(http, "Retry-After");
    if (*asked >= '0' && *asked <= '9') {
        return (int)size_min(strtoul(asked, NULL, 10), LONGEST_PAUSE_SECONDS);
    }
    return (1 << failures) / 2;
}

// A try that brings new bytes is no failure, so a long download survives any number of cuts.
static bool get(Http *http, const char *address, HttpSink *sink, Buffer *body, Error *error) {
    if (!aim(http, address, error)) {
        return false;
    }
    for (int failures = 0;;) {
        uint64_t received = sink ? sink->received : 0;
        bool may_retry;
        Attempt attempt = {.http = http, .sink = sink, .body = body, .error = error};
        if (try_once(&attempt, &may_retry)) {
            return true;
        }
        failures = sink && sink->received > received ? 0 : failures + 1;
        if (!may_retry || !http->patient || failures == MOST_FAILURES_IN_A_ROW) {
            return false;
        }
        int seconds = pause_seconds(http, failures);
        log_printf(http->log, LOG_WARNING, "%s; trying again in %d s", error->message, seconds);
        poll(NULL, 0, seconds * 1000);
        if (body) {
            buffer_truncate(body, 0);
        }
    }
}

// The header reads `<ADDRESS>; rel="next"`, perhaps among other links.
static bool find_next_page(const Http *http, Arena *arena, const char **next_page, Error *error) {
    const char *links = response_header(http, "Link");
    const char *relation = strstr(links, "rel=\"next\"");
    const char *start = relation ? memrchr(links, '<', (size_t)(relation - links)) : NULL;
    *next_page = start ? arena_copy(arena, start + 1, strcspn(start + 1, ">"), error) : NULL;
    return !start || *next_page;
}

const Json *http_get_json(Http *http, Arena *arena, const char *address, const char **next_page,
                          Error *error) {
    Buffer body = {.budget = http->budget};
    const Json *answer = NULL;
    if (get(http, address, NULL, &body, error) && find_next_page(http, arena, next_page, error)) {
        answer = json_parse(arena, buffer_slice(&body), (JsonOptions){0}, error);
        if (!answer) {
            error_format_prefix(error, "the hub's answer");
        }
    }
    buffer_free(&body);
    return answer;
}

bool http_get_file(Http *http, const char *address, HttpSink *sink, Error *error) {
    return get(http, address, sink, NULL, error);
}
