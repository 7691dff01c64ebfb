// The connections that the HTTP server has admitted, and their part of the budget.
// All calls are safe from any thread.
#pragma once

#include "base/budget.h"

#define MAX_CONNECTIONS 576

typedef struct {
    bool is_open;
    int socket;
    // By system_seconds: since when it has been idle or sending a request. INFINITY while it is
    // being answered.
    _Atomic double unserved_since;
} Connection;

typedef struct {
    Budget *budget;
    size_t cost;          // Of each.
    pthread_mutex_t lock; // Guards `is_open` and `socket`.
    Connection places[MAX_CONNECTIONS];
} Connections;

// For a zeroed one. It becomes the budget's shedder: for work that is stuck for want of memory, it
// hangs up on the clients that have been unserved for a while.
void connections_init(Connections *connections, Budget *budget, size_t cost);
void connections_free(Connections *connections);

// NULL if there is no place or no memory for it.
Connection *connections_admit(Connections *connections, int socket);
// Before its socket is closed.
void connections_remove(Connections *connections, Connection *connection);

void connection_begin_answer(Connection *connection);
void connection_end_answer(Connection *connection);
