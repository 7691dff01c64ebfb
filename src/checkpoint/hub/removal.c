// Deletes a model from the cache.
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checkpoint/hub.h"
#include "checkpoint/hub/environment.h"
#include "checkpoint/hub/places.h"

static bool is_held(int folder, const char *name) {
    int lock = openat(folder, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (lock < 0) {
        return false;
    }
    bool held = flock(lock, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    close(lock);
    return held;
}

static bool is_being_downloaded(const Cache *cache) {
    DIR *locks = opendir(cache->locks.text);
    if (!locks) {
        return false;
    }
    int folder = dirfd(locks);
    bool held = false;
    for (const struct dirent *entry; folder >= 0 && !held && (entry = readdir(locks));) {
        held = slice_ends_with(slice_of(entry->d_name), ".lock") && is_held(folder, entry->d_name);
    }
    closedir(locks);
    return held;
}

// Whether a folder between the cache and the place is a link, as to another program's models.
static bool is_behind_link(const Path *root, Path place) {
    for (char *end; (end = strrchr(place.text + strlen(root->text) + 1, '/'));) {
        *end = '\0';
        struct stat status;
        if (lstat(place.text, &status) != 0 || S_ISLNK(status.st_mode)) {
            return true;
        }
    }
    return false;
}

static bool remove_places(const Places *places, uint64_t *freed, Error *error) {
    Path root;
    if (!environment_cache_folder(&root, error)) {
        return false;
    }
    const Path *spared = NULL;
    for (const Path *place = places->folders; place < places->folders + places->count; place++) {
        if (is_behind_link(&root, *place)) {
            spared = place;
        } else if (!folder_remove(place->text, freed, error)) {
            return false;
        }
    }
    return !spared ||
           error_set(error, ERROR_INVALID, "%s lies behind a link, so it is left for you to delete",
                     spared->text);
}

bool hub_remove(const char *id, uint64_t *freed, Error *error) {
    *freed = 0;
    if (!places_is_id(id)) {
        return error_set(error, ERROR_INVALID,
                         "\"%.400s\" is not a hub id of the form OWNER/NAME, with no revision", id);
    }
    Cache cache;
    if (!cache_locate(&cache, id, error)) {
        return false;
    }
    Places places;
    places_find(&cache, id, &places);
    if (places.count == 0) {
        return error_set(error, ERROR_NOT_FOUND, "%s is not in the cache", id);
    }
    if (is_being_downloaded(&cache)) {
        return error_set(error, ERROR_IO, "another program is downloading %s", id);
    }
    // The locks stay, as huggingface_hub leaves them: a program may be about to take one.
    return remove_places(&places, freed, error);
}
