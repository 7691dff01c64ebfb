#include "server/served_model.h"

#include <stdio.h>

#include "base/checked.h"
#include "base/system.h"

// A plan from the config alone is a little off, and the planner lengthens a context only where it
// has memory to spare. So a need is the peak and about a quarter more.
#define LEAST_MARGIN (8 * MIB)
#define LARGEST_MARGIN GIB

ServedModel *served_model_create(Budget *budget, const char *name, const char *folder,
                                 Error *error) {
    size_t name_size = strlen(name) + 1;
    ServedModel *model = budget_alloc(budget, sizeof *model + name_size, error);
    if (model) {
        memcpy(model->name, name, name_size);
        snprintf(model->folder.text, sizeof model->folder.text, "%s", folder);
        budget_init(&model->share, 0);
    }
    return model;
}

void served_model_adopt(ServedModel *model, Assistant *assistant) {
    model->assistant = assistant;
    model->was_loaded = true;
    model->layout = assistant_plan(assistant)->layout;
    model->idle_since = system_seconds();
    model->state = (ModelState){.name = model->name,
                                .is_loaded = true,
                                .context = assistant_model_info(assistant)->context,
                                .plan = *assistant_plan(assistant),
                                .sees = assistant_model_info(assistant)->image != NULL,
                                .hears = assistant_model_info(assistant)->audio != NULL,
                                .partition = partition_of(assistant)};
}

static AssistantOptions options_for(const Path *folder, AssistantOptions options) {
    options.name = folder->text;
    options.update = false;
    options.limits_process = false;
    return options;
}

bool served_model_find_need(const Path *folder, AssistantOptions options, size_t room, size_t *need,
                            Error *error) {
    options = options_for(folder, options);
    options.memory_limit = room;
    Plan plan;
    if (!assistant_sketch_plan(&options, &plan, error)) {
        return false;
    }
    if (!plan.fits) {
        *error = plan.refusal;
        return false;
    }
    size_t margin = size_min(LEAST_MARGIN + plan.peak / 4, LARGEST_MARGIN);
    // The next load would unload a model on the GPU anyway.
    *need = plan.layout.split.gpu_layers > 0 ? room : size_min(room, plan.peak + margin);
    return true;
}

Assistant *served_model_open(const Path *folder, AssistantOptions options, Budget *budget,
                             Error *error) {
    options = options_for(folder, options);
    options.budget = budget;
    return assistant_open(&options, error);
}

AssistantOptions served_model_repeat(const ServedModel *model, AssistantOptions options) {
    options.model.context = model->layout.context;
    options.model.prefill_size = model->layout.prefill_size;
    const size_t *item_tokens = model->layout.towers.tokens;
    options.model.image_tokens = item_tokens[MEDIA_IMAGE];
    for (MediaKind kind = 0; kind < MEDIA_KIND_COUNT; kind++) {
        if (item_tokens[kind] > 0) {
            options.model.towers[kind] = TOWER_REQUIRED;
        }
    }
    Split split = model->layout.split;
    if (split.gpu_layers > 0) {
        options.model.gpu_layers = split.gpu_layers;
        options.model.has_gpu_spill = true;
        options.model.gpu_spill = split.host_banks + split.host_mlps;
    }
    return options;
}

// What lies above the need serves further requests and the prompt cache. Most is kept for the next
// models.
size_t served_model_choose_share(const ServedModel *model, size_t unclaimed) {
    return model->need + size_min(model->need, (unclaimed - model->need) / 4);
}

bool served_model_holds_gpu(const ServedModel *model) {
    return model->state.partition.gpu_layers > 0;
}

void served_model_add_totals(const ServedModel *model, PoolStatus *status) {
    Engine *engine = assistant_engine(model->assistant);
    EngineStats stats = engine_stats(engine);
    status->engine.jobs_begun += stats.jobs_begun;
    status->engine.prompt_tokens += stats.prompt_tokens;
    status->engine.cached_tokens += stats.cached_tokens;
    status->engine.evictions += stats.evictions;
    status->engine.pauses += stats.pauses;
    status->engine.draft_rounds += stats.draft_rounds;
    status->engine.draft_tokens += stats.draft_tokens;
    status->engine.draft_tokens_accepted += stats.draft_tokens_accepted;
    status->engine.encodes += stats.encodes;

    ExpertStats experts;
    assistant_expert_stats(model->assistant, &experts);
    status->experts.hits += experts.hits;
    status->experts.misses += experts.misses;
    status->experts.bytes_read += experts.bytes_read;
    status->experts.miss_nanoseconds += experts.miss_nanoseconds;

    Error failure;
    if (!engine_check(engine, &failure)) {
        status->failure = failure;
    }
}

void served_model_add_present(const ServedModel *model, PoolStatus *status) {
    EngineStats stats = engine_stats(assistant_engine(model->assistant));
    status->engine.queued += stats.queued;
    status->engine.active += stats.active;
    status->engine.paused += stats.paused;
    status->engine.cache_bytes += stats.cache_bytes;
    status->engine.disk_bytes += stats.disk_bytes;
    status->gpu_memory += assistant_gpu_memory(model->assistant);
    status->loaded++;
}
