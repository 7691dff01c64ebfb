// One model of the pool, and the memory that it is given.
#pragma once

#include "base/file.h"
#include "server/model_pool.h"

// A record lasts as long as the pool, loaded or not.
struct ServedModel {
    ServedModel *next;    // Used less recently.
    Assistant *assistant; // NULL unless it is loaded.
    ModelState state;     // Of the latest load.
    Layout layout;        // The same.
    bool was_loaded;
    Path folder;
    size_t need;  // The share that gives it the plan which it would have alone. 0 until known.
    Budget share; // Its limit is 0 while the model is not loaded, or has the process's budget.
    size_t users;
    double idle_since;
    char name[];
};

ServedModel *served_model_create(Budget *budget, const char *name, const char *folder,
                                 Error *error);
// Makes it the loaded model of this record.
void served_model_adopt(ServedModel *model, Assistant *assistant);

// These two are slow, so they run outside the pool's lock, on a copy of the record's folder.
// `room` is what all models together may use, and the need is no more than that.
bool served_model_find_need(const Path *folder, AssistantOptions options, size_t room, size_t *need,
                            Error *error);
Assistant *served_model_open(const Path *folder, AssistantOptions options, Budget *budget,
                             Error *error);

// The options that would give a model the same layout again.
AssistantOptions served_model_repeat(const ServedModel *model, AssistantOptions options);
// What to give it of `unclaimed` bytes, which hold its need.
size_t served_model_choose_share(const ServedModel *model, size_t unclaimed);
bool served_model_holds_gpu(const ServedModel *model);

// For a loaded model. The first adds only what keeps counting after it is unloaded.
void served_model_add_totals(const ServedModel *model, PoolStatus *status);
void served_model_add_present(const ServedModel *model, PoolStatus *status);
