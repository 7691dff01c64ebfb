// The images and clips that have been decoded without fault. Only decoding shows some damage, and
// with these a conversation's files are decoded once, not with every turn. Safe from any thread.
#pragma once

#include <pthread.h>

#include "base/digest.h"

#define INTACT_FILES_KEPT 2048

// Start one zeroed, with its lock initialized.
typedef struct {
    pthread_mutex_t lock;
    size_t added;
    Digest latest[INTACT_FILES_KEPT];
} IntactFiles;

bool intact_files_has(IntactFiles *files, Digest digest);
void intact_files_add(IntactFiles *files, Digest digest);
