#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/saved_text.h"
#include "base/system.h"

bool path_format(Path *path, Error *error, const char *format, ...) {
    Path formatted; // The arguments may point into `path`.
    va_list arguments;
    va_start(arguments, format);
    size_t length = (size_t)vsnprintf(formatted.text, sizeof formatted.text, format, arguments);
    va_end(arguments);
    if (length >= sizeof formatted.text) {
        return error_set(error, ERROR_INVALID, "%.200s...: the path is too long", formatted.text);
    }
    memcpy(path->text, formatted.text, length + 1);
    return true;
}

bool path_is_contained(Slice name) {
    if (name.length == 0 || name.bytes[0] == '/') {
        return false;
    }
    size_t part = 0;
    for (size_t at = 0; at <= name.length; at++) {
        uint8_t byte = at < name.length ? (uint8_t)name.bytes[at] : '/';
        if (byte < ' ' || byte == 0x7F || byte == '\\') {
            return false;
        }
        if (byte == '/') {
            if (slice_is((Slice){name.bytes + part, at - part}, "..")) {
                return false;
            }
            part = at + 1;
        }
    }
    return true;
}

PathKind path_kind(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0) {
        return errno == ENOENT || errno == ENOTDIR ? PATH_NEITHER : PATH_UNKNOWN;
    }
    if (S_ISREG(status.st_mode)) {
        return PATH_FILE;
    }
    return S_ISDIR(status.st_mode) ? PATH_FOLDER : PATH_NEITHER;
}

bool path_is_file(const char *path) {
    return path_kind(path) == PATH_FILE;
}

static bool is_absent(const char *path) {
    Error ignored;
    bool exists;
    return path_check_name(path, &exists, &ignored) && !exists;
}

bool path_may_be_file(const char *path) {
    PathKind kind = path_kind(path);
    return kind == PATH_FILE || (kind == PATH_UNKNOWN && !is_absent(path));
}

bool path_check_name(const char *path, bool *exists, Error *error) {
    struct stat status;
    *exists = lstat(path, &status) == 0;
    return *exists || errno == ENOENT || error_from_errno(error, "cannot examine %s", path);
}

bool path_is_folder(const char *path) {
    return path_kind(path) == PATH_FOLDER;
}

static bool create_one_folder(const char *path, Error *error) {
    if (mkdir(path, 0777) == 0) {
        return true;
    }
    int cause = errno;
    if (path_is_folder(path)) {
        return true;
    }
    errno = cause;
    return error_from_errno(error, "cannot create the folder %s", path);
}

bool folder_create(const char *path, Error *error) {
    Path parent;
    if (!path_format(&parent, error, "%s", path)) {
        return false;
    }
    for (char *at = parent.text; *at; at++) {
        if (*at == '/' && at != parent.text) {
            *at = '\0';
            if (!create_one_folder(parent.text, error)) {
                return false;
            }
            *at = '/';
        }
    }
    return create_one_folder(path, error);
}

static FTS *walk(const char *path, int options) {
    char *roots[] = {(char *)path, NULL};
    return fts_open(roots, FTS_PHYSICAL | FTS_NOCHDIR | options, NULL);
}

static uint64_t entry_size(const FTSENT *entry) {
    return entry->fts_info == FTS_F ? (uint64_t)entry->fts_statp->st_size : 0;
}

uint64_t folder_size(const char *path) {
    FTS *tree = walk(path, FTS_COMFOLLOW);
    if (!tree) {
        return 0;
    }
    uint64_t size = 0;
    for (const FTSENT *entry; (entry = fts_read(tree));) {
        size += entry_size(entry);
    }
    fts_close(tree);
    return size;
}

bool folder_remove(const char *path, uint64_t *freed, Error *error) {
    FTS *tree = walk(path, FTS_XDEV);
    if (!tree) {
        return error_from_errno(error, "cannot read %s", path);
    }
    bool ok = true;
    for (const FTSENT *entry; ok && (entry = fts_read(tree));) {
        // A folder comes a second time, after what it holds.
        if (entry->fts_info != FTS_D) {
            ok = remove(entry->fts_path) == 0 ||
                 error_from_errno(error, "cannot delete %s", entry->fts_path);
            *freed += ok ? entry_size(entry) : 0;
        }
    }
    fts_close(tree);
    return ok;
}

bool folder_free_space(const char *path, uint64_t *bytes, Error *error) {
    struct statvfs disk;
    if (statvfs(path, &disk) != 0) {
        return error_from_errno(error, "%s", path);
    }
    *bytes = size_mul(disk.f_bavail, disk.f_frsize);
    return true;
}

static bool refuse_size(const char *path, size_t limit, Error *error) {
    bool in_mib = limit % MIB == 0;
    return error_set(error, ERROR_INVALID, "%s: larger than the limit of %zu %s", path,
                     in_mib ? limit / MIB : limit, in_mib ? "MiB" : "bytes");
}

static bool read_to_end(int file, const char *path, size_t limit, Buffer *out, Error *error) {
    size_t start = out->length;
    struct stat status;
    if (fstat(file, &status) == 0 && S_ISREG(status.st_mode)) {
        if ((size_t)status.st_size > limit) {
            return refuse_size(path, limit, error);
        }
        // Take the room once, so that a large file is never held twice while the buffer grows.
        buffer_extend(out, (size_t)status.st_size);
        buffer_truncate(out, start);
    }
    while (buffer_check(out, error)) {
        char piece[32 * KIB];
        ssize_t count = read(file, piece, sizeof piece);
        if (count == 0) {
            return true;
        }
        if (count < 0 && errno != EINTR) {
            return error_from_errno(error, "%s", path);
        }
        if (count > 0) {
            if (out->length - start + (size_t)count > limit) {
                return refuse_size(path, limit, error);
            }
            buffer_append(out, piece, (size_t)count);
        }
    }
    return error_prefix(error, "%s", path);
}

bool file_read_all(const char *path, size_t limit, Buffer *out, Error *error) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        return error_from_errno(error, "%s", path);
    }
    bool ok = read_to_end(file, path, limit, out, error);
    close(file);
    return ok;
}

bool file_read_text(const char *path, size_t limit, Buffer *out, Error *error) {
    size_t start = out->length;
    return file_read_all(path, limit, out, error) &&
           (saved_text_decode(out, start, error) || error_prefix(error, "%s", path));
}

// Opening /dev/stdin would fail on the socket that Node gives a child as its pipe.
bool file_read_standard_input(size_t limit, Buffer *out, Error *error) {
    const char *name = "standard input";
    size_t start = out->length;
    return read_to_end(STDIN_FILENO, name, limit, out, error) &&
           (saved_text_decode(out, start, error) || error_prefix(error, "%s", name));
}

bool file_write(int file, const char *path, Slice contents, Error *error) {
    for (size_t done = 0; done < contents.length;) {
        ssize_t count = write(file, contents.bytes + done, contents.length - done);
        if (count < 0 && errno != EINTR) {
            return error_from_errno(error, "cannot write %s", path);
        }
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

// Before anything is written, since the file that it replaces may be private.
static bool inherit_mode(int file, const char *path, Error *error) {
    struct stat old;
    return lstat(path, &old) != 0 || !S_ISREG(old.st_mode) ||
           fchmod(file, old.st_mode & ACCESSPERMS) == 0 ||
           errno == EPERM || // As on FAT, which has no modes.
           error_from_errno(error, "cannot write %s", path);
}

bool file_write_atomically(const char *path, Slice contents, Error *error) {
    Path draft;
    if (!path_format(&draft, error, "%s.%016" PRIx64 ".tmp", path, system_entropy())) {
        return false;
    }
    int file = open(draft.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file < 0) {
        return error_from_errno(error, "cannot write %s", path);
    }
    bool ok = inherit_mode(file, path, error) && file_write(file, path, contents, error);
    if (ok && (fsync(file) != 0 || rename(draft.text, path) != 0)) {
        ok = error_from_errno(error, "cannot write %s", path);
    }
    close(file);
    if (!ok) {
        unlink(draft.text);
    }
    return ok;
}
