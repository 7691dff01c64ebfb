#include "cli/serve_stop.h"

#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/system.h"
#include "cli/serve_events.h"

// Time for a balancer's checks to see that the server is draining.
#define QUIET_SECONDS 2.0
#define TICK_NANOSECONDS 250000000
#define SECOND_NANOSECONDS 1000000000

static atomic_bool is_deferred;
static sem_t signals;

static _Noreturn void exit_as_requested(void) {
    serve_events_stopped();
    _exit(EXIT_SUCCESS);
}

void serve_stop_exit(const Error *failure) {
    if (!failure) {
        exit_as_requested();
    }
    serve_events_failed("binary_error", failure);
    _exit(EXIT_FAILURE);
}

static void on_signal(int number) {
    (void)number;
    if (!is_deferred) {
        exit_as_requested();
    }
    int saved = errno;
    sem_post(&signals);
    errno = saved;
}

void serve_stop_handle_signals(void) {
    sem_init(&signals, 0, 0);
    struct sigaction stop = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &stop, NULL);
    sigaction(SIGTERM, &stop, NULL);
    signal(SIGPIPE, SIG_IGN);
}

void serve_stop_defer(void) {
    is_deferred = true;
}

static bool is_signalled_within_a_tick(void) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += TICK_NANOSECONDS;
    until.tv_sec += until.tv_nsec / SECOND_NANOSECONDS;
    until.tv_nsec %= SECOND_NANOSECONDS;
    return sem_timedwait(&signals, &until) == 0;
}

static bool wait_for_signal(void) {
    while (sem_wait(&signals) != 0) {
    }
    return true;
}

static bool wait_for_signal_or_failure(ModelPool *pool, Error *error) {
    while (!is_signalled_within_a_tick()) {
        *error = pool_status(pool).failure;
        if (error->code != ERROR_NONE) {
            return false;
        }
    }
    return true;
}

static void drain(Server *server, double seconds) {
    server_begin_draining(server);
    double start = system_seconds();
    while (!is_signalled_within_a_tick()) {
        double elapsed = system_seconds() - start;
        bool is_quiet = elapsed >= QUIET_SECONDS && server_quiet_seconds(server) >= QUIET_SECONDS;
        if (is_quiet || elapsed >= seconds) {
            return;
        }
    }
}

bool serve_stop_wait(Server *server, ModelPool *pool, const Invocation *invocation, Error *error) {
    const Flags *flags = invocation->flags;
    bool ok = flag_given(flags, FLAG_EXIT_ON_FAILURE) ? wait_for_signal_or_failure(pool, error)
                                                      : wait_for_signal();
    double seconds = flag_real(flags, FLAG_DRAIN);
    if (ok && seconds > 0) {
        log_printf(&invocation->log, LOG_INFO,
                   "draining for up to %g seconds; a second signal stops at once", seconds);
        drain(server, seconds);
    }
    return ok;
}
