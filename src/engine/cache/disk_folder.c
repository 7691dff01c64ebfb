// A writer locks the folder, writes a draft and renames it. So a draft that the lock's holder finds
// was left by a crash. Nothing is synced: the checksum catches what a power cut loses.
#include "engine/cache/disk_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/file.h"

#define DRAFT "draft"
#define NANOSECONDS 1000000000
#define LOCK_TRIES 400
#define LOCK_PAUSE_MICROSECONDS 5000

struct DiskFolder {
    Path parent;
    Path path;
    int descriptor;
    uint64_t limit;
    uint64_t foreign_size; // Of files that are not the cache's, which count but stay.
    int64_t newest;
    int64_t changed; // The folder's time of modification when the index last agreed with it.

    pthread_mutex_t lock; // Its owner takes it only to change the index.
    DiskIndex index;
};

static int64_t nanoseconds_of(struct timespec time) {
    // The bounds keep a file with an absurd time from overflowing later ones.
    int64_t seconds =
        time.tv_sec < 0 ? 0 : (int64_t)size_min((size_t)time.tv_sec, 2 * (size_t)UINT32_MAX);
    return seconds * NANOSECONDS + time.tv_nsec;
}

static int64_t time_of_change(const DiskFolder *folder) {
    struct stat status;
    return fstat(folder->descriptor, &status) == 0 ? nanoseconds_of(status.st_mtim) : 0;
}

DiskIndex *disk_folder_lock_index(DiskFolder *folder) {
    pthread_mutex_lock(&folder->lock);
    return &folder->index;
}

void disk_folder_unlock_index(DiskFolder *folder) {
    pthread_mutex_unlock(&folder->lock);
}

static void add_file(DiskFolder *folder, DiskFile file) {
    disk_index_add(disk_folder_lock_index(folder), file);
    disk_folder_unlock_index(folder);
    folder->newest = file.used > folder->newest ? file.used : folder->newest;
}

static void forget_file(DiskFolder *folder, DiskFile *file) {
    disk_index_remove(disk_folder_lock_index(folder), file);
    disk_folder_unlock_index(folder);
}

static void remove_file(DiskFolder *folder, DiskFile *file) {
    char name[DISK_NAME_SIZE];
    disk_key_name(file->key, name);
    if (unlinkat(folder->descriptor, name, 0) != 0 && errno != ENOENT) {
        folder->foreign_size += file->size;
    }
    forget_file(folder, file);
}

static void note_entry(DiskFolder *folder, const char *name) {
    struct stat status;
    if (fstatat(folder->descriptor, name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
        !S_ISREG(status.st_mode)) {
        return;
    }
    DiskFile file = {.size = (uint64_t)status.st_size, .used = nanoseconds_of(status.st_mtim)};
    if (!disk_key_parse(name, &file.key)) {
        folder->foreign_size += file.size;
        return;
    }
    DiskFile *known = disk_index_find(&folder->index, file.key);
    if (known && known->size == file.size) {
        known->used = file.used;
        return;
    }
    if (known) {
        forget_file(folder, known);
    }
    if (folder->index.count < DISK_MAX_FILES) {
        add_file(folder, file);
    } else {
        unlinkat(folder->descriptor, name, 0);
    }
}

// Files stay in the index meanwhile, so that lookups go on finding them.
static bool scan(DiskFolder *folder, Error *error) {
    DIR *listing = opendir(folder->path.text);
    if (!listing) {
        return error_from_errno(error, "cannot list %s", folder->path.text);
    }
    DiskIndex *index = &folder->index;
    for (size_t i = 0; i < index->count; i++) {
        index->files[i].used = -1;
    }
    folder->foreign_size = 0;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        note_entry(folder, entry->d_name);
    }
    closedir(listing);
    for (size_t i = index->count; i-- > 0;) {
        if (index->files[i].used < 0) {
            forget_file(folder, &index->files[i]);
        }
    }
    return true;
}

static void stamp(const DiskFolder *folder, const char *name, int64_t time) {
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {time / NANOSECONDS, time % NANOSECONDS}};
    utimensat(folder->descriptor, name, times, AT_SYMLINK_NOFOLLOW);
}

// Whoever could write there could put words in the model's mouth.
static bool make_private(int descriptor, const char *path, Error *error) {
    struct stat status;
    if (fstat(descriptor, &status) != 0) {
        return error_from_errno(error, "cannot tell who owns %s", path);
    }
    if (status.st_uid != geteuid()) {
        return error_set(error, ERROR_INVALID, "%s belongs to another user", path);
    }
    return fchmod(descriptor, S_IRWXU) == 0 ||
           error_from_errno(error, "cannot make %s private", path);
}

static bool open_privately(const char *parent, Path *path, int *descriptor, Error *error) {
    if (!path_format(path, error, "%s/" DISK_FOLDER_NAME, parent) ||
        !folder_create(parent, error)) {
        return false;
    }
    if (mkdir(path->text, S_IRWXU) != 0 && errno != EEXIST) {
        return error_from_errno(error, "cannot create %s", path->text);
    }
    *descriptor = open(path->text, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (*descriptor < 0) {
        return error_from_errno(error, "cannot open %s", path->text);
    }
    if (!make_private(*descriptor, path->text, error)) {
        close(*descriptor);
        return false;
    }
    return true;
}

bool disk_folder_check(const char *parent, Error *error) {
    Path path;
    int descriptor;
    if (!open_privately(parent, &path, &descriptor, error)) {
        return false;
    }
    close(descriptor);
    return true;
}

// Users clear a cache by removing its folder.
static bool reopen(DiskFolder *folder, Error *error) {
    struct stat status;
    if (folder->descriptor >= 0 && fstat(folder->descriptor, &status) == 0 && status.st_nlink > 0) {
        return true;
    }
    int descriptor;
    if (!open_privately(folder->parent.text, &folder->path, &descriptor, error)) {
        return false;
    }
    if (folder->descriptor >= 0) {
        close(folder->descriptor);
    }
    folder->descriptor = descriptor;
    return true;
}

// The system's own stamps are too coarse to tell two writers apart.
static void end_writing(DiskFolder *folder) {
    stamp(folder, ".", disk_folder_new_time(folder, 0));
    folder->changed = time_of_change(folder);
    flock(folder->descriptor, LOCK_UN);
}

// Locks the folder, and learns what others did to it. A file system without locks has to do
// without.
static bool begin_writing(DiskFolder *folder, Error *error) {
    if (!reopen(folder, error)) {
        return false;
    }
    for (int tries = 1; flock(folder->descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
         tries++) {
        if (tries == LOCK_TRIES) {
            return error_set(error, ERROR_CANCELLED, "%s is locked", folder->path.text);
        }
        usleep(LOCK_PAUSE_MICROSECONDS);
    }
    unlinkat(folder->descriptor, DRAFT, 0);
    if (time_of_change(folder) != folder->changed && !scan(folder, error)) {
        flock(folder->descriptor, LOCK_UN);
        return false;
    }
    return true;
}

static bool make_room(DiskFolder *folder, uint64_t size, int64_t used) {
    DiskIndex *index = &folder->index;
    while (index->size + folder->foreign_size + size > folder->limit ||
           index->count == DISK_MAX_FILES) {
        DiskFile *oldest = disk_index_oldest(index);
        if (!oldest || oldest->used >= used) {
            return false;
        }
        remove_file(folder, oldest);
    }
    return true;
}

DiskFolder *disk_folder_create(Budget *budget, uint64_t limit, Error *error) {
    DiskFolder *folder = budget_alloc(budget, sizeof *folder, error);
    if (folder) {
        folder->descriptor = -1;
        folder->limit = limit;
        folder->changed = -1;
        pthread_mutex_init(&folder->lock, NULL);
    }
    return folder;
}

bool disk_folder_open(DiskFolder *folder, const char *parent, Error *error) {
    if (!path_format(&folder->parent, error, "%s", parent) || !reopen(folder, error)) {
        return false;
    }
    if (!begin_writing(folder, error)) {
        return error->code == ERROR_CANCELLED && scan(folder, error);
    }
    make_room(folder, 0, INT64_MAX);
    end_writing(folder);
    return true;
}

void disk_folder_free(DiskFolder *folder) {
    if (!folder) {
        return;
    }
    if (folder->descriptor >= 0) {
        close(folder->descriptor);
    }
    pthread_mutex_destroy(&folder->lock);
    budget_free(folder);
}

bool disk_folder_could_hold(const DiskFolder *folder, uint64_t size) {
    return size + folder->foreign_size <= folder->limit;
}

int64_t disk_folder_new_time(DiskFolder *folder, size_t span) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    int64_t now = nanoseconds_of(time);
    folder->newest = (now > folder->newest ? now : folder->newest) + (int64_t)span + 1;
    return folder->newest;
}

bool disk_folder_set_used(DiskFolder *folder, DiskKey key, int64_t used) {
    DiskFile *file = disk_index_find(&folder->index, key);
    if (!file) {
        return false;
    }
    char name[DISK_NAME_SIZE];
    disk_key_name(key, name);
    if (faccessat(folder->descriptor, name, F_OK, 0) != 0) {
        forget_file(folder, file);
        return false;
    }
    stamp(folder, name, used);
    file->used = used;
    return true;
}

static bool write_draft(DiskFolder *folder, DiskKey key, const DiskPayload *payload, Error *error) {
    const char *path = folder->path.text;
    int file = openat(folder->descriptor, DRAFT, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                      S_IRUSR | S_IWUSR);
    if (file < 0) {
        return error_from_errno(error, "cannot write %s", path);
    }
    bool ok = disk_file_write(file, path, key, payload, error);
    return (close(file) == 0 || error_from_errno(error, "cannot write %s", path)) && ok;
}

static bool add_new(DiskFolder *folder, DiskFile file, const DiskPayload *payload, Error *error) {
    if (!make_room(folder, file.size, file.used)) {
        return error_set(error, ERROR_CANCELLED, "%s is at its cap", folder->path.text);
    }
    char name[DISK_NAME_SIZE];
    disk_key_name(file.key, name);
    if (!write_draft(folder, file.key, payload, error) ||
        !(renameat(folder->descriptor, DRAFT, folder->descriptor, name) == 0 ||
          error_from_errno(error, "cannot write %s", folder->path.text))) {
        unlinkat(folder->descriptor, DRAFT, 0);
        return false;
    }
    stamp(folder, name, file.used);
    add_file(folder, file);
    return true;
}

bool disk_folder_write(DiskFolder *folder, DiskKey key, int64_t used, const DiskPayload *payload,
                       Error *error) {
    if (!begin_writing(folder, error)) {
        return false;
    }
    DiskFile file = {.key = key, .size = disk_file_size(payload->size), .used = used};
    bool ok = disk_folder_set_used(folder, key, used) || add_new(folder, file, payload, error);
    end_writing(folder);
    return ok;
}

bool disk_folder_read(DiskFolder *folder, DiskKey key, const DiskPayload *payload, Error *error) {
    char name[DISK_NAME_SIZE];
    disk_key_name(key, name);
    Path path;
    if (!path_format(&path, error, "%s/%s", folder->path.text, name)) {
        return false;
    }
    int file = openat(folder->descriptor, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    bool ok = file >= 0 ? disk_file_read(file, path.text, key, payload, error)
                        : error_from_errno(error, "cannot read %s", path.text);
    if (file >= 0) {
        close(file);
    }
    DiskFile *known = disk_index_find(&folder->index, key);
    if (!ok && error->code != ERROR_CANCELLED && known) {
        remove_file(folder, known);
    }
    return ok;
}
