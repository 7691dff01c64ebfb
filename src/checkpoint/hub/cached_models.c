// Lists the cache: every id that its folders' names suggest is tried with hub_find_cached.
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

#include "checkpoint/hub.h"
#include "checkpoint/hub/environment.h"
#include "checkpoint/hub/places.h"

#define PREFIX "models--"

typedef struct {
    char text[2 * (NAME_MAX + 1)];
} Id;

static void add_id(Buffer *ids, Slice owner, const char *name) {
    Id id = {0};
    snprintf(id.text, sizeof id.text, "%.*s%s%s", (int)owner.length, owner.bytes, *name ? "/" : "",
             name);
    buffer_append(ids, &id, sizeof id);
}

// A folder that cannot be read, or is none, has no entries.
static void for_each_entry(const char *parent, const char *name, Buffer *ids,
                           void (*visit)(const char *folder, const char *entry, Buffer *ids)) {
    Path folder;
    Error ignored;
    DIR *listing =
        path_format(&folder, &ignored, "%s/%s", parent, name) ? opendir(folder.text) : NULL;
    if (!listing) {
        return;
    }
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (entry->d_name[0] != '.') {
            visit(folder.text, entry->d_name, ids);
        }
    }
    closedir(listing);
}

static void add_owned(const char *owners_folder, const char *name, Buffer *ids) {
    add_id(ids, slice_of(strrchr(owners_folder, '/') + 1), name);
}

static void add_owner(const char *folder, const char *owner, Buffer *ids) {
    for_each_entry(folder, owner, ids, add_owned);
}

static void add_top_entry(const char *root, const char *entry, Buffer *ids) {
    if (slice_starts_with(slice_of(entry), PREFIX)) {
        const char *owner = entry + strlen(PREFIX);
        const char *dashes = strstr(owner, "--");
        add_id(ids, dashes ? (Slice){owner, (size_t)(dashes - owner)} : slice_of(owner),
               dashes ? dashes + 2 : "");
    } else if (strcmp(entry, "models") == 0) {
        for_each_entry(root, entry, ids, add_owner);
    } else {
        add_owner(root, entry, ids);
    }
}

static int compare_ids(const void *a, const void *b) {
    return strcmp(((const Id *)a)->text, ((const Id *)b)->text);
}

// Appends each Id once, in order.
static bool collect_ids(Buffer *found, Error *error) {
    Path root;
    if (!environment_cache_folder(&root, error)) {
        return false;
    }
    for_each_entry(root.text, ".", found, add_top_entry);
    if (!buffer_check(found, error)) {
        return false;
    }
    Id *ids = (Id *)found->bytes;
    size_t count = found->length / sizeof *ids;
    if (count > 0) {
        qsort(ids, count, sizeof *ids, compare_ids);
    }
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (places_is_id(ids[i].text) && (kept == 0 || compare_ids(&ids[kept - 1], &ids[i]) != 0)) {
            ids[kept++] = ids[i];
        }
    }
    buffer_truncate(found, kept * sizeof *ids);
    return true;
}

bool hub_list_cached(Budget *budget,
                     void (*visit)(void *context, const char *id, const char *folder),
                     void *context, Error *error) {
    Buffer found = {.budget = budget};
    bool ok = collect_ids(&found, error);
    for (size_t i = 0; ok && i < found.length / sizeof(Id); i++) {
        const char *id = ((const Id *)found.bytes)[i].text;
        Path folder;
        Error absence;
        if (hub_find_cached(id, budget, &folder, &absence)) {
            visit(context, id, folder.text);
        }
    }
    buffer_free(&found);
    return ok;
}

// False if the cache holds nothing under its id.
static bool measure(StoredModel *model) {
    Cache cache;
    Places places;
    Error ignored;
    if (!cache_locate(&cache, model->id, &ignored)) {
        return false;
    }
    places_find(&cache, model->id, &places);
    for (size_t i = 0; i < places.count; i++) {
        model->size += folder_size(places.folders[i].text);
    }
    return places.count > 0;
}

bool hub_list_stored(Budget *budget, void (*visit)(void *context, const StoredModel *model),
                     void *context, Error *error) {
    Buffer found = {.budget = budget};
    bool ok = collect_ids(&found, error);
    for (size_t i = 0; ok && i < found.length / sizeof(Id); i++) {
        StoredModel model = {.id = ((const Id *)found.bytes)[i].text};
        Path folder;
        Error absence;
        if (measure(&model)) {
            model.folder =
                hub_find_cached(model.id, budget, &folder, &absence) ? folder.text : NULL;
            visit(context, &model);
        }
    }
    buffer_free(&found);
    return ok;
}
