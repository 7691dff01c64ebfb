// Finds a model's folder: a local one, one in the Hugging Face cache, or a new download.
#pragma once

#include "base/file.h"
#include "base/json.h"
#include "base/log.h"

typedef struct {
    Budget *budget;
    Log log;
    bool update; // Ask the hub for a newer revision even if one is cached.
    // Sees config.json before any weights are fetched, and refuses what cannot run. May be NULL.
    bool (*check_config)(const void *context, const Json *config, Budget *budget, Error *error);
    const void *context;
    // Fetch nothing but config.json, and accept the name of such a file. Where there are no weights
    // to open, the path that is given back is the config's and not a folder.
    bool config_suffices;
    bool weights_suffice; // It is a drafting head, which needs no tokenizer or template.
} HubOptions;

// `name` is a folder, or a hub id with an optional "@revision".
bool hub_resolve(const char *name, const HubOptions *options, Path *folder, Error *error);

// These never use the network, and take no name for a path.
// ERROR_NOT_FOUND unless `id`, which has no revision, is cached well enough to run.
bool hub_find_cached(const char *id, Budget *budget, Path *folder, Error *error);
// Calls `visit` for each model that hub_find_cached finds, in the order of their ids.
bool hub_list_cached(Budget *budget,
                     void (*visit)(void *context, const char *id, const char *folder),
                     void *context, Error *error);

// What the cache holds under one id. The texts live during a visit.
typedef struct {
    const char *id;
    const char *folder; // As from hub_find_cached. NULL if the model cannot run as it is.
    uint64_t size;      // Of every revision, and of unfinished downloads.
} StoredModel;

// Like hub_list_cached, but with sizes, and with the models that cannot run.
bool hub_list_stored(Budget *budget, void (*visit)(void *context, const StoredModel *model),
                     void *context, Error *error);
// Deletes all that the cache holds under `id`, unless a download of it is under way.
bool hub_remove(const char *id, uint64_t *freed, Error *error);
