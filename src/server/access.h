// Who may use the server: the Host and Origin that a request names, its key, and CORS.
// A page in a browser can reach a loopback port by a plain form post, or by making its own name
// resolve there. The first shows in Origin, and the second in Host.
#pragma once

#include "server/http.h"

typedef struct {
    const char *const *items; // "*" stands for all.
    size_t count;
} AllowList;

typedef struct {
    const char *key;   // NULL asks for none.
    AllowList hosts;   // Beyond localhost and IP addresses.
    AllowList origins; // They get CORS headers.
} AccessPolicy;

// Refuses an entry that could never match.
bool access_check_policy(const AccessPolicy *policy, Error *error);

// Adds the CORS headers, and sets the exchange's refusal if it may not pass.
void access_screen(const AccessPolicy *policy, HttpExchange *exchange, bool needs_key);
// Whether a browser is asking what it may send. The headers are the whole answer.
bool access_is_preflight(const AccessPolicy *policy, const HttpExchange *exchange);
