#include "checkpoint/hub/snapshot.h"

#include "base/checked.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/hub/blob.h"

#define CONFIG "config.json"
#define TOKENIZER "tokenizer.json"
// Not among the optional files below: the Python tools never record its absence, so a copy that
// they cached would never count as whole.
#define TOOL_TEMPLATE "additional_chat_templates/tool_use.jinja"

static const char *const optional_files[] = {
    "tokenizer_config.json",   "chat_template.jinja",    "chat_template.json",
    "special_tokens_map.json", "generation_config.json",
};

// A model with towers has either or both.
static const char *const processor_files[] = {"processor_config.json", "preprocessor_config.json"};

typedef struct {
    Cache *cache;
    const char *id;
    const HubOptions *options;
    Http *http;
    Arena arena;
    Listing listing;
    bool has_towers;
} Fetch;

static bool describes_towers(const Json *config) {
    return json_is(json_get(config, "vision_config"), JSON_OBJECT) ||
           json_is(json_get(config, "audio_config"), JSON_OBJECT);
}

static bool lacks_processor(const Cache *cache, Budget *budget) {
    bool is_settled = true;
    for (size_t i = 0; i < COUNT_OF(processor_files); i++) {
        Path path;
        Error ignored;
        if (cache_snapshot_path(cache, processor_files[i], &path, &ignored) &&
            path_is_file(path.text)) {
            return false;
        }
        is_settled &= cache_is_settled(cache, budget, processor_files[i]);
    }
    return !is_settled;
}

SnapshotState snapshot_inspect(const Cache *cache, const HubOptions *options, Error *lack) {
    Budget *budget = options->budget;
    Path path;
    Checkpoint *checkpoint =
        cache_snapshot_folder(cache, &path, lack) ? checkpoint_open(budget, path.text, lack) : NULL;
    if (!checkpoint) {
        return SNAPSHOT_UNUSABLE;
    }
    bool has_towers = describes_towers(checkpoint_config(checkpoint));
    checkpoint_close(checkpoint);
    if (options->weights_suffice) {
        return SNAPSHOT_WHOLE;
    }
    if (!cache_snapshot_path(cache, TOKENIZER, &path, lack) || !path_is_file(path.text)) {
        error_format(lack, ERROR_NOT_FOUND, "it has no " TOKENIZER);
        return SNAPSHOT_UNUSABLE;
    }
    for (size_t i = 0; i < COUNT_OF(optional_files); i++) {
        if (!cache_is_settled(cache, budget, optional_files[i])) {
            error_format(lack, ERROR_NOT_FOUND, "it has no %s", optional_files[i]);
            return SNAPSHOT_USABLE;
        }
    }
    if (has_towers && lacks_processor(cache, budget)) {
        error_format(lack, ERROR_NOT_FOUND, "it has no %s", processor_files[0]);
        return SNAPSHOT_USABLE;
    }
    return SNAPSHOT_WHOLE;
}

static bool want(Fetch *fetch, const char *name) {
    RemoteFile *file = listing_find(&fetch->listing, name);
    if (file) {
        file->wanted = true;
    }
    return file != NULL;
}

static bool has_suffix(const Listing *listing, const char *suffix) {
    for (size_t i = 0; i < listing->count; i++) {
        if (slice_ends_with(slice_of(listing->files[i].name), suffix)) {
            return true;
        }
    }
    return false;
}

static bool is_numbered_shard(const RemoteFile *file) {
    Slice name = slice_of(file->name);
    return slice_starts_with(name, "model-") && slice_ends_with(name, ".safetensors") &&
           strstr(name.bytes, "-of-") && !strchr(name.bytes, '/');
}

static bool has_numbered_shards(const Listing *listing) {
    for (size_t i = 0; i < listing->count; i++) {
        if (is_numbered_shard(&listing->files[i])) {
            return true;
        }
    }
    return false;
}

// What the names alone can tell, before anything is written.
static bool check_format(const Listing *listing, bool needs_tokenizer, Error *error) {
    if (!listing_find(listing, CHECKPOINT_WEIGHTS) && !listing_find(listing, CHECKPOINT_INDEX) &&
        !has_numbered_shards(listing)) {
        bool is_gguf = has_suffix(listing, ".gguf");
        if (is_gguf || has_suffix(listing, ".bin") || has_suffix(listing, ".pth")) {
            return error_set(error, ERROR_UNSUPPORTED,
                             "the weights are %s, which Apus does not read: choose a safetensors "
                             "or MLX release of the model",
                             is_gguf ? "GGUF files" : "PyTorch pickles (.bin or .pth)");
        }
        return error_set(error, ERROR_UNSUPPORTED,
                         "the model has neither " CHECKPOINT_WEIGHTS " nor " CHECKPOINT_INDEX);
    }
    if (!listing_find(listing, CONFIG)) {
        return error_set(error, ERROR_UNSUPPORTED, "the model has no " CONFIG);
    }
    if (needs_tokenizer && !listing_find(listing, TOKENIZER)) {
        return error_set(error, ERROR_UNSUPPORTED,
                         "the model has no " TOKENIZER ", and Apus reads no other tokenizer file");
    }
    return true;
}

static bool count_missing_bytes(const Fetch *fetch, uint64_t *missing, Error *error) {
    *missing = 0;
    for (size_t i = 0; i < fetch->listing.count; i++) {
        const RemoteFile *file = &fetch->listing.files[i];
        if (file->wanted && !file->digest) {
            return error_set(error, ERROR_INVALID, "the hub gives no valid checksum for %s",
                             file->name);
        }
        *missing = size_add(*missing, file->wanted ? blob_missing_bytes(fetch->cache, file) : 0);
    }
    return true;
}

static bool check_disk(const Cache *cache, uint64_t missing, Error *error) {
    uint64_t free_bytes;
    if (!folder_free_space(cache->folder.text, &free_bytes, error)) {
        return false;
    }
    return missing <= free_bytes ||
           error_set(error, ERROR_IO,
                     "the download needs %s of disk space, and %s has %s free: make room, or set "
                     "HF_HOME to a folder on another disk",
                     progress_size_text(missing).text, cache->folder.text,
                     progress_size_text(free_bytes).text);
}

static bool fetch_file(Fetch *fetch, const RemoteFile *file, Progress *progress, Error *error) {
    const char *escaped = http_escape(&fetch->arena, file->name, true, error);
    const char *address = escaped ? arena_printf(&fetch->arena, error, "/%s/resolve/%s/%s",
                                                 fetch->id, fetch->cache->commit, escaped)
                                  : NULL;
    return (address && blob_fetch(fetch->cache, file, fetch->http, address, progress, error)) ||
           error_prefix(error, "%s", file->name);
}

// Brings the files that are marked as wanted, and clears the marks.
static bool fetch_wanted(Fetch *fetch, bool announce, Error *error) {
    const Log *log = &fetch->options->log;
    uint64_t missing;
    if (!count_missing_bytes(fetch, &missing, error) || !check_disk(fetch->cache, missing, error)) {
        return false;
    }
    if (announce && missing > 0) {
        log_printf(log, LOG_INFO, "downloading %s (%s) to %s", fetch->id,
                   progress_size_text(missing).text, fetch->cache->folder.text);
    }
    Progress progress = progress_start(log, missing);
    for (size_t i = 0; i < fetch->listing.count; i++) {
        RemoteFile *file = &fetch->listing.files[i];
        if (file->wanted && !fetch_file(fetch, file, &progress, error)) {
            return false;
        }
        file->wanted = false;
    }
    return true;
}

static const Json *fetch_json(Fetch *fetch, const char *name, Error *error) {
    Path path;
    want(fetch, name);
    return fetch_wanted(fetch, false, error) &&
                   cache_snapshot_path(fetch->cache, name, &path, error)
               ? json_read_file(&fetch->arena, path.text, error)
               : NULL;
}

static bool check_config(Fetch *fetch, Error *error) {
    const HubOptions *options = fetch->options;
    const Json *config = fetch_json(fetch, CONFIG, error);
    fetch->has_towers = describes_towers(config);
    return config && (!options->check_config ||
                      options->check_config(options->context, config, options->budget, error));
}

// Sets `*is_stale` for an index that names none of the shards beside it.
static bool want_indexed_shards(Fetch *fetch, bool *is_stale, Error *error) {
    const Json *index = fetch_json(fetch, CHECKPOINT_INDEX, error);
    const Json *map = json_get(index, "weight_map");
    if (!index) {
        return false;
    }
    if (!json_is(map, JSON_OBJECT) || map->count == 0) {
        return error_set(error, ERROR_INVALID, CHECKPOINT_INDEX ": weight_map lists no tensors");
    }
    const char *absent = NULL;
    *is_stale = has_numbered_shards(&fetch->listing);
    for (size_t i = 0; i < map->count; i++) {
        const JsonMember *entry = &map->members[i];
        if (entry->value.type != JSON_STRING || !path_is_contained(entry->value.text)) {
            return error_set(error, ERROR_INVALID,
                             CHECKPOINT_INDEX " places %.*s in no file inside the model's folder",
                             SLICE_ARGS(entry->key));
        }
        if (want(fetch, entry->value.text.bytes)) {
            *is_stale = false;
        } else {
            absent = entry->value.text.bytes;
        }
    }
    return !absent || *is_stale ||
           error_set(error, ERROR_INVALID, CHECKPOINT_INDEX " names %s, which the model lacks",
                     absent);
}

// The same choice that checkpoint_open makes.
static bool want_weights(Fetch *fetch, Error *error) {
    if (want(fetch, CHECKPOINT_WEIGHTS)) {
        return true;
    }
    bool by_number = true;
    if (listing_find(&fetch->listing, CHECKPOINT_INDEX) &&
        !want_indexed_shards(fetch, &by_number, error)) {
        return false;
    }
    for (size_t i = 0; by_number && i < fetch->listing.count; i++) {
        fetch->listing.files[i].wanted = is_numbered_shard(&fetch->listing.files[i]);
    }
    return true;
}

static bool want_if_listed(Fetch *fetch, const char *const *names, size_t count, Error *error) {
    for (size_t i = 0; i < count; i++) {
        if (!want(fetch, names[i]) && !cache_mark_absent(fetch->cache, names[i], error)) {
            return false;
        }
    }
    return true;
}

static bool want_text_files(Fetch *fetch, Error *error) {
    want(fetch, TOKENIZER);
    want(fetch, TOOL_TEMPLATE);
    return want_if_listed(fetch, optional_files, COUNT_OF(optional_files), error) &&
           (!fetch->has_towers ||
            want_if_listed(fetch, processor_files, COUNT_OF(processor_files), error));
}

bool snapshot_fetch(Cache *cache, const char *id, const char *revision, const HubOptions *options,
                    bool patient, Error *error) {
    Fetch fetch = {
        .cache = cache,
        .id = id,
        .options = options,
        .http = http_open(options->budget, &options->log, patient, error),
        .arena = {.budget = options->budget},
    };
    bool has_commit = cache->commit[0] != '\0';
    bool ok = fetch.http &&
              (has_commit ||
               listing_find_commit(fetch.http, &fetch.arena, id, revision, cache->commit, error)) &&
              listing_fetch(fetch.http, &fetch.arena, id, cache->commit, &fetch.listing, error) &&
              check_format(&fetch.listing, !options->weights_suffice, error) &&
              cache_create(cache, error) && check_config(&fetch, error);
    if (ok && !options->config_suffices) {
        ok = want_weights(&fetch, error) &&
             (options->weights_suffice || want_text_files(&fetch, error)) &&
             fetch_wanted(&fetch, true, error) &&
             (has_commit || cache_write_ref(cache, revision, error));
    }
    http_close(fetch.http);
    arena_free(&fetch.arena);
    return ok;
}
