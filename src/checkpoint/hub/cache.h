// One model's place in the Hugging Face cache, laid out as huggingface_hub does it:
//
//   models--OWNER--NAME/blobs/DIGEST             a file's contents
//   models--OWNER--NAME/snapshots/COMMIT/FILE    a link to its blob
//   models--OWNER--NAME/refs/REVISION            the commit that a branch or tag stood at
//   models--OWNER--NAME/.no_exist/COMMIT/FILE    says that the commit has no such file
//   models--OWNER--NAME/trees/COMMIT.json        every file of the commit; only read here
//   .locks/models--OWNER--NAME/DIGEST.lock       held while a blob is written
//
// Callers pass only names that path_is_contained accepts, and digests that are hexadecimal.
#pragma once

#include "base/file.h"
#include "base/log.h"

#define SHA1_DIGITS 40
#define SHA256_DIGITS 64

typedef struct {
    Path folder;
    Path locks;
    char commit[SHA1_DIGITS + 1]; // Empty until it is known.
} Cache;

bool cache_is_digest(Slice text, size_t digits);

bool cache_locate(Cache *cache, const char *id, Error *error);
// Sets the commit, if `revision` is one or has a ref.
bool cache_read_ref(Cache *cache, Budget *budget, const char *revision);
bool cache_write_ref(const Cache *cache, const char *revision, Error *error);

bool cache_snapshot_folder(const Cache *cache, Path *path, Error *error);
bool cache_snapshot_path(const Cache *cache, const char *name, Path *path, Error *error);
// `suffix` is "" for a finished blob.
bool cache_blob_path(const Cache *cache, const char *digest, const char *suffix, Path *path,
                     Error *error);
bool cache_create(const Cache *cache, Error *error);

// Whether the snapshot has the file, or the commit is known not to.
bool cache_is_settled(const Cache *cache, Budget *budget, const char *name);
bool cache_mark_absent(const Cache *cache, const char *name, Error *error);

// Waits for other programs. Closing the descriptor releases the lock. -1 on failure.
int cache_lock(const Cache *cache, const char *digest, const Log *log, Error *error);
// Puts a finished blob into the snapshot. Hold its lock.
bool cache_link(const Cache *cache, const char *digest, const char *name, Error *error);
