// The towers of a model: which of them it can use, their place in its plan, and their memory.
#pragma once

#include "models/plan.h"
#include "models/towers/tower.h"

typedef struct {
    Tower *tower;        // NULL if there is none that can be used.
    Error absence;       // Why not.
    bool is_faulty;      // The checkpoint claims one all the same.
    size_t most_tokens;  // Of an item, before the plan has its say.
    TowerSizes sizes;    // Under the present layout.
    atomic_size_t claim; // The RAM that it and one item have yet to get from the budget.
    size_t loan;         // The part of its RAM that the expert cache has until its first use.
    // These stand in for its memory, from model_reserve_tower until it is loaded.
    void *reserved;
    void *reserved_on_host;
} Sense;

typedef struct {
    Sense of[MEDIA_KIND_COUNT];
    ImageSettings image;
    AudioSettings audio;
    TowerLayout layout;
    Log log;
} Senses;

// For a declared model, and against its checkpoint if it has one. `folder` may be NULL. A tower
// that cannot be used is an error only if the options require it.
bool senses_detect(Model *model, const char *folder, const Json *config, Error *error);
// For a model with back ends, before they reserve their workspaces.
void senses_rehearse(Model *model, TowerLayout layout);
// After that: what a tower and one item charge to each budget.
PlannedTower senses_footprint(const Model *model, MediaKind kind);
// Also after that. Returns the RAM that the towers lend to the expert cache.
size_t senses_lend(Senses *senses);
// Once the plan is final: drops the towers that it left out, and announces the others.
void senses_settle(Model *model, const Log *log);
// After that, whenever a tower has taken or lost its memory.
void senses_note_claim(Model *model, MediaKind kind);
bool senses_need_checkpoint(const Senses *senses);
void senses_free(Senses *senses);
