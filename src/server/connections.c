#include "server/connections.h"

#include <math.h>
#include <sys/socket.h>

#include "base/system.h"

// A client that has just connected, or just got an answer, has this long to send its request.
#define GRACE_SECONDS 2.0

// Each connection's own thread then sees the end of its input, and frees what it holds.
static void hang_up_on_unserved(void *context) {
    Connections *connections = context;
    double deadline = system_seconds() - GRACE_SECONDS;
    pthread_mutex_lock(&connections->lock);
    for (size_t i = 0; i < MAX_CONNECTIONS; i++) {
        const Connection *connection = &connections->places[i];
        if (connection->is_open && connection->unserved_since < deadline) {
            shutdown(connection->socket, SHUT_RDWR);
        }
    }
    pthread_mutex_unlock(&connections->lock);
}

void connections_init(Connections *connections, Budget *budget, size_t cost) {
    connections->budget = budget;
    connections->cost = cost;
    pthread_mutex_init(&connections->lock, NULL);
    budget_set_shedder(budget, (Shedder){hang_up_on_unserved, connections});
}

void connections_free(Connections *connections) {
    budget_set_shedder(connections->budget, (Shedder){0});
    pthread_mutex_destroy(&connections->lock);
}

static Connection *take_place(Connections *connections, int socket) {
    Connection *taken = NULL;
    pthread_mutex_lock(&connections->lock);
    for (size_t i = 0; i < MAX_CONNECTIONS && !taken; i++) {
        taken = connections->places[i].is_open ? NULL : &connections->places[i];
    }
    if (taken) {
        taken->is_open = true;
        taken->socket = socket;
        taken->unserved_since = system_seconds();
    }
    pthread_mutex_unlock(&connections->lock);
    return taken;
}

Connection *connections_admit(Connections *connections, int socket) {
    Error ignored;
    if (!budget_charge(connections->budget, connections->cost, &ignored)) {
        return NULL;
    }
    Connection *connection = take_place(connections, socket);
    if (!connection) {
        budget_refund(connections->budget, connections->cost);
    }
    return connection;
}

void connections_remove(Connections *connections, Connection *connection) {
    pthread_mutex_lock(&connections->lock);
    connection->is_open = false;
    pthread_mutex_unlock(&connections->lock);
    budget_refund(connections->budget, connections->cost);
}

void connection_begin_answer(Connection *connection) {
    connection->unserved_since = INFINITY;
}

void connection_end_answer(Connection *connection) {
    connection->unserved_since = system_seconds();
}
