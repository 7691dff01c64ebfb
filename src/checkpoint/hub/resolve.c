// Decides what a model's name means, and whether the network is needed for it.
#include <errno.h>

#include "checkpoint/hub.h"
#include "checkpoint/hub/environment.h"
#include "checkpoint/hub/places.h"
#include "checkpoint/hub/snapshot.h"

#define CONFIG "config.json"
#define MAIN "main"

static bool is_revision(const char *revision) {
    Slice text = slice_of(revision);
    return path_is_contained(text) && revision[0] != '.' && !strstr(revision, "/.") &&
           !slice_ends_with(text, "/");
}

static bool refuse_offline(const char *id, const Cache *cache, const Error *lack, Error *error) {
    if (cache->commit[0]) {
        return error_set(error, ERROR_NOT_FOUND,
                         "%s is only partly cached, and HF_HUB_OFFLINE is set: %s", id,
                         lack->message);
    }
    return error_set(error, ERROR_NOT_FOUND,
                     "%s is neither a folder nor a cached model, and HF_HUB_OFFLINE is set", id);
}

// A copy that can run is never lost to the network: the hub gets one brief chance to complete it.
static void try_to_complete(Cache *cache, const char *id, const char *revision,
                            const HubOptions *options, const Error *lack) {
    Error error = {.message = "HF_HUB_OFFLINE is set"};
    if (environment_is_offline() || !snapshot_fetch(cache, id, revision, options, false, &error)) {
        log_printf(&options->log, LOG_WARNING, "using the cached copy of %s, though %s (%s)", id,
                   lack->message, error.message);
    }
}

static bool provide(Cache *cache, const char *name, const char *id, const char *revision,
                    const HubOptions *options, Error *error) {
    Error lack = {0};
    bool is_known = cache_read_ref(cache, options->budget, revision);
    SnapshotState state = is_known ? snapshot_inspect(cache, options, &lack) : SNAPSHOT_UNUSABLE;
    if (state != SNAPSHOT_UNUSABLE && !options->update) {
        if (state == SNAPSHOT_USABLE && !options->config_suffices) {
            try_to_complete(cache, id, revision, options, &lack);
        }
        return true;
    }
    if (environment_is_offline()) {
        return state == SNAPSHOT_UNUSABLE
                   ? refuse_offline(name, cache, &lack, error)
                   : error_set(error, ERROR_INVALID, "cannot update %s: HF_HUB_OFFLINE is set",
                               name);
    }
    if (options->update) {
        cache->commit[0] = '\0';
    }
    if (snapshot_fetch(cache, id, revision, options, true, error)) {
        return true;
    }
    // Until the hub has recognized the name, it may be a mistyped path.
    if (!is_known && !cache->commit[0]) {
        return error_prefix(error, "%s is not a folder here, and cannot be downloaded", name);
    }
    return error_prefix(error, "cannot download %s", name);
}

static bool cached_path(const Cache *cache, const HubOptions *options, Path *path, Error *error) {
    Error lack;
    if (options->config_suffices && snapshot_inspect(cache, options, &lack) == SNAPSHOT_UNUSABLE) {
        return cache_snapshot_path(cache, CONFIG, path, error);
    }
    return cache_snapshot_folder(cache, path, error);
}

static bool has_usable_snapshot(Cache *cache, Budget *budget) {
    Error lack;
    return cache_read_ref(cache, budget, MAIN) &&
           snapshot_inspect(cache, &(HubOptions){.budget = budget}, &lack) != SNAPSHOT_UNUSABLE;
}

bool hub_find_cached(const char *id, Budget *budget, Path *folder, Error *error) {
    if (places_is_id(id)) {
        Cache cache;
        if (!cache_locate(&cache, id, error)) {
            return false;
        }
        if (has_usable_snapshot(&cache, budget)) {
            return cache_snapshot_folder(&cache, folder, error);
        }
        if (places_find_plain_copy(&cache, id, folder)) {
            return true;
        }
    }
    return error_set(error, ERROR_NOT_FOUND, "'%.200s' is not a cached model", id);
}

bool hub_resolve(const char *name, const HubOptions *options, Path *folder, Error *error) {
    PathKind kind = path_kind(name);
    int cause = errno;
    if (kind == PATH_FOLDER) {
        bool is_bare = options->config_suffices && !places_has_weights(name);
        return path_format(folder, error, "%s%s", name, is_bare ? "/" CONFIG : "");
    }
    bool names_config = options->config_suffices && slice_ends_with(slice_of(name), ".json");
    if (names_config && kind == PATH_FILE) {
        return path_format(folder, error, "%s", name);
    }
    if (kind == PATH_FILE) {
        return error_set(error, ERROR_INVALID,
                         "%s is a file, but a model is a folder with config.json and safetensors%s",
                         name, slice_ends_with(slice_of(name), ".gguf") ? ", not GGUF" : "");
    }
    size_t id_length = strcspn(name, "@");
    const char *revision = name[id_length] ? name + id_length + 1 : MAIN;
    Path id;
    if (!path_format(&id, error, "%.*s", (int)id_length, name)) {
        return false;
    }
    if (!places_is_id(id.text) && kind == PATH_UNKNOWN && cause != ENAMETOOLONG) {
        errno = cause;
        return error_from_errno(error, "%.400s", name);
    }
    if (!places_is_id(id.text)) {
        return error_set(error, ERROR_NOT_FOUND,
                         "\"%.400s\" is not a %s here, nor a hub id of the form OWNER/NAME", name,
                         names_config ? "file" : "folder");
    }
    if (!is_revision(revision)) {
        return error_set(error, ERROR_INVALID, "%s: \"%s\" is not a branch, tag or commit", id.text,
                         revision);
    }
    Cache cache;
    if (!cache_locate(&cache, id.text, error)) {
        return false;
    }
    // A plain copy has no revision, so it stands in only where none is asked for.
    if (!name[id_length] && !options->update && places_find_plain_copy(&cache, id.text, folder)) {
        return hub_find_cached(id.text, options->budget, folder, error);
    }
    return provide(&cache, name, id.text, revision, options, error) &&
           cached_path(&cache, options, folder, error);
}
