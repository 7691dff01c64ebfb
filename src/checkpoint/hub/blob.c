#include "checkpoint/hub/blob.h"

#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checked.h"

#define DRAFT_SUFFIX ".incomplete"
#define NO_FILE UINT64_MAX

// A blob being written. `hash` has seen every byte before the descriptor's offset.
typedef struct {
    const RemoteFile *file;
    Path path;
    int descriptor;
    EVP_MD_CTX *hash;
    HttpSink sink;
    Progress *progress;
} Draft;

static uint64_t size_of(const Path *path) {
    struct stat status;
    return stat(path->text, &status) == 0 && S_ISREG(status.st_mode) ? (uint64_t)status.st_size
                                                                     : NO_FILE;
}

static bool is_in_snapshot(const Cache *cache, const RemoteFile *file) {
    Path path;
    Error ignored;
    return cache_snapshot_path(cache, file->name, &path, &ignored) && size_of(&path) == file->size;
}

static uint64_t blob_size(const Cache *cache, const RemoteFile *file, const char *suffix) {
    Path path;
    Error ignored;
    return cache_blob_path(cache, file->digest, suffix, &path, &ignored) ? size_of(&path) : NO_FILE;
}

uint64_t blob_missing_bytes(const Cache *cache, const RemoteFile *file) {
    if (is_in_snapshot(cache, file) || blob_size(cache, file, "") == file->size) {
        return 0;
    }
    uint64_t drafted = blob_size(cache, file, DRAFT_SUFFIX);
    return drafted <= file->size ? file->size - drafted : file->size;
}

static bool write_to_draft(void *context, Slice bytes, Error *error) {
    Draft *draft = context;
    EVP_DigestUpdate(draft->hash, bytes.bytes, bytes.length);
    progress_add(draft->progress, draft->file->name, bytes.length);
    return file_write(draft->descriptor, draft->path.text, bytes, error);
}

static bool start_hash(Draft *draft, Error *error) {
    bool is_git_blob = strlen(draft->file->digest) == SHA1_DIGITS;
    if (!draft->hash ||
        !EVP_DigestInit_ex(draft->hash, is_git_blob ? EVP_sha1() : EVP_sha256(), NULL)) {
        return error_set(error, ERROR_IO, "OpenSSL cannot compute the checksum");
    }
    if (is_git_blob) {
        char header[32];
        int length = snprintf(header, sizeof header, "blob %" PRIu64, draft->file->size);
        EVP_DigestUpdate(draft->hash, header, (size_t)length + 1);
    }
    return true;
}

// Hashes what an earlier try left, if `keep` and it could be the start of the file.
static bool resume(Draft *draft, bool keep, Error *error) {
    keep &= size_of(&draft->path) <= draft->file->size;
    if ((!keep && ftruncate(draft->descriptor, 0) != 0) ||
        lseek(draft->descriptor, 0, SEEK_SET) != 0) {
        return error_from_errno(error, "cannot write %s", draft->path.text);
    }
    draft->sink = (HttpSink){.size = draft->file->size, .write = write_to_draft, .context = draft};
    for (;;) {
        char piece[64 * KIB];
        ssize_t count = read(draft->descriptor, piece, sizeof piece);
        if (count <= 0) {
            return count == 0 || error_from_errno(error, "cannot read %s", draft->path.text);
        }
        EVP_DigestUpdate(draft->hash, piece, (size_t)count);
        draft->sink.received += (uint64_t)count;
    }
}

static bool matches_digest(Draft *draft) {
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned length = 0;
    EVP_DigestFinal_ex(draft->hash, digest, &length);
    char digits[2 * EVP_MAX_MD_SIZE + 1] = "";
    for (size_t i = 0; i < length; i++) {
        snprintf(digits + 2 * i, sizeof "ff", "%02x", digest[i]);
    }
    return strcmp(digits, draft->file->digest) == 0;
}

static bool fill_and_verify(Draft *draft, Http *http, const char *address, Error *error) {
    for (int round = 0; round < 2; round++) {
        if (round > 0) {
            log_printf(draft->progress->log, LOG_WARNING,
                       "%s does not match its checksum; fetching it again", draft->file->name);
        }
        if (!start_hash(draft, error) || !resume(draft, round == 0, error)) {
            return false;
        }
        if (draft->sink.received < draft->sink.size &&
            !http_get_file(http, address, &draft->sink, error)) {
            return false;
        }
        if (matches_digest(draft)) {
            return true;
        }
    }
    unlink(draft->path.text);
    return error_set(error, ERROR_IO, "the download does not match the hub's checksum");
}

static bool download(const Cache *cache, const RemoteFile *file, Http *http, const char *address,
                     Progress *progress, Error *error) {
    Draft draft = {.file = file, .progress = progress};
    Path finished;
    if (!cache_blob_path(cache, file->digest, DRAFT_SUFFIX, &draft.path, error) ||
        !cache_blob_path(cache, file->digest, "", &finished, error)) {
        return false;
    }
    draft.descriptor = open(draft.path.text, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (draft.descriptor < 0) {
        return error_from_errno(error, "cannot write %s", draft.path.text);
    }
    draft.hash = EVP_MD_CTX_new();
    bool ok = fill_and_verify(&draft, http, address, error);
    // The bytes reach the disk before the name that vouches for them.
    if (ok && (fsync(draft.descriptor) != 0 || rename(draft.path.text, finished.text) != 0)) {
        ok = error_from_errno(error, "cannot write %s", finished.text);
    }
    if (size_of(&draft.path) == 0) {
        unlink(draft.path.text);
    }
    EVP_MD_CTX_free(draft.hash);
    close(draft.descriptor);
    return ok;
}

bool blob_fetch(const Cache *cache, const RemoteFile *file, Http *http, const char *address,
                Progress *progress, Error *error) {
    if (is_in_snapshot(cache, file)) {
        return true;
    }
    int lock = cache_lock(cache, file->digest, progress->log, error);
    if (lock < 0) {
        return false;
    }
    // Whoever held the lock may have done the work.
    bool ok =
        is_in_snapshot(cache, file) || ((blob_size(cache, file, "") == file->size ||
                                         download(cache, file, http, address, progress, error)) &&
                                        cache_link(cache, file->digest, file->name, error));
    close(lock);
    return ok;
}
