#include "cli/client_http.h"

#include <curl/curl.h>
#include <math.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/system.h"

#define CONNECT_SECONDS 10L
#define LONGEST_POLL_SECONDS 1.0
// Of the bytes that the caller has not yet taken from the response.
#define MOST_UNREAD (64 * MIB)

struct ClientHttp {
    CURLM *multi;
    CURL *curl;
    struct curl_slist *headers;
    const char *url;
    Buffer *response;
    bool is_over;
    char complaint[CURL_ERROR_SIZE];
};

static size_t receive(char *bytes, size_t size, size_t count, void *context) {
    Buffer *response = ((ClientHttp *)context)->response;
    buffer_append(response, bytes, size * count);
    return response->failed || response->length > MOST_UNREAD ? 0 : size * count;
}

static bool add_header(ClientHttp *http, const char *header, Error *error) {
    struct curl_slist *longer = curl_slist_append(http->headers, header);
    http->headers = longer ? longer : http->headers;
    return longer || error_set(error, ERROR_MEMORY, "libcurl has no memory for a header");
}

static bool add_key(ClientHttp *http, const ClientServer *server, Error *error) {
    if (strpbrk(server->api_key, "\r\n")) {
        return error_set(error, ERROR_INVALID, "the API key holds a line break");
    }
    Buffer header = {.budget = server->budget};
    buffer_printf(&header, "Authorization: Bearer %s", server->api_key);
    bool ok = buffer_check(&header, error) && add_header(http, header.bytes, error);
    buffer_free(&header);
    return ok;
}

static bool set_address(ClientHttp *http, const ClientServer *server, const char *path,
                        Error *error) {
    Slice root = slice_of(server->url);
    while (slice_ends_with(root, "/")) {
        root.length--;
    }
    root.length -= slice_ends_with(root, "/v1") ? strlen("/v1") : 0;
    Buffer address = {.budget = server->budget};
    buffer_printf(&address, "%.*s%s", (int)root.length, root.bytes, path);
    bool ok = buffer_check(&address, error);
    curl_easy_setopt(http->curl, CURLOPT_URL, address.bytes);
    buffer_free(&address);
    return ok;
}

static bool set_body(ClientHttp *http, Slice body, Error *error) {
    curl_easy_setopt(http->curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)body.length);
    curl_easy_setopt(http->curl, CURLOPT_POSTFIELDS, body.bytes);
    // libcurl would wait a second for a server that ignores "Expect".
    return add_header(http, "Content-Type: application/json", error) &&
           add_header(http, "Expect:", error) &&
           add_header(http, "X-SwiftLM-Prefill-Progress: 1", error);
}

static bool begin(ClientHttp *http, Error *error) {
    CURL *curl = http->curl;
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, http->headers);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "apus/" APUS_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, http->complaint);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, http);
    // A proxy that is set for downloads cannot reach this machine's own servers.
    if (!getenv("no_proxy") && !getenv("NO_PROXY")) {
        curl_easy_setopt(curl, CURLOPT_NOPROXY, "localhost,127.0.0.1,::1");
    }
    return curl_multi_add_handle(http->multi, curl) == CURLM_OK ||
           error_set(error, ERROR_IO, "libcurl did not start");
}

ClientHttp *client_http_start(const ClientServer *server, const char *path, const Slice *body,
                              Buffer *response, Error *error) {
    ClientHttp *http = budget_alloc(server->budget, sizeof *http, error);
    if (!http) {
        return NULL;
    }
    http->curl = curl_easy_init();
    http->multi = curl_multi_init();
    http->url = server->url;
    http->response = response;
    if (((http->curl && http->multi) || error_set(error, ERROR_IO, "libcurl did not start")) &&
        set_address(http, server, path, error) &&
        (!server->api_key || add_key(http, server, error)) &&
        (!body || set_body(http, *body, error)) && begin(http, error)) {
        return http;
    }
    client_http_free(http);
    return NULL;
}

static bool conclude(ClientHttp *http, Error *error) {
    int left;
    const CURLMsg *message = curl_multi_info_read(http->multi, &left);
    CURLcode code = message ? message->data.result : CURLE_FAILED_INIT;
    http->is_over = true;
    if (code == CURLE_WRITE_ERROR) {
        return buffer_check(http->response, error) &&
               error_set(error, ERROR_IO, "%s sent more than %zu MiB in one piece", http->url,
                         MOST_UNREAD / MIB);
    }
    return code == CURLE_OK ||
           error_set(error, ERROR_IO, "%s %s: %s",
                     client_http_status(http) ? "lost the connection to" : "cannot reach",
                     http->url, *http->complaint ? http->complaint : curl_easy_strerror(code));
}

bool client_http_advance(ClientHttp *http, double seconds, Error *error) {
    double deadline = system_seconds() + seconds;
    size_t had = http->response->length;
    while (!http->is_over) {
        int running = 0;
        curl_multi_perform(http->multi, &running);
        // What came before a failure is handed over first.
        if (http->response->length > had) {
            break;
        }
        if (!running) {
            return conclude(http, error);
        }
        double left = fmin(deadline - system_seconds(), LONGEST_POLL_SECONDS);
        if (left <= 0) {
            break;
        }
        curl_multi_poll(http->multi, NULL, 0, (int)ceil(left * 1000), NULL);
    }
    return true;
}

bool client_http_is_over(const ClientHttp *http) {
    return http->is_over;
}

long client_http_status(const ClientHttp *http) {
    long status = 0;
    curl_easy_getinfo(http->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

void client_http_free(ClientHttp *http) {
    if (!http) {
        return;
    }
    curl_multi_remove_handle(http->multi, http->curl);
    curl_easy_cleanup(http->curl);
    curl_multi_cleanup(http->multi);
    curl_slist_free_all(http->headers);
    budget_free(http);
}
