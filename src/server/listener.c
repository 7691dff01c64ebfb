#include "server/listener.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <unistd.h>

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} Address;

// Clients try 127.0.0.1 for "localhost" more surely than ::1.
static const struct addrinfo *prefer_v4(const struct addrinfo *found) {
    for (const struct addrinfo *each = found; each; each = each->ai_next) {
        if (each->ai_family == AF_INET) {
            return each;
        }
    }
    return found;
}

static bool bind_and_listen(int descriptor, const struct addrinfo *wanted, Address *bound) {
    // Without it a restart would wait for the last run's connections to expire.
    int reuse = 1;
    socklen_t size = sizeof *bound;
    return setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof reuse) == 0 &&
           bind(descriptor, wanted->ai_addr, wanted->ai_addrlen) == 0 &&
           listen(descriptor, SOMAXCONN) == 0 && getsockname(descriptor, &bound->any, &size) == 0;
}

// The address of all interfaces is none to connect to, so loopback stands for it.
static void describe(Listener *listener, const Address *bound) {
    char host[INET6_ADDRSTRLEN];
    if (bound->any.sa_family == AF_INET) {
        uint32_t address = ntohl(bound->v4.sin_addr.s_addr);
        inet_ntop(AF_INET, &bound->v4.sin_addr, host, sizeof host);
        snprintf(listener->url, sizeof listener->url, "http://%s:%d",
                 address == INADDR_ANY ? "127.0.0.1" : host, ntohs(bound->v4.sin_port));
        listener->port = ntohs(bound->v4.sin_port);
        listener->is_loopback = address >> 24 == IN_LOOPBACKNET;
    } else {
        const struct in6_addr *address = &bound->v6.sin6_addr;
        inet_ntop(AF_INET6, address, host, sizeof host);
        snprintf(listener->url, sizeof listener->url, "http://[%s]:%d",
                 IN6_IS_ADDR_UNSPECIFIED(address) ? "::1" : host, ntohs(bound->v6.sin6_port));
        listener->port = ntohs(bound->v6.sin6_port);
        listener->is_loopback = IN6_IS_ADDR_LOOPBACK(address);
    }
}

static bool explain_lookup(const char *host, int status, Error *error) {
    if (status == EAI_SYSTEM) {
        return error_from_errno(error, "cannot look up --host %s", host);
    }
    ErrorCode code = status == EAI_MEMORY ? ERROR_MEMORY : ERROR_INVALID;
    return error_set(error, code, "--host %s: %s", host, gai_strerror(status));
}

bool listener_open(Listener *listener, const char *host, uint16_t port, Error *error) {
    *listener = (Listener){.socket = -1};
    char service[8];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found;
    int status = getaddrinfo(host, service, &hints, &found);
    if (status != 0) {
        return explain_lookup(host, status, error);
    }
    const struct addrinfo *wanted = prefer_v4(found);
    Address bound = {0};
    listener->socket = socket(wanted->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    bool ok = listener->socket >= 0 && bind_and_listen(listener->socket, wanted, &bound);
    if (ok) {
        describe(listener, &bound);
    } else if (errno == EADDRINUSE) {
        listener->is_taken = true;
        error_format(error, ERROR_IO, "port %d of %s is in use; choose another with --port", port,
                     host);
    } else {
        error_format_errno(error, "cannot listen on --host %s --port %d", host, port);
    }
    freeaddrinfo(found);
    if (!ok) {
        listener_close(listener);
    }
    return ok;
}

void listener_close(Listener *listener) {
    if (listener->socket >= 0) {
        close(listener->socket);
        listener->socket = -1;
    }
}
