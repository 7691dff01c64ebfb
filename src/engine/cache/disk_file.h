// One file of the disk cache: a header, the bytes of one part of a sequence, and a checksum.
#pragma once

#include "engine/cache/disk_index.h"

#define DISK_FILE_VERSION 1

// Where a part's bytes come from or go to, a buffer at a time.
typedef struct {
    size_t size;
    void *buffer;
    size_t buffer_size;
    // Fills the buffer, or empties it. False gives up with ERROR_CANCELLED.
    bool (*move)(void *context, size_t offset, size_t size);
    void *context;
} DiskPayload;

size_t disk_file_size(size_t payload_size);
// `path` is for messages.
bool disk_file_write(int file, const char *path, DiskKey key, const DiskPayload *payload,
                     Error *error);
// ERROR_INVALID if it is damaged, which may show only after all of it was moved.
bool disk_file_read(int file, const char *path, DiskKey key, const DiskPayload *payload,
                    Error *error);
