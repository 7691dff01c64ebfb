// Requests to the hub: credentials, proxies, redirects, retries and resuming.
#pragma once

#include "base/json.h"
#include "base/log.h"

typedef struct Http Http;

// Without `patient`, a failed request is not repeated and a silent hub is soon given up.
Http *http_open(Budget *budget, const Log *log, bool patient, Error *error);
void http_close(Http *http);

// Percent-encodes a part of an address. A path keeps its slashes.
const char *http_escape(Arena *arena, const char *text, bool is_path, Error *error);

// Addresses start with "/" and follow the endpoint, or are whole as the hub gave them.
// `*next_page` becomes the address of the rest of a paged answer, or NULL.
const Json *http_get_json(Http *http, Arena *arena, const char *address, const char **next_page,
                          Error *error);

// Receives bytes `received` to `size` of a file, in order and once each.
typedef struct {
    uint64_t received;
    uint64_t size;
    bool (*write)(void *context, Slice bytes, Error *error);
    void *context;
} HttpSink;

bool http_get_file(Http *http, const char *address, HttpSink *sink, Error *error);
