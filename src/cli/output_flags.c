#include "cli/output_flags.h"

#include <signal.h>

static atomic_bool interrupted;

static void note_interrupt(int number) {
    (void)number;
    atomic_store(&interrupted, true);
}

OutputOptions output_flags_options(const Invocation *invocation, size_t bits) {
    // A second interrupt kills.
    struct sigaction action = {.sa_handler = note_interrupt, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    // A limit on file sizes then fails a write, as a full disk does.
    signal(SIGXFSZ, SIG_IGN);
    return (OutputOptions){
        .budget = invocation->budget,
        .log = invocation->log,
        .folder = flag_text(invocation->flags, FLAG_OUT),
        .format = {bits, flag_integer(invocation->flags, FLAG_GROUP_SIZE)},
        .cancel = &interrupted,
    };
}
