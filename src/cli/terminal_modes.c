#include "cli/terminal_modes.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

#include "base/checked.h"
#include "cli/terminal.h"

#define MARK_PASTES "\033[?2004h"
#define UNMARK_PASTES "\033[?2004l"

static const int handled[] = {SIGINT, SIGWINCH, SIGTSTP, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE};

// Signal handlers have no other context.
static struct sigaction previous[COUNT_OF(handled)];
static struct termios original;
static int styled_screen; // -1 if it takes no escape codes.
static atomic_bool was_interrupted;
static atomic_bool needs_redraw;

static bool send_code(const char *code) {
    return styled_screen >= 0 && write(styled_screen, code, strlen(code)) > 0;
}

static void restore(void) {
    send_code(UNMARK_PASTES);
    tcsetattr(STDIN_FILENO, TCSANOW, &original);
}

// Lets the signal do what it does by default. Only a suspension returns.
static void yield_to(int number) {
    struct termios current;
    struct sigaction ours;
    tcgetattr(STDIN_FILENO, &current);
    restore();
    sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, &ours);
    raise(number);
    sigaction(number, &ours, NULL);
    tcsetattr(STDIN_FILENO, TCSANOW, &current);
    send_code(MARK_PASTES);
}

static void handle(int number) {
    int saved = errno;
    if (number == SIGINT) {
        was_interrupted = true;
    } else {
        if (number != SIGWINCH) {
            yield_to(number);
        }
        needs_redraw = true;
    }
    errno = saved;
}

void terminal_modes_enter(FILE *screen) {
    tcgetattr(STDIN_FILENO, &original);
    styled_screen = terminal_takes_codes(screen) ? fileno(screen) : -1;
    struct sigaction action = {.sa_handler = handle, .sa_flags = SA_RESTART | SA_NODEFER};
    for (size_t i = 0; i < COUNT_OF(handled); i++) {
        sigaction(handled[i], NULL, &previous[i]);
        if (previous[i].sa_handler != SIG_IGN || handled[i] == SIGINT) {
            sigaction(handled[i], &action, NULL);
        }
    }
    send_code(MARK_PASTES);
}

void terminal_modes_leave(void) {
    restore();
    for (size_t i = 0; i < COUNT_OF(handled); i++) {
        sigaction(handled[i], &previous[i], NULL);
    }
}

void terminal_modes_hold_keys(bool hold) {
    struct termios modes = original;
    if (hold) {
        modes.c_lflag &= ~(tcflag_t)(ECHO | ICANON);
    }
    tcsetattr(STDIN_FILENO, TCSANOW, &modes);
}

bool terminal_modes_take_interrupt(void) {
    return atomic_exchange(&was_interrupted, false);
}

bool terminal_modes_take_redraw(void) {
    return atomic_exchange(&needs_redraw, false);
}
