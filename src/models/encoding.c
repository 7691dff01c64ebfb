#include "models/encoding.h"

#include "base/checked.h"
#include "models/loaded.h"

size_t model_embeddings_size(const Model *model, const MediaItem *item) {
    return item->token_count * model->network.embedding->columns * sizeof(float);
}

static Backend *backend_of_towers(const Model *model) {
    return model->sides[model->senses.layout.side].backend;
}

size_t model_host_tower_claim(const Model *model) {
    size_t claim = 0;
    for (MediaKind kind = 0; kind < MEDIA_KIND_COUNT; kind++) {
        claim += atomic_load(&model->senses.of[kind].claim);
    }
    return claim;
}

static void end_reservation(const Model *model, Sense *sense) {
    if (sense->reserved) {
        backend_of_towers(model)->release(backend_of_towers(model), sense->reserved);
    }
    budget_free(sense->reserved_on_host);
    sense->reserved = NULL;
    sense->reserved_on_host = NULL;
}

static void recall_loan(Model *model, Sense *sense) {
    if (sense->loan == 0) {
        return;
    }
    sense->loan = 0;
    size_t size = model->plan.expert_cache;
    for (MediaKind kind = 0; kind < MEDIA_KIND_COUNT; kind++) {
        size += model->senses.of[kind].loan;
    }
    expert_store_shrink_cache(model->experts, size);
}

bool model_reserve_tower(Model *model, MediaKind kind, Error *error) {
    Sense *sense = &model->senses.of[kind];
    if (sense->reserved || tower_is_loaded(sense->tower)) {
        return true;
    }
    recall_loan(model, sense);
    Backend *backend = backend_of_towers(model);
    TowerSizes sizes = sense->sizes;
    sense->reserved_on_host = budget_alloc(model->budget, sizes.host + sizes.staging, error);
    if (sense->reserved_on_host) {
        sense->reserved = backend->alloc(backend, size_add(sizes.weights, sizes.buffers), error);
    }
    if (!sense->reserved) {
        end_reservation(model, sense);
    }
    senses_note_claim(model, kind);
    return sense->reserved != NULL;
}

bool model_start_encoding(Model *model, const MediaItem *item, float *embeddings, TowerWork *work,
                          Error *error) {
    Sense *sense = &model->senses.of[item->kind];
    end_reservation(model, sense);
    if (!tower_load(sense->tower, &model->senses.log, error)) {
        senses_note_claim(model, item->kind);
        return error_prefix(error, "cannot load the %s tower", tower_kind_name(item->kind));
    }
    return tower_start(sense->tower, item, embeddings, work, error);
}

bool model_advance_encoding(Model *model, TowerWork *work, Error *error) {
    return tower_advance(model->senses.of[work->item->kind].tower, work, error);
}

void model_unload_towers(Model *model) {
    for (MediaKind kind = 0; kind < MEDIA_KIND_COUNT; kind++) {
        Sense *sense = &model->senses.of[kind];
        end_reservation(model, sense);
        if (sense->tower) {
            tower_unload(sense->tower);
        }
    }
}
