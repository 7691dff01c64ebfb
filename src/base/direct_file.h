// A file that is read past the page cache, and that notices when it is changed under its readers.
#pragma once

#include <pthread.h>
#include <sys/stat.h>

#include "base/checked.h"
#include "base/error.h"

// Of the offset, the size and the buffer of a read.
#define DIRECT_ALIGNMENT (4 * KIB)

typedef struct {
    const char *path; // Not owned.
    int descriptor;
    bool is_direct; // Otherwise the file system refused, and pages are dropped after each read.
    size_t size;
    uint64_t fingerprint; // Of samples of its contents.
    pthread_mutex_t lock;
    struct stat verified; // Its status when it last had that size and fingerprint.
} DirectFile;

bool direct_file_open(DirectFile *file, const char *path, Error *error);
void direct_file_close(DirectFile *file);

// Gives fewer than `size` bytes only at the end of the file. Fails while the path holds other
// contents than it first did, and works again once they are back. Safe from any thread.
bool direct_file_read(DirectFile *file, size_t offset, size_t size, void *out, size_t *count,
                      Error *error);
