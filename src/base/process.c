#include "base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/system.h"

#define EXIT_NOT_STARTED 127

static pid_t fork_dependent(void) {
    pid_t parent = getpid();
    pid_t child = fork();
    if (child == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)) {
        _exit(EXIT_NOT_STARTED);
    }
    return child;
}

static int wait_for(pid_t id) {
    int status = 0;
    while (waitpid(id, &status, 0) < 0 && errno == EINTR) {
    }
    return status;
}

static _Noreturn void become_self(char *const *arguments, int output) {
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (nothing >= 0 && dup2(output, STDOUT_FILENO) >= 0 && dup2(nothing, STDIN_FILENO) >= 0 &&
        dup2(nothing, STDERR_FILENO) >= 0) {
        execv("/proc/self/exe", arguments);
    }
    _exit(EXIT_NOT_STARTED);
}

static bool start(Process *process, char *const *arguments, Error *error) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        return error_from_errno(error, "cannot make a pipe");
    }
    pid_t id = fork_dependent();
    if (id == 0) {
        become_self(arguments, ends[1]);
    }
    if (id < 0) {
        error_format_errno(error, "cannot start a process");
        close(ends[0]);
    } else {
        *process = (Process){id, ends[0]};
    }
    close(ends[1]);
    return id > 0;
}

bool process_start_self(Process *process, Budget *budget, char *const *words, Error *error) {
    size_t count = 0;
    while (words[count]) {
        count++;
    }
    char **arguments = budget_alloc(budget, (count + 2) * sizeof *arguments, error);
    if (!arguments) {
        return false;
    }
    arguments[0] = program_invocation_name;
    memcpy(arguments + 1, words, count * sizeof *words);
    bool ok = start(process, arguments, error);
    budget_free(arguments);
    return ok;
}

bool process_read(Process *process, double seconds, Buffer *out) {
    if (poll(&(struct pollfd){process->output, POLLIN, 0}, 1, (int)(seconds * 1000)) <= 0) {
        return true;
    }
    char block[4 * KIB];
    ssize_t size = read(process->output, block, sizeof block);
    if (size > 0 && out) {
        buffer_append(out, block, (size_t)size);
    }
    return size > 0 || (size < 0 && errno == EINTR);
}

size_t process_peak_memory(const Process *process) {
    return system_peak_memory_of(process->id);
}

int process_stop(Process *process, double patience) {
    if (process->id == 0) {
        return 0;
    }
    kill(process->id, SIGTERM);
    double deadline = system_seconds() + patience;
    bool is_running = true;
    while (is_running && system_seconds() < deadline) {
        is_running = process_read(process, 0.1, NULL);
    }
    if (is_running) {
        kill(process->id, SIGKILL);
    }
    int status = wait_for(process->id);
    close(process->output);
    *process = (Process){0};
    return !is_running && WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

bool process_run_apart(bool (*work)(void *state, Error *error), void *state, size_t size,
                       Error *error) {
    size_t whole = sizeof *error + size;
    Error *shared = mmap(NULL, whole, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) {
        return error_from_errno(error, "cannot share memory with a process");
    }
    error_format(shared, ERROR_IO, "a process did not start, or ended early");
    pid_t id = fork_dependent();
    if (id == 0) {
        bool worked = work(state, shared);
        memcpy(shared + 1, state, size);
        _exit(worked ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    bool ok = id > 0 && wait_for(id) == 0;
    if (ok) {
        memcpy(state, shared + 1, size);
    } else {
        *error = *shared;
    }
    munmap(shared, whole);
    return ok;
}
