#include "checkpoint/hub/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/json.h"
#include "checkpoint/hub/environment.h"

// The first line of the Cache Directory Tagging Specification, which backup programs look for.
#define CACHE_TAG "Signature: 8a477f597d28d172789f06886806bc55\n"

bool cache_is_digest(Slice text, size_t digits) {
    return text.length == digits && strspn(text.bytes, "0123456789abcdef") >= digits;
}

bool cache_locate(Cache *cache, const char *id, Error *error) {
    Path root;
    Path name;
    size_t owner = strcspn(id, "/");
    cache->commit[0] = '\0';
    return environment_cache_folder(&root, error) &&
           path_format(&name, error, "models--%.*s%s%s", (int)owner, id, id[owner] ? "--" : "",
                       id[owner] ? id + owner + 1 : "") &&
           path_format(&cache->folder, error, "%s/%s", root.text, name.text) &&
           path_format(&cache->locks, error, "%s/.locks/%s", root.text, name.text);
}

static bool create_parent(const Path *path, Error *error) {
    Path parent = *path;
    *strrchr(parent.text, '/') = '\0';
    return folder_create(parent.text, error);
}

static bool write_record(const Path *path, const char *text, Error *error) {
    return create_parent(path, error) && file_write_atomically(path->text, slice_of(text), error);
}

bool cache_read_ref(Cache *cache, Budget *budget, const char *revision) {
    Slice commit = slice_of(revision);
    Buffer stored = {.budget = budget};
    Path path;
    Error ignored;
    if (!cache_is_digest(commit, SHA1_DIGITS) &&
        path_format(&path, &ignored, "%s/refs/%s", cache->folder.text, revision) &&
        file_read_text(path.text, KIB, &stored, &ignored)) {
        commit = buffer_slice(&stored);
        commit.length = strcspn(commit.bytes, "\r\n");
    }
    bool found = cache_is_digest(commit, SHA1_DIGITS);
    snprintf(cache->commit, sizeof cache->commit, "%s", found ? commit.bytes : "");
    buffer_free(&stored);
    return found;
}

bool cache_write_ref(const Cache *cache, const char *revision, Error *error) {
    Path path;
    return strcmp(revision, cache->commit) == 0 ||
           (path_format(&path, error, "%s/refs/%s", cache->folder.text, revision) &&
            write_record(&path, cache->commit, error));
}

bool cache_snapshot_folder(const Cache *cache, Path *path, Error *error) {
    return path_format(path, error, "%s/snapshots/%s", cache->folder.text, cache->commit);
}

bool cache_snapshot_path(const Cache *cache, const char *name, Path *path, Error *error) {
    return cache_snapshot_folder(cache, path, error) &&
           path_format(path, error, "%s/%s", path->text, name);
}

bool cache_blob_path(const Cache *cache, const char *digest, const char *suffix, Path *path,
                     Error *error) {
    return path_format(path, error, "%s/blobs/%s%s", cache->folder.text, digest, suffix);
}

bool cache_create(const Cache *cache, Error *error) {
    Path blobs;
    Path snapshots;
    Path tag;
    return cache_blob_path(cache, "", "", &blobs, error) && create_parent(&blobs, error) &&
           path_format(&snapshots, error, "%s/snapshots", cache->folder.text) &&
           folder_create(snapshots.text, error) && folder_create(cache->locks.text, error) &&
           path_format(&tag, error, "%s/../CACHEDIR.TAG", cache->folder.text) &&
           (path_is_file(tag.text) || write_record(&tag, CACHE_TAG, error));
}

static bool absence_path(const Cache *cache, const char *name, Path *path, Error *error) {
    return path_format(path, error, "%s/.no_exist/%s/%s", cache->folder.text, cache->commit, name);
}

static bool tree_lacks(const Cache *cache, Budget *budget, const char *name) {
    Path path;
    Error ignored;
    if (!path_format(&path, &ignored, "%s/trees/%s.json", cache->folder.text, cache->commit)) {
        return false;
    }
    Arena arena = {.budget = budget};
    const Json *files = json_get(json_read_file(&arena, path.text, &ignored), "files");
    bool lacks = json_is(files, JSON_OBJECT) && !json_get(files, name);
    arena_free(&arena);
    return lacks;
}

bool cache_is_settled(const Cache *cache, Budget *budget, const char *name) {
    Path path;
    Error ignored;
    return (cache_snapshot_path(cache, name, &path, &ignored) && path_is_file(path.text)) ||
           (absence_path(cache, name, &path, &ignored) && path_is_file(path.text)) ||
           tree_lacks(cache, budget, name);
}

bool cache_mark_absent(const Cache *cache, const char *name, Error *error) {
    Path path;
    return absence_path(cache, name, &path, error) &&
           (path_is_file(path.text) || write_record(&path, "", error));
}

int cache_lock(const Cache *cache, const char *digest, const Log *log, Error *error) {
    Path path;
    if (!path_format(&path, error, "%s/%s.lock", cache->locks.text, digest)) {
        return -1;
    }
    int lock = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0) {
        error_format_errno(error, "cannot open the lock %s", path.text);
        return -1;
    }
    // Some network file systems have no locks. Two writers there put the same bytes at the same
    // offsets, so the download goes on without one.
    if (flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        log_printf(log, LOG_INFO, "waiting for another program that is downloading this model");
        while (flock(lock, LOCK_EX) != 0 && errno == EINTR) {
        }
    }
    return lock;
}

bool cache_link(const Cache *cache, const char *digest, const char *name, Error *error) {
    Path link;
    Path target;
    bool ok = cache_snapshot_path(cache, name, &link, error) && create_parent(&link, error) &&
              path_format(&target, error, "../../blobs/%s", digest);
    for (const char *slash = name; ok && (slash = strchr(slash, '/')); slash++) {
        ok = path_format(&target, error, "../%s", target.text);
    }
    if (!ok) {
        return false;
    }
    unlink(link.text); // Whatever is here dangles or has the wrong size.
    if (symlink(target.text, link.text) == 0) {
        return true;
    }
    // On a disk without links, such as exFAT, the snapshot holds the file itself.
    if ((errno == EPERM || errno == ENOTSUP || errno == ENOSYS) &&
        cache_blob_path(cache, digest, "", &target, error) && rename(target.text, link.text) == 0) {
        return true;
    }
    return error_from_errno(error, "cannot create %s", link.text);
}
