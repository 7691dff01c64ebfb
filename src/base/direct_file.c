#include "base/direct_file.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/system.h"

#define FINGERPRINT_SAMPLES 16

static bool read_blocks(const DirectFile *file, size_t offset, size_t size, void *out,
                        size_t *count, Error *error) {
    size_t done = 0;
    while (done < size && offset + done < file->size) {
        ssize_t more =
            pread(file->descriptor, (char *)out + done, size - done, (off_t)(offset + done));
        if (more == 0) {
            break;
        }
        if (more < 0 && errno != EINTR) {
            return error_from_errno(error, "cannot read %s", file->path);
        }
        done += more > 0 ? (size_t)more : 0;
    }
    *count = done;
    return true;
}

// Some file systems accept the flag and then refuse the reads.
static bool try_direct(int descriptor) {
    _Alignas(DIRECT_ALIGNMENT) char block[DIRECT_ALIGNMENT];
    if (fcntl(descriptor, F_SETFL, O_DIRECT) == 0 &&
        pread(descriptor, block, sizeof block, 0) >= 0) {
        return true;
    }
    fcntl(descriptor, F_SETFL, 0);
    posix_fadvise(descriptor, 0, 0, POSIX_FADV_RANDOM);
    return false;
}

// Two fine-tunes of one model have the same size and header, so the samples span the file.
static bool take_fingerprint(DirectFile *file, Error *error) {
    _Alignas(DIRECT_ALIGNMENT) char block[DIRECT_ALIGNMENT];
    size_t blocks = size_div_up(file->size, sizeof block);
    size_t samples = size_min(blocks, FINGERPRINT_SAMPLES);
    for (size_t i = 0; i < samples; i++) {
        size_t offset = (blocks - 1) * i / size_max(samples - 1, 1) * sizeof block;
        size_t count;
        if (!read_blocks(file, offset, sizeof block, block, &count, error)) {
            return false;
        }
        file->fingerprint = XXH3_64bits_withSeed(block, count, file->fingerprint);
    }
    return true;
}

static bool examine(DirectFile *file, Error *error) {
    if (fstat(file->descriptor, &file->verified) != 0) {
        return error_from_errno(error, "cannot read %s", file->path);
    }
    if (!S_ISREG(file->verified.st_mode)) {
        return error_set(error, ERROR_IO, "%s: not a regular file", file->path);
    }
    file->size = (size_t)file->verified.st_size;
    file->is_direct = try_direct(file->descriptor);
    return take_fingerprint(file, error);
}

bool direct_file_open(DirectFile *file, const char *path, Error *error) {
    // Without O_NONBLOCK, a pipe in the file's place would wait for a writer.
    *file = (DirectFile){.path = path, .descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (file->descriptor < 0) {
        return error_from_errno(error, "cannot open %s", path);
    }
    if (!examine(file, error)) {
        close(file->descriptor);
        return false;
    }
    pthread_mutex_init(&file->lock, NULL);
    return true;
}

void direct_file_close(DirectFile *file) {
    pthread_mutex_destroy(&file->lock);
    close(file->descriptor);
}

// A file that has only lost its name is as good as before.
static bool is_unchanged(const DirectFile *file, const struct stat *then) {
    struct stat now;
    bool is_named = stat(file->path, &now) == 0;
    return (is_named || fstat(file->descriptor, &now) == 0) && now.st_dev == then->st_dev &&
           now.st_ino == then->st_ino && now.st_size == then->st_size &&
           now.st_mtim.tv_sec == then->st_mtim.tv_sec &&
           now.st_mtim.tv_nsec == then->st_mtim.tv_nsec;
}

// The descriptor keeps its number, since other threads may be reading from it.
static bool adopt(DirectFile *file, const DirectFile *found, Error *error) {
    if (found->size != file->size) {
        return error_set(
            error, ERROR_IO, "%s: the file was %s while in use: it had %zu bytes and now has %zu",
            file->path, found->size < file->size ? "cut" : "changed", file->size, found->size);
    }
    if (found->fingerprint != file->fingerprint) {
        return error_set(error, ERROR_IO, "%s: the file's contents were replaced while in use",
                         file->path);
    }
    if (dup3(found->descriptor, file->descriptor, O_CLOEXEC) < 0) {
        return error_from_errno(error, "cannot open %s", file->path);
    }
    file->is_direct = found->is_direct;
    file->verified = found->verified;
    return true;
}

static bool reopen(DirectFile *file, Error *error) {
    DirectFile found;
    if (!direct_file_open(&found, file->path, error)) {
        return false;
    }
    bool ok = adopt(file, &found, error);
    direct_file_close(&found);
    return ok;
}

bool direct_file_read(DirectFile *file, size_t offset, size_t size, void *out, size_t *count,
                      Error *error) {
    pthread_mutex_lock(&file->lock);
    bool ok = is_unchanged(file, &file->verified) || reopen(file, error);
    struct stat before = file->verified;
    bool is_direct = file->is_direct;
    pthread_mutex_unlock(&file->lock);

    if (!ok || !read_blocks(file, offset, size, out, count, error)) {
        return false;
    }
    if (!is_direct) {
        system_drop_cached(file->descriptor, offset, size);
    }
    return is_unchanged(file, &before) ||
           error_set(error, ERROR_IO, "%s: the file was changed during a read", file->path);
}
