#include "server/fetch.h"

#include <curl/curl.h>
#include <stdio.h>
#include <strings.h>

#include "base/system.h"

#define CURL_SIZE MIB // What a transfer and its TLS allocate for themselves.
#define LONGEST_HOST 300

typedef struct {
    Call *call;
    CURL *curl;
    CURLU *url;
    double deadline;
    Buffer body;
    bool is_too_large;
} Fetch;

// "NAME", or "NAME:PORT" unless that is the scheme's own. False if it is no address of the web.
static bool write_host(CURLU *url, char text[LONGEST_HOST]) {
    char *scheme = NULL;
    char *host = NULL;
    char *port = NULL;
    curl_url_get(url, CURLUPART_SCHEME, &scheme, 0);
    curl_url_get(url, CURLUPART_HOST, &host, 0);
    curl_url_get(url, CURLUPART_PORT, &port, CURLU_NO_DEFAULT_PORT);
    bool ok = scheme && host && (strcmp(scheme, "http") == 0 || strcmp(scheme, "https") == 0) &&
              snprintf(text, LONGEST_HOST, "%s%s%s", host, port ? ":" : "", port ? port : "") <
                  LONGEST_HOST;
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    return ok;
}

static bool could_match(const char *entry) {
    char address[LONGEST_HOST + 16];
    char host[LONGEST_HOST];
    snprintf(address, sizeof address, "http://%s/", entry);
    CURLU *url = curl_url();
    bool ok = url && curl_url_set(url, CURLUPART_URL, address, 0) == CURLUE_OK &&
              write_host(url, host) && strcasecmp(host, entry) == 0;
    curl_url_cleanup(url);
    return ok && !strchr(entry, '*') && !slice_ends_with(slice_of(entry), ":443");
}

bool fetch_check_hosts(AllowList hosts, Error *error) {
    for (size_t i = 0; i < hosts.count; i++) {
        if (!could_match(hosts.items[i])) {
            return error_set(error, ERROR_INVALID,
                             "--media-host takes a host, with its port unless that is 80 or 443, "
                             "not '%s'",
                             hosts.items[i]);
        }
    }
    return true;
}

// The transfer uses this very parse of the address, so the two cannot disagree on its host.
static bool aim(Fetch *fetch, const char *address, Error *error) {
    AllowList hosts = fetch->call->service->options.media_hosts;
    char host[LONGEST_HOST];
    if (curl_url_set(fetch->url, CURLUPART_URL, address, 0) != CURLUE_OK ||
        !write_host(fetch->url, host)) {
        return error_set(error, ERROR_INVALID, "a URL must be one of data, http or https");
    }
    for (size_t i = 0; i < hosts.count; i++) {
        if (strcasecmp(hosts.items[i], host) == 0) {
            return true;
        }
    }
    return error_set(error, ERROR_INVALID,
                     "this server does not fetch from %s; send the file as a data URL, or start "
                     "the server with --media-host",
                     host);
}

static size_t receive(const char *bytes, size_t size, size_t count, void *context) {
    Fetch *fetch = context;
    fetch->is_too_large = fetch->body.length + size * count > FETCH_MAX_SIZE;
    if (!fetch->is_too_large) {
        buffer_append(&fetch->body, bytes, size * count);
    }
    return fetch->is_too_large || fetch->body.failed ? 0 : size * count;
}

static int watch_client(void *context, curl_off_t expected, curl_off_t received, curl_off_t to_send,
                        curl_off_t sent) {
    (void)expected;
    (void)received;
    (void)to_send;
    (void)sent;
    return !call_check_client(((Fetch *)context)->call);
}

static void configure(Fetch *fetch) {
    CURL *curl = fetch->curl;
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "apus/" APUS_VERSION);
    curl_easy_setopt(curl, CURLOPT_MAXFILESIZE, (long)FETCH_MAX_SIZE);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, fetch);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, watch_client);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, fetch);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_CURLU, fetch->url);
}

static bool transfer(Fetch *fetch, Error *error) {
    long milliseconds = (long)((fetch->deadline - system_seconds()) * 1000);
    buffer_truncate(&fetch->body, 0);
    curl_easy_setopt(fetch->curl, CURLOPT_TIMEOUT_MS, milliseconds);
    CURLcode result = milliseconds > 0 ? curl_easy_perform(fetch->curl) : CURLE_OPERATION_TIMEDOUT;
    if (result == CURLE_ABORTED_BY_CALLBACK) {
        return error_set(error, ERROR_CANCELLED, "the client left");
    }
    if (fetch->is_too_large || result == CURLE_FILESIZE_EXCEEDED) {
        return error_set(error, ERROR_INVALID, "the file is larger than the limit of %zu MiB",
                         FETCH_MAX_SIZE / MIB);
    }
    if (result == CURLE_OPERATION_TIMEDOUT) {
        return error_set(error, ERROR_INVALID, "fetching took longer than --media-timeout");
    }
    return buffer_check(&fetch->body, error) &&
           (result == CURLE_OK || error_set(error, ERROR_INVALID, "the file cannot be fetched: %s",
                                            curl_easy_strerror(result)));
}

// Redirects are followed here and not by curl, so that each must pass the list.
static bool follow(Fetch *fetch, const char *address, Error *error) {
    configure(fetch);
    for (size_t redirects = 0; address; redirects++) {
        if (redirects > FETCH_MAX_REDIRECTS) {
            return error_set(error, ERROR_INVALID, "the URL redirects more than %d times",
                             FETCH_MAX_REDIRECTS);
        }
        if (!aim(fetch, address, error) || !transfer(fetch, error)) {
            return false;
        }
        curl_easy_getinfo(fetch->curl, CURLINFO_REDIRECT_URL, &address);
    }
    long status = 0;
    curl_easy_getinfo(fetch->curl, CURLINFO_RESPONSE_CODE, &status);
    return status == HTTP_OK ||
           error_set(error, ERROR_INVALID, "the file's host answered with status %ld", status);
}

bool fetch_file(Call *call, const char *url, double deadline, Slice *file, Error *error) {
    Budget *budget = call->arena->budget;
    if (!budget_charge(budget, CURL_SIZE, error)) {
        return false;
    }
    Fetch fetch = {call, curl_easy_init(), curl_url(), deadline, .body.budget = budget};
    bool ok = fetch.curl && fetch.url ? follow(&fetch, url, error)
                                      : error_set(error, ERROR_MEMORY, "cannot start a transfer");
    *file = buffer_slice(&fetch.body);
    file->bytes = ok ? arena_copy(call->arena, file->bytes, file->length, error) : NULL;
    buffer_free(&fetch.body);
    curl_easy_cleanup(fetch.curl);
    curl_url_cleanup(fetch.url);
    budget_refund(budget, CURL_SIZE);
    return file->bytes != NULL;
}
