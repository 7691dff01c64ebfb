#include "injection.h"

#include <dirent.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/checked.h"

#define CALLER ((uintptr_t)__builtin_return_address(0))

static atomic_bool is_armed;
static atomic_size_t count;
static atomic_size_t chosen;
static const char *_Atomic victim;
static _Thread_local bool thread_is_spared;
static atomic_bool callers_seen[1 << 20];     // By the low bits of their addresses.
static atomic_bool buffers_reserved[1 << 16]; // Likewise.
static void *stack[24];
static int stack_depth;

void injection_arm(size_t number) {
    memset(callers_seen, 0, sizeof callers_seen);
    memset(buffers_reserved, 0, sizeof buffers_reserved);
    count = 0;
    chosen = number;
    victim = NULL;
    is_armed = true;
}

size_t injection_disarm(void) {
    is_armed = false;
    return count;
}

const char *injection_victim(void) {
    return victim;
}

void injection_print_stack(void) {
    backtrace_symbols_fd(stack, victim ? stack_depth : 0, STDERR_FILENO);
}

void injection_spare_thread(bool is_spared) {
    thread_is_spared = is_spared;
}

static bool fails(const char *name, int cause) {
    if (!is_armed || thread_is_spared || count++ != chosen) {
        return false;
    }
    stack_depth = backtrace(stack, COUNT_OF(stack));
    victim = name;
    errno = cause;
    return true;
}

static bool lacks_memory(const char *name, Error *error) {
    return fails(name, ENOMEM) && !error_set(error, ERROR_MEMORY, "out of memory, on purpose");
}

// Arenas and buffers seldom need a new block, but with other input any call on them could. So each
// place that makes such a call also counts, once.
static bool is_new(uintptr_t caller) {
    return !thread_is_spared && !atomic_exchange(&callers_seen[caller % sizeof callers_seen], true);
}

// A buffer whose room is taken in advance can fail only then.
static atomic_bool *is_reserved(const Buffer *buffer) {
    return &buffers_reserved[(uintptr_t)buffer / sizeof(void *) % sizeof buffers_reserved];
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names.
#define WRAPPED(name) __typeof__(name) __real_##name, __wrap_##name
WRAPPED(budget_alloc);
WRAPPED(budget_resize);
WRAPPED(budget_charge);
WRAPPED(calloc);
WRAPPED(pthread_create);
WRAPPED(arena_alloc);
WRAPPED(arena_copy);
WRAPPED(buffer_reserve);
WRAPPED(buffer_extend);
WRAPPED(buffer_append);
WRAPPED(open);
WRAPPED(openat);
WRAPPED(opendir);
WRAPPED(readdir);
WRAPPED(stat);
WRAPPED(fstat);
WRAPPED(read);
WRAPPED(pread);
WRAPPED(write);
WRAPPED(fsync);
WRAPPED(renameat);
WRAPPED(fopen);
WRAPPED(fgets);
WRAPPED(lstat);
WRAPPED(fstatat);
WRAPPED(faccessat);
WRAPPED(mkdir);
WRAPPED(fchmod);
WRAPPED(flock);
WRAPPED(unlinkat);
WRAPPED(getaddrinfo);
WRAPPED(socket);
WRAPPED(listen);

void *__wrap_budget_alloc(Budget *budget, size_t size, Error *error) {
    return lacks_memory("budget_alloc", error) ? NULL : __real_budget_alloc(budget, size, error);
}

void *__wrap_budget_resize(Budget *budget, void *block, size_t size, Error *error) {
    return lacks_memory("budget_resize", error) ? NULL
                                                : __real_budget_resize(budget, block, size, error);
}

bool __wrap_budget_charge(Budget *budget, size_t size, Error *error) {
    return !lacks_memory("budget_charge", error) && __real_budget_charge(budget, size, error);
}

void *__wrap_calloc(size_t items, size_t size) {
    return fails("calloc", ENOMEM) ? NULL : __real_calloc(items, size);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *argument) {
    return fails("pthread_create", EAGAIN)
               ? EAGAIN
               : __real_pthread_create(thread, attributes, run, argument);
}

void *__wrap_arena_alloc(Arena *arena, size_t size, Error *error) {
    return is_new(CALLER) && lacks_memory("arena_alloc", error)
               ? NULL
               : __real_arena_alloc(arena, size, error);
}

char *__wrap_arena_copy(Arena *arena, const char *bytes, size_t length, Error *error) {
    return is_new(CALLER) && lacks_memory("arena_copy", error)
               ? NULL
               : __real_arena_copy(arena, bytes, length, error);
}

bool __wrap_buffer_reserve(Buffer *buffer, size_t length, Error *error) {
    *is_reserved(buffer) = true;
    return !(is_new(CALLER) && lacks_memory("buffer_reserve", error)) &&
           __real_buffer_reserve(buffer, length, error);
}

void *__wrap_buffer_extend(Buffer *buffer, size_t length) {
    buffer->failed |= !*is_reserved(buffer) && is_new(CALLER) && fails("buffer_extend", ENOMEM);
    return __real_buffer_extend(buffer, length);
}

void __wrap_buffer_append(Buffer *buffer, const void *bytes, size_t length) {
    buffer->failed |=
        !*is_reserved(buffer) && length > 0 && is_new(CALLER) && fails("buffer_append", ENOMEM);
    __real_buffer_append(buffer, bytes, length);
}

int __wrap_open(const char *path, int flags, ...) {
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return fails("open", EMFILE) ? -1 : __real_open(path, flags, mode);
}

int __wrap_openat(int folder, const char *path, int flags, ...) {
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return fails("openat", EMFILE) ? -1 : __real_openat(folder, path, flags, mode);
}

DIR *__wrap_opendir(const char *path) {
    return fails("opendir", EMFILE) ? NULL : __real_opendir(path);
}

struct dirent *__wrap_readdir(DIR *folder) {
    return fails("readdir", EIO) ? NULL : __real_readdir(folder);
}

int __wrap_stat(const char *path, struct stat *status) {
    return fails("stat", EIO) ? -1 : __real_stat(path, status);
}

int __wrap_fstat(int file, struct stat *status) {
    return fails("fstat", EIO) ? -1 : __real_fstat(file, status);
}

ssize_t __wrap_read(int file, void *out, size_t size) {
    return fails("read", EIO) ? -1 : __real_read(file, out, size);
}

ssize_t __wrap_pread(int file, void *out, size_t size, off_t offset) {
    return fails("pread", EIO) ? -1 : __real_pread(file, out, size, offset);
}

ssize_t __wrap_write(int file, const void *bytes, size_t size) {
    return fails("write", ENOSPC) ? -1 : __real_write(file, bytes, size);
}

int __wrap_fsync(int file) {
    return fails("fsync", EIO) ? -1 : __real_fsync(file);
}

int __wrap_renameat(int from_folder, const char *from, int to_folder, const char *to) {
    return fails("renameat", ENOSPC) ? -1 : __real_renameat(from_folder, from, to_folder, to);
}

FILE *__wrap_fopen(const char *path, const char *mode) {
    return fails("fopen", EMFILE) ? NULL : __real_fopen(path, mode);
}

char *__wrap_fgets(char *line, int size, FILE *file) {
    return fails("fgets", EIO) ? NULL : __real_fgets(line, size, file);
}

int __wrap_lstat(const char *path, struct stat *status) {
    return fails("lstat", EIO) ? -1 : __real_lstat(path, status);
}

int __wrap_fstatat(int folder, const char *path, struct stat *status, int flags) {
    return fails("fstatat", EIO) ? -1 : __real_fstatat(folder, path, status, flags);
}

int __wrap_faccessat(int folder, const char *path, int mode, int flags) {
    return fails("faccessat", EIO) ? -1 : __real_faccessat(folder, path, mode, flags);
}

int __wrap_mkdir(const char *path, mode_t mode) {
    return fails("mkdir", ENOSPC) ? -1 : __real_mkdir(path, mode);
}

int __wrap_fchmod(int file, mode_t mode) {
    return fails("fchmod", EIO) ? -1 : __real_fchmod(file, mode);
}

int __wrap_flock(int file, int operation) {
    return fails("flock", ENOLCK) ? -1 : __real_flock(file, operation);
}

int __wrap_unlinkat(int folder, const char *path, int flags) {
    return fails("unlinkat", EIO) ? -1 : __real_unlinkat(folder, path, flags);
}

int __wrap_getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
                       struct addrinfo **found) {
    return fails("getaddrinfo", EMFILE) ? EAI_SYSTEM
                                        : __real_getaddrinfo(host, service, hints, found);
}

int __wrap_socket(int family, int type, int protocol) {
    return fails("socket", EMFILE) ? -1 : __real_socket(family, type, protocol);
}

int __wrap_listen(int socket, int backlog) {
    return fails("listen", ENOBUFS) ? -1 : __real_listen(socket, backlog);
}
// NOLINTEND(bugprone-reserved-identifier)

// libmicrohttpd makes these calls, and the linker wraps nothing in a shared library.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
ssize_t recv(int socket, void *out, size_t size, int flags) {
    return fails("recv", ECONNRESET) ? -1 : syscall(SYS_recvfrom, socket, out, size, flags, 0L, 0L);
}

ssize_t send(int socket, const void *bytes, size_t size, int flags) {
    return fails("send", EPIPE) ? -1 : syscall(SYS_sendto, socket, bytes, size, flags, 0L, 0L);
}

ssize_t sendmsg(int socket, const struct msghdr *message, int flags) {
    return fails("sendmsg", EPIPE) ? -1 : syscall(SYS_sendmsg, socket, message, flags);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
