// Brings one file into the cache: resume, verify, rename, link.
#pragma once

#include "checkpoint/hub/listing.h"
#include "checkpoint/hub/progress.h"

// What is neither in the cache nor left from an earlier try.
uint64_t blob_missing_bytes(const Cache *cache, const RemoteFile *file);

// On success the snapshot has the file. A failed transfer keeps its bytes for the next try.
bool blob_fetch(const Cache *cache, const RemoteFile *file, Http *http, const char *address,
                Progress *progress, Error *error);
