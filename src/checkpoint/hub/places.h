// The folders in which the cache may hold a model: huggingface_hub's, and those of plain copies.
#pragma once

#include "checkpoint/hub/cache.h"

#define PLACES_MOST 3

typedef struct {
    Path folders[PLACES_MOST]; // Those that exist.
    size_t count;
} Places;

// Only such an id may be passed to the others.
bool places_is_id(const char *id);
bool places_has_weights(const char *folder);
void places_find(const Cache *cache, const char *id, Places *places);
// Swift's hub client, and people who copy a model by hand, put its files straight into a folder.
bool places_find_plain_copy(const Cache *cache, const char *id, Path *folder);
