#include "checkpoint/checkpoint.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/file.h"
#include "base/json_writer.h"
#include "checkpoint/safetensors.h"

#define FIRST_SHARD_PREFIX "model-00001-of-"

struct Checkpoint {
    Arena arena;
    const char *folder;
    const Json *config;
    Buffer files;   // Of SafetensorsFile.
    Buffer tensors; // Of Tensor.
};

// What the names in a folder say about its weights.
typedef struct {
    size_t shard_count; // The N of model-00001-of-N.safetensors, or 0.
    bool has_gguf;
    bool has_pickle;
} Survey;

static const SafetensorsFile *open_files(const Checkpoint *checkpoint, size_t *count) {
    *count = checkpoint->files.length / sizeof(SafetensorsFile);
    return (const SafetensorsFile *)checkpoint->files.bytes;
}

static bool add_file(Checkpoint *checkpoint, const char *path, Error *error) {
    size_t count;
    const SafetensorsFile *files = open_files(checkpoint, &count);
    for (size_t i = 0; i < count; i++) {
        if (strcmp(files[i].path, path) == 0) {
            return true;
        }
    }
    SafetensorsFile file;
    if (!safetensors_open(&checkpoint->arena, path, &file, &checkpoint->tensors, error)) {
        return false;
    }
    buffer_append(&checkpoint->files, &file, sizeof file);
    if (!buffer_check(&checkpoint->files, error)) {
        close(file.descriptor);
        return false;
    }
    return true;
}

static int compare_names(const void *left, const void *right) {
    return strcmp(((const Tensor *)left)->name, ((const Tensor *)right)->name);
}

static bool sort_tensors(Checkpoint *checkpoint, Error *error) {
    Tensor *tensors = (Tensor *)checkpoint->tensors.bytes;
    size_t count = checkpoint->tensors.length / sizeof *tensors;
    if (count > 0) {
        qsort(tensors, count, sizeof *tensors, compare_names);
    }
    for (size_t i = 1; i < count; i++) {
        if (compare_names(&tensors[i - 1], &tensors[i]) == 0) {
            return error_set(error, ERROR_INVALID, "%s is in both %s and %s", tensors[i].name,
                             tensors[i - 1].path, tensors[i].path);
        }
    }
    return true;
}

static bool shard_path(const Checkpoint *checkpoint, const JsonMember *entry, Path *path,
                       Error *error) {
    if (entry->value.type != JSON_STRING || !path_is_contained(entry->value.text)) {
        return error_set(error, ERROR_INVALID,
                         "%s/" CHECKPOINT_INDEX ": %.*s is not given a file inside the folder",
                         checkpoint->folder, SLICE_ARGS(entry->key));
    }
    return path_format(path, error, "%s/%s", checkpoint->folder, entry->value.text.bytes);
}

static bool open_indexed_shards(Checkpoint *checkpoint, const Json *map, Error *error) {
    Path path;
    for (size_t i = 0; i < map->count; i++) {
        if (!shard_path(checkpoint, &map->members[i], &path, error) ||
            !add_file(checkpoint, path.text, error)) {
            return false;
        }
    }
    if (!sort_tensors(checkpoint, error)) {
        return false;
    }
    for (size_t i = 0; i < map->count; i++) {
        const JsonMember *entry = &map->members[i];
        const Tensor *tensor = checkpoint_find(checkpoint, entry->key.bytes);
        if (!shard_path(checkpoint, entry, &path, error)) {
            return false;
        }
        if (!tensor || strcmp(tensor->path, path.text) != 0) {
            return error_set(error, ERROR_INVALID,
                             "%s lacks %.*s, which " CHECKPOINT_INDEX " places there", path.text,
                             SLICE_ARGS(entry->key));
        }
    }
    return true;
}

static bool open_numbered_shards(Checkpoint *checkpoint, size_t count, Error *error) {
    for (size_t number = 1; number <= count; number++) {
        Path path;
        if (!path_format(&path, error, "%s/" CHECKPOINT_SHARD_FORMAT, checkpoint->folder, number,
                         count) ||
            !add_file(checkpoint, path.text, error)) {
            return false;
        }
    }
    return sort_tensors(checkpoint, error);
}

// Some converters copy the source's index beside shards that they have cut anew. MLX never reads
// the index, so such checkpoints are published. One is known by naming no file that exists.
static bool index_is_stale(const Checkpoint *checkpoint, const Json *map) {
    for (size_t i = 0; i < map->count; i++) {
        Path path;
        Error ignored;
        if (!shard_path(checkpoint, &map->members[i], &path, &ignored) ||
            path_may_be_file(path.text)) {
            return false;
        }
    }
    return true;
}

static bool open_index(Checkpoint *checkpoint, const char *path, Survey survey, Error *error) {
    Arena scratch = {.budget = checkpoint->arena.budget};
    const Json *index = json_read_file(&scratch, path, error);
    const Json *map = json_get(index, "weight_map");
    bool ok;
    if (!index) {
        ok = false;
    } else if (!json_is(map, JSON_OBJECT) || map->count == 0) {
        ok = error_set(error, ERROR_INVALID, "%s: weight_map lists no tensors", path);
    } else if (survey.shard_count > 0 && index_is_stale(checkpoint, map)) {
        ok = open_numbered_shards(checkpoint, survey.shard_count, error);
    } else {
        ok = open_indexed_shards(checkpoint, map, error);
    }
    arena_free(&scratch);
    return ok;
}

static bool survey_folder(const char *folder, Survey *survey, Error *error) {
    DIR *listing = opendir(folder);
    if (!listing) {
        return error_from_errno(error, "cannot open the folder %s", folder);
    }
    *survey = (Survey){0};
    for (const struct dirent *entry; errno = 0, entry = readdir(listing);) {
        Slice name = slice_of(entry->d_name);
        if (slice_starts_with(name, FIRST_SHARD_PREFIX) && slice_ends_with(name, ".safetensors")) {
            size_t count = strtoul(name.bytes + strlen(FIRST_SHARD_PREFIX), NULL, 10);
            survey->shard_count = size_max(survey->shard_count, count);
        }
        survey->has_gguf |= slice_ends_with(name, ".gguf");
        survey->has_pickle |= slice_ends_with(name, ".bin") || slice_ends_with(name, ".pth");
    }
    bool ok = errno == 0 || error_from_errno(error, "cannot list the folder %s", folder);
    closedir(listing);
    return ok;
}

static bool refuse_folder(const char *folder, Survey survey, Error *error) {
    if (survey.has_gguf || survey.has_pickle) {
        return error_set(error, ERROR_UNSUPPORTED,
                         "%s has its weights as %s, and Apus reads safetensors: use the model's "
                         "Hugging Face or MLX release",
                         folder, survey.has_gguf ? "GGUF" : "a PyTorch pickle (.bin or .pth)");
    }
    return error_set(error, ERROR_NOT_FOUND,
                     "%s has no weights: neither " CHECKPOINT_WEIGHTS " nor " CHECKPOINT_INDEX,
                     folder);
}

// A single file wins over an index, as it does in transformers.
static bool open_weights(Checkpoint *checkpoint, Error *error) {
    const char *folder = checkpoint->folder;
    Survey survey;
    Path single;
    Path index;
    if (!survey_folder(folder, &survey, error) ||
        !path_format(&single, error, "%s/" CHECKPOINT_WEIGHTS, folder) ||
        !path_format(&index, error, "%s/" CHECKPOINT_INDEX, folder)) {
        return false;
    }
    if (path_may_be_file(single.text)) {
        return add_file(checkpoint, single.text, error) && sort_tensors(checkpoint, error);
    }
    if (path_may_be_file(index.text)) {
        return open_index(checkpoint, index.text, survey, error);
    }
    if (survey.shard_count > 0) {
        return open_numbered_shards(checkpoint, survey.shard_count, error);
    }
    return refuse_folder(folder, survey, error);
}

static bool read_config(Checkpoint *checkpoint, Error *error) {
    Path path;
    if (!path_format(&path, error, "%s/config.json", checkpoint->folder)) {
        return false;
    }
    checkpoint->config = json_read_file(&checkpoint->arena, path.text, error);
    if (checkpoint->config && checkpoint->config->type != JSON_OBJECT) {
        return error_set(error, ERROR_INVALID, "%s holds %s, not an object", path.text,
                         json_describe(checkpoint->config));
    }
    return checkpoint->config != NULL;
}

static Checkpoint *create(Budget *budget, Error *error) {
    Checkpoint *checkpoint = budget_alloc(budget, sizeof *checkpoint, error);
    if (checkpoint) {
        checkpoint->arena.budget = budget;
        checkpoint->files.budget = budget;
        checkpoint->tensors.budget = budget;
    }
    return checkpoint;
}

Checkpoint *checkpoint_open(Budget *budget, const char *folder, Error *error) {
    Checkpoint *checkpoint = create(budget, error);
    if (!checkpoint) {
        return NULL;
    }
    checkpoint->folder = arena_copy(&checkpoint->arena, folder, strlen(folder), error);
    // Weights come first: a folder of GGUF files has no config, but that is not its problem.
    if (!checkpoint->folder || !open_weights(checkpoint, error) ||
        !read_config(checkpoint, error)) {
        checkpoint_close(checkpoint);
        return NULL;
    }
    return checkpoint;
}

Checkpoint *checkpoint_open_file(Budget *budget, const char *path, Error *error) {
    Checkpoint *checkpoint = create(budget, error);
    if (checkpoint && !(add_file(checkpoint, path, error) && sort_tensors(checkpoint, error))) {
        checkpoint_close(checkpoint);
        return NULL;
    }
    return checkpoint;
}

void checkpoint_close(Checkpoint *checkpoint) {
    if (!checkpoint) {
        return;
    }
    size_t count;
    const SafetensorsFile *files = open_files(checkpoint, &count);
    for (size_t i = 0; i < count; i++) {
        close(files[i].descriptor);
    }
    buffer_free(&checkpoint->files);
    buffer_free(&checkpoint->tensors);
    arena_free(&checkpoint->arena);
    budget_free(checkpoint);
}

const char *checkpoint_folder(const Checkpoint *checkpoint) {
    return checkpoint->folder;
}

const Json *checkpoint_config(const Checkpoint *checkpoint) {
    return checkpoint->config;
}

const Json *checkpoint_metadata(const Checkpoint *checkpoint) {
    size_t count;
    return open_files(checkpoint, &count)[0].metadata;
}

bool checkpoint_digest(const Checkpoint *checkpoint, Digest *digest, Error *error) {
    Buffer config = {.budget = checkpoint->arena.budget};
    json_write_tree(&(JsonWriter){.out = &config}, NULL, checkpoint->config);
    *digest = digest_extend((Digest){0}, config.bytes, config.length);
    bool ok = buffer_check(&config, error);
    buffer_free(&config);
    size_t count;
    const SafetensorsFile *files = open_files(checkpoint, &count);
    for (size_t i = 0; ok && i < count; i++) {
        struct stat status;
        if (fstat(files[i].descriptor, &status) != 0) {
            return error_from_errno(error, "%s", files[i].path);
        }
        // No program can set the time of change back.
        int64_t facts[] = {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                           status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
        *digest = digest_extend(*digest, facts, sizeof facts);
    }
    return ok;
}

const Tensor *checkpoint_tensors(const Checkpoint *checkpoint, size_t *count) {
    *count = checkpoint->tensors.length / sizeof(Tensor);
    return (const Tensor *)checkpoint->tensors.bytes;
}

const Tensor *checkpoint_find(const Checkpoint *checkpoint, const char *name) {
    size_t count;
    const Tensor *tensors = checkpoint_tensors(checkpoint, &count);
    Tensor key = {.name = name};
    return count > 0 ? bsearch(&key, tensors, count, sizeof key, compare_names) : NULL;
}
