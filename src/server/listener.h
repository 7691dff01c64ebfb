// The listening socket. It is opened before the model loads, so that a busy port is found at once;
// a client that connects early waits for its answer.
#pragma once

#include <stdint.h>

#include "base/error.h"

typedef struct {
    int socket;
    char url[96]; // Where a client on this machine reaches it: "http://127.0.0.1:5413".
    uint16_t port;
    bool is_loopback;
    bool is_taken; // After a failure: another program has the port.
} Listener;

// `host` is an IPv4 or IPv6 address, or a name. Port 0 picks a free one.
bool listener_open(Listener *listener, const char *host, uint16_t port, Error *error);
void listener_close(Listener *listener);
