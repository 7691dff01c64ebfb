#include "server/access.h"

#include <arpa/inet.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <strings.h>

#define ANY "*"
#define BEARER "Bearer "
#define LOCALHOST "localhost"
#define USUAL_HEADERS "Content-Type, Authorization, X-SwiftLM-Prefill-Progress"

static bool is_same_name(Slice name, const char *other) {
    return name.length == strlen(other) && strncasecmp(name.bytes, other, name.length) == 0;
}

static bool is_listed(AllowList list, Slice name) {
    for (size_t i = 0; i < list.count; i++) {
        if (strcmp(list.items[i], ANY) == 0 || is_same_name(name, list.items[i])) {
            return true;
        }
    }
    return false;
}

static bool lists_all(AllowList list) {
    return is_listed(list, slice_of(ANY));
}

// "example.org.:80" gives "example.org", and "[::1]:80" gives "::1".
static Slice name_in(const char *authority) {
    if (*authority == '[') {
        return (Slice){authority + 1, strcspn(authority + 1, "]")};
    }
    Slice name = {authority, strcspn(authority, ":")};
    name.length -= slice_ends_with(name, ".");
    return name;
}

// "" for an origin that has none, such as "null".
static const char *authority_in(const char *origin) {
    const char *separator = strstr(origin, "://");
    return separator ? separator + strlen("://") : "";
}

static bool read_address(Slice name, int family, void *address) {
    char text[INET6_ADDRSTRLEN];
    snprintf(text, sizeof text, "%.*s", SLICE_ARGS(name));
    return name.length < sizeof text && inet_pton(family, text, address) == 1;
}

static bool is_address(Slice name) {
    struct in6_addr address;
    return read_address(name, AF_INET, &address) || read_address(name, AF_INET6, &address);
}

// No name server is asked for a name under "localhost".
static bool is_this_machine(Slice name) {
    struct in_addr v4;
    struct in6_addr v6;
    return is_same_name(name, LOCALHOST) || slice_ends_with(name, "." LOCALHOST) ||
           (read_address(name, AF_INET, &v4) && ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET) ||
           (read_address(name, AF_INET6, &v6) && IN6_IS_ADDR_LOOPBACK(&v6));
}

// Browsers always send one.
static bool check_host(const AccessPolicy *policy, const char *host, Error *error) {
    if (!host || !*host) {
        return true;
    }
    Slice name = name_in(host);
    return is_address(name) || is_this_machine(name) || is_listed(policy->hosts, name) ||
           error_set(error, ERROR_INVALID,
                     "the host '%.*s' is not allowed; start the server with --allow-host %.*s",
                     SLICE_ARGS(name), SLICE_ARGS(name));
}

// Unlike a host, an origin is not safe for being an IP address: anyone can serve a page from one.
static bool check_origin(const AccessPolicy *policy, const char *origin, const char *host,
                         Error *error) {
    if (!origin) {
        return true;
    }
    const char *authority = authority_in(origin);
    bool is_own = host && *authority && strcasecmp(authority, host) == 0;
    return is_own || is_this_machine(name_in(authority)) ||
           is_listed(policy->origins, slice_of(origin)) ||
           error_set(error, ERROR_INVALID,
                     "the origin '%.200s' is not allowed; start the server with --cors %.200s",
                     origin, origin);
}

// The time that it takes tells nothing of the key but its length.
static bool is_key(const char *key, const char *offered) {
    return offered && strlen(offered) == strlen(key) &&
           CRYPTO_memcmp(offered, key, strlen(key)) == 0;
}

// Either header will do: a client that has both may fill one with a key meant for elsewhere.
static bool check_key(const char *key, const HttpExchange *exchange, Error *error) {
    const char *offered = http_header(exchange, "Authorization");
    const char *plain = http_header(exchange, "X-Api-Key");
    if (!offered && !plain) {
        return error_set(error, ERROR_INVALID,
                         "this server needs its key, as 'Authorization: " BEARER
                         "KEY' or 'X-Api-Key: KEY'");
    }
    bool is_bearer = offered && strncasecmp(offered, BEARER, strlen(BEARER)) == 0;
    return is_key(key, plain) || is_key(key, offered) ||
           (is_bearer && is_key(key, offered + strlen(BEARER))) ||
           error_set(error, ERROR_INVALID, "the API key is wrong");
}

// The SDKs send headers of their own, so a preflight gets whichever it asks for.
static const char *allowed_headers(const AccessPolicy *policy, HttpExchange *exchange) {
    const char *asked = http_header(exchange, "Access-Control-Request-Headers");
    if (!asked || !*asked || !access_is_preflight(policy, exchange)) {
        return USUAL_HEADERS;
    }
    Error ignored;
    const char *both = arena_printf(&exchange->arena, &ignored, USUAL_HEADERS ", %s", asked);
    return both ? both : USUAL_HEADERS;
}

static void add_cors_headers(const AccessPolicy *policy, HttpExchange *exchange,
                             const char *origin) {
    if (lists_all(policy->origins)) {
        http_add_header(exchange, "Access-Control-Allow-Origin", ANY);
    } else {
        http_add_header(exchange, "Vary", "Origin");
        if (origin && is_listed(policy->origins, slice_of(origin))) {
            http_add_header(exchange, "Access-Control-Allow-Origin", origin);
        }
    }
    http_add_header(exchange, "Access-Control-Allow-Methods", "GET, POST, OPTIONS");
    http_add_header(exchange, "Access-Control-Allow-Headers", allowed_headers(policy, exchange));
    http_add_header(exchange, "Access-Control-Expose-Headers", "Retry-After");
}

bool access_is_preflight(const AccessPolicy *policy, const HttpExchange *exchange) {
    return policy->origins.count > 0 && strcmp(exchange->method, "OPTIONS") == 0;
}

void access_screen(const AccessPolicy *policy, HttpExchange *exchange, bool needs_key) {
    Error *reason = &exchange->refusal_reason;
    const char *host = http_header(exchange, "Host");
    const char *origin = http_header(exchange, "Origin");
    if (!lists_all(policy->origins) &&
        !(check_host(policy, host, reason) && check_origin(policy, origin, host, reason))) {
        exchange->refusal = HTTP_FORBIDDEN;
        return;
    }
    if (policy->origins.count > 0) {
        add_cors_headers(policy, exchange, origin);
    }
    if (needs_key && policy->key && !access_is_preflight(policy, exchange) &&
        !check_key(policy->key, exchange, reason)) {
        exchange->refusal = HTTP_UNAUTHORIZED;
        http_add_header(exchange, "WWW-Authenticate", "Bearer");
    }
}

static bool is_origin(const char *text) {
    const char *authority = authority_in(text);
    return strcmp(text, "null") == 0 || (strstr(text, "://") && !strpbrk(authority, "/*, "));
}

bool access_check_policy(const AccessPolicy *policy, Error *error) {
    for (size_t i = 0; i < policy->origins.count; i++) {
        const char *origin = policy->origins.items[i];
        if (strcmp(origin, ANY) != 0 && !is_origin(origin)) {
            return error_set(error, ERROR_INVALID,
                             "--cors takes '*' or one origin with no path, as in "
                             "https://example.org:8443, not '%.200s'",
                             origin);
        }
    }
    for (size_t i = 0; i < policy->hosts.count; i++) {
        const char *host = policy->hosts.items[i];
        if (strcmp(host, ANY) != 0 && !is_address(slice_of(host)) && strpbrk(host, ":/*, ")) {
            return error_set(error, ERROR_INVALID,
                             "--allow-host takes '*' or one name with no port, not '%.200s'", host);
        }
    }
    return true;
}
