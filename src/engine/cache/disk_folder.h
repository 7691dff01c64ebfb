// The disk cache's files as a whole: private to the user, under a cap, the least recently used
// going first. Other models and other processes may share the folder.
// One thread makes all calls but those that say otherwise.
#pragma once

#include "engine/cache/disk_file.h"

#define DISK_FOLDER_NAME "apus-prompts"

typedef struct DiskFolder DiskFolder;

// Makes DISK_FOLDER_NAME in `parent` if need be, and tells whether it can be used. From any thread.
bool disk_folder_check(const char *parent, Error *error);

DiskFolder *disk_folder_create(Budget *budget, uint64_t limit, Error *error);
// Does the same, and brings it under the cap.
bool disk_folder_open(DiskFolder *folder, const char *parent, Error *error);
void disk_folder_free(DiskFolder *folder);

// From any thread, and never held while the disk is used.
DiskIndex *disk_folder_lock_index(DiskFolder *folder);
void disk_folder_unlock_index(DiskFolder *folder);

// Whether so many bytes could ever be held.
bool disk_folder_could_hold(const DiskFolder *folder, uint64_t size);
// A time of use so far ahead of all earlier ones that `span` times below it are new too.
int64_t disk_folder_new_time(DiskFolder *folder, size_t span);
// False if there is no such file.
bool disk_folder_set_used(DiskFolder *folder, DiskKey key, int64_t used);

// Makes room by removing files that were used before `used`. ERROR_CANCELLED if those are too few,
// or another process keeps the folder busy. A failure leaves no file.
bool disk_folder_write(DiskFolder *folder, DiskKey key, int64_t used, const DiskPayload *payload,
                       Error *error);
// A file that cannot be read is removed.
bool disk_folder_read(DiskFolder *folder, DiskKey key, const DiskPayload *payload, Error *error);
