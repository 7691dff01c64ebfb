// `apus serve`: loads a model and serves it until SIGINT or SIGTERM.
#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/assistant_flags.h"
#include "server/listener.h"
#include "server/server.h"

static atomic_bool is_serving;
static sem_t stop_requested;

// A download or a load has nothing to finish: the first resumes, and the second writes nothing.
static void on_stop_signal(int number) {
    (void)number;
    if (!is_serving) {
        _exit(EXIT_SUCCESS);
    }
    int saved = errno;
    sem_post(&stop_requested);
    errno = saved;
}

static void handle_signals(void) {
    sem_init(&stop_requested, 0, 0);
    struct sigaction stop = {.sa_handler = on_stop_signal, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &stop, NULL);
    sigaction(SIGTERM, &stop, NULL);
    signal(SIGPIPE, SIG_IGN);
}

static void announce(const Invocation *invocation, const Listener *listener) {
    const Log *log = &invocation->log;
    if (!listener->is_loopback) {
        log_printf(log, LOG_WARNING, "--host %s lets in other machines, and no key is asked for",
                   flag_text(invocation->flags, FLAG_HOST));
    }
    log_printf(log, LOG_INFO, "listening on %s", listener->url);
    log_printf(log, LOG_INFO,
               "try:\n  curl %s/v1/chat/completions -H 'Content-Type: application/json' \\\n"
               "    -d '{\"messages\": [{\"role\": \"user\", \"content\": \"Hello!\"}]}'",
               listener->url);
}

static bool serve(const Invocation *invocation, const Listener *listener, Assistant *assistant,
                  Error *error) {
    ServerOptions options = {
        .assistant = assistant,
        .model_name = flag_text(invocation->flags, FLAG_MODEL),
        .socket = listener->socket,
        .idle_seconds = (unsigned)flag_integer(invocation->flags, FLAG_HTTP_TIMEOUT),
        .log = invocation->log,
    };
    is_serving = true;
    Server *server = server_start(&options, error);
    if (!server) {
        return false;
    }
    announce(invocation, listener);
    while (sem_wait(&stop_requested) != 0) {
    }
    log_printf(&invocation->log, LOG_INFO, "stopping");
    server_stop(server);
    return true;
}

bool command_serve(const Invocation *invocation, Error *error) {
    handle_signals();
    Listener listener;
    if (!listener_open(&listener, flag_text(invocation->flags, FLAG_HOST),
                       (uint16_t)flag_integer(invocation->flags, FLAG_PORT), error)) {
        return false;
    }
    Assistant *assistant = assistant_flags_open(invocation, error);
    bool ok = assistant && serve(invocation, &listener, assistant, error);
    assistant_close(assistant);
    listener_close(&listener);
    return ok;
}
