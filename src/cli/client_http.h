// One HTTP exchange with a server that the user named, advanced by the caller's own loop.
#pragma once

#include "base/buffer.h"

typedef struct {
    Budget *budget;
    const char *url;     // As in "http://127.0.0.1:5413", with or without "/v1".
    const char *api_key; // Or NULL.
} ClientServer;

typedef struct ClientHttp ClientHttp;

// A POST of `body`, which is JSON and is borrowed, or a GET if that is NULL. `path` is as in
// "/v1/models". The response is appended to `response`. Redirects are not followed, so the key
// goes nowhere else.
ClientHttp *client_http_start(const ClientServer *server, const char *path, const Slice *body,
                              Buffer *response, Error *error);
// Returns once something has arrived or the exchange is over, and at the latest after `seconds`.
bool client_http_advance(ClientHttp *http, double seconds, Error *error);
bool client_http_is_over(const ClientHttp *http);
// 0 until it is known.
long client_http_status(const ClientHttp *http);
// Hangs up. NULL is accepted.
void client_http_free(ClientHttp *http);
