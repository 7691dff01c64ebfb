// From an image or a clip to the embeddings of a span. A tower is loaded when it is first used.
#pragma once

#include "models/model.h"
#include "models/towers/tower.h"

size_t model_embeddings_size(const Model *model, const MediaItem *item);

// Takes the memory that loading the tower will need, unless that has been done, and reads nothing.
// It comes before the first encoding, and tells a scheduler when to make room (ERROR_MEMORY).
bool model_reserve_tower(Model *model, MediaKind kind, Error *error);

// What the towers may yet take of the model's own budget, with one item each. Safe from any thread.
size_t model_host_tower_claim(const Model *model);

// As tower_start and tower_advance. A failure leaves the model as it was, but for ERROR_DEVICE.
bool model_start_encoding(Model *model, const MediaItem *item, float *embeddings, TowerWork *work,
                          Error *error);
bool model_advance_encoding(Model *model, TowerWork *work, Error *error);

// Gives the towers' memory back. It comes before the back ends go.
void model_unload_towers(Model *model);
