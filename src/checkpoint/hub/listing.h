// What the hub says that a model holds.
#pragma once

#include "base/buffer.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/http.h"

typedef struct {
    const char *name; // Safe to join to a folder.
    uint64_t size;
    // Git's SHA-1 of the blob, or a large file's SHA-256. NULL if the hub withholds it, as it does
    // for a gated model.
    const char *digest;
    bool wanted; // For the caller.
} RemoteFile;

typedef struct {
    RemoteFile *files; // Sorted by name.
    size_t count;
} Listing;

// The commit at which a branch or tag stands now.
bool listing_find_commit(Http *http, Arena *arena, const char *id, const char *revision,
                         char commit[SHA1_DIGITS + 1], Error *error);
// Every file of a commit. The listing lives in the arena.
bool listing_fetch(Http *http, Arena *arena, const char *id, const char *commit, Listing *listing,
                   Error *error);

// NULL if there is none.
RemoteFile *listing_find(const Listing *listing, const char *name);
