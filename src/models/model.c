// Loads a model: declares it, matches its tensors, has the plan chosen, and only then reads.
#include "base/checked.h"
#include "models/expected_formats.h"
#include "models/placement.h"
#include "models/tied_head.h"
#include "models/weights.h"
#include "models/work.h"

#define MAX_PREFILL_SIZE 65536

static bool check_options(const ModelOptions *options, Error *error) {
    if (options->kv_bits != 0 && options->kv_bits != 16 && options->kv_bits != 32) {
        return error_set(error, ERROR_INVALID, "KV bits must be 16 or 32, not %zu",
                         options->kv_bits);
    }
    if (options->prefill_size > MAX_PREFILL_SIZE || options->context > NETWORK_MAX_CONTEXT) {
        return error_set(error, ERROR_INVALID,
                         "the prefill size may be at most %d, and the context %zu",
                         MAX_PREFILL_SIZE, NETWORK_MAX_CONTEXT);
    }
    return true;
}

static Model *create(Budget *budget, const ModelOptions *options, Error *error) {
    Model *model =
        check_options(options, error) ? budget_alloc(budget, sizeof *model, error) : NULL;
    if (model) {
        *model = (Model){.budget = budget, .arena = {.budget = budget}, .options = *options};
    }
    return model;
}

static bool declare(Model *model, const Json *config, Error *error) {
    Network *network = &model->network;
    if (!network_declare(network, &model->arena, config, error)) {
        return false;
    }
    const ModelOptions *options = &model->options;
    for (StateKind kind = 0; kind < STATE_KINDS; kind++) {
        network->states[kind].kv.scalar = options->kv_bits == 32 ? SCALAR_F32 : SCALAR_F16;
    }
    size_t rows = network->bank_count > 0 ? MODEL_STREAMED_PREFILL_SIZE : MODEL_PREFILL_SIZE;
    model->info = (ModelInfo){.family = network->family,
                              .vocabulary = network->vocabulary,
                              .max_rows = options->prefill_size ? options->prefill_size : rows};
    model->info.rewinds =
        network->states[STATE_WINDOW].layers + network->states[STATE_RECURRENT].layers == 0;
    return true;
}

static bool bind_checkpoint(Model *model, const char *folder, Error *error) {
    model->checkpoint = checkpoint_open(model->budget, folder, error);
    if (!model->checkpoint || !declare(model, checkpoint_config(model->checkpoint), error)) {
        return false;
    }
    model->bindings = bind_weights(&model->network, model->checkpoint, error);
    if (!model->bindings ||
        !tied_head_check(&model->network, model->bindings, model->checkpoint, error)) {
        return false;
    }
    model->banks = bind_expert_banks(&model->network, model->bindings, error);
    return model->banks != NULL;
}

Model *model_prepare(Budget *budget, const char *folder, const ModelOptions *options,
                     Error *error) {
    Model *model = create(budget, options, error);
    if (model && !bind_checkpoint(model, folder, error)) {
        model_free(model);
        return NULL;
    }
    return model;
}

Model *model_sketch(Budget *budget, const Json *config, size_t bits, const ModelOptions *options,
                    Error *error) {
    Model *model = create(budget, options, error);
    if (model && declare(model, config, error)) {
        model->banks = bind_expert_banks(&model->network, NULL, error);
    }
    if (!model || !model->banks) {
        model_free(model);
        return NULL;
    }
    expect_formats(&model->network, config, bits);
    return model;
}

static bool choose_fitting_plan(Model *model, Plan *plan, Error *error) {
    if (!plan_choose(model, plan, error)) {
        return false;
    }
    if (!plan->fits) {
        *error = plan->refusal;
    }
    return plan->fits;
}

bool model_check_fit(const Json *config, const ModelOptions *options, size_t limit, size_t taken,
                     Error *error) {
    Budget budget;
    budget_init(&budget, limit);
    Model *model = budget_charge(&budget, taken, error)
                       ? model_sketch(&budget, config, 0, options, error)
                       : NULL;
    Plan plan;
    bool ok = model && choose_fitting_plan(model, &plan, error);
    model_free(model);
    return ok;
}

static bool allocate(Model *model, const Plan *plan, Error *error) {
    if (!placement_take(model, model->budget, plan->layout, error)) {
        return false;
    }
    model->weights = model->backend->alloc(model->backend, plan->resident_weights, error);
    return model->weights &&
           (!model->experts ||
            expert_store_reserve_cache(model->experts, plan->expert_cache, error) > 0);
}

bool model_finish(Model *model, const Log *log, Error *error) {
    Plan plan;
    if (!choose_fitting_plan(model, &plan, error) || !allocate(model, &plan, error)) {
        return false;
    }
    model->plan = plan;
    plan_warn(model, &plan, log);
    plan_log(model, &plan, log);
    if (!weights_read(&model->network, model->bindings, model->backend, model->weights,
                      !model->experts, log, error)) {
        return false;
    }
    if (model->experts) {
        return expert_store_open(model->experts, log, error);
    }
    checkpoint_close(model->checkpoint);
    model->checkpoint = NULL;
    model->bindings = NULL;
    model->banks = NULL;
    return true;
}

Model *model_load(Budget *budget, const char *folder, const ModelOptions *options, const Log *log,
                  Error *error) {
    Model *model = model_prepare(budget, folder, options, error);
    if (model && !model_finish(model, log, error)) {
        model_free(model);
        return NULL;
    }
    return model;
}

void model_free(Model *model) {
    if (!model) {
        return;
    }
    if (model->backend) {
        model->backend->release(model->backend, model->weights);
    }
    placement_release(model);
    checkpoint_close(model->checkpoint);
    arena_free(&model->arena);
    budget_free(model);
}

const ModelInfo *model_info(const Model *model) {
    return &model->info;
}

const Plan *model_plan(const Model *model) {
    return &model->plan;
}

bool model_expert_stats(const Model *model, ExpertStats *stats) {
    *stats = model->experts ? expert_store_stats(model->experts) : (ExpertStats){0};
    return model->experts != NULL;
}
