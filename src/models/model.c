// Loads a model: declares it, matches its tensors, has the plan chosen, and only then reads.
#include "backend/cpu/cpu.h"
#include "base/checked.h"
#include "models/coded_context.h"
#include "models/encoding.h"
#include "models/expected_formats.h"
#include "models/placement.h"
#include "models/tied_head.h"
#include "models/weights.h"
#include "models/work.h"

#define MAX_PREFILL_SIZE 65536

static bool check_options(const ModelOptions *options, Error *error) {
    size_t bits = options->kv_bits ? options->kv_bits : 16;
    if (bits != 4 && bits != 8 && bits != 16 && bits != 32) {
        return error_set(error, ERROR_INVALID, "KV bits must be 4, 8, 16 or 32, not %zu", bits);
    }
    if (options->turbo_kv && bits != 16) {
        return error_set(error, ERROR_INVALID,
                         "--turbo-kv and --kv-bits %zu are two KV formats; choose one", bits);
    }
    if (options->prefill_size > MAX_PREFILL_SIZE || options->context > NETWORK_MAX_CONTEXT) {
        return error_set(error, ERROR_INVALID,
                         "the prefill size may be at most %d, and the context %zu",
                         MAX_PREFILL_SIZE, NETWORK_MAX_CONTEXT);
    }
    return cpu_check_isa(options->isa, error);
}

static Model *create(Budget *budget, const ModelOptions *options, Error *error) {
    Model *model =
        check_options(options, error) ? budget_alloc(budget, sizeof *model, error) : NULL;
    if (!model) {
        return NULL;
    }
    *model = (Model){.budget = budget, .arena = {.budget = budget}, .options = *options};
    if (!gpu_offer_find(options, &model->gpu, error)) {
        budget_free(model);
        return NULL;
    }
    budget_init(&model->gpu_budget, model->gpu.limit);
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
    if (options->kv_bits != 32) {
        network_round_inputs(network);
    }
    network->states[STATE_RECURRENT].most_drafts = options->most_drafts;
    bool may_be_large = network->bank_count > 0 || model->gpu.has_card;
    size_t rows = may_be_large ? MODEL_LARGE_PREFILL_SIZE : MODEL_PREFILL_SIZE;
    model->info = (ModelInfo){.family = network->family,
                              .vocabulary = network->vocabulary,
                              .layers = network->layer_count,
                              .window = network->states[STATE_WINDOW].layers > 0
                                            ? network->states[STATE_WINDOW].window
                                            : 0,
                              .max_rows = options->prefill_size ? options->prefill_size : rows};
    model->info.kv_coding =
        kv_coding_of_bits(options->kv_bits, options->turbo_kv ? KV_K8V4 : KV_PLAIN);
    model->info.max_drafts = options->most_drafts;
    model->info.two_way_images = network->media.two_way && network->states[STATE_WINDOW].layers > 0;
    model->info.rewinds =
        network->states[STATE_WINDOW].layers + network->states[STATE_RECURRENT].layers == 0;
    return true;
}

static bool bind_checkpoint(Model *model, const char *folder, Error *error) {
    model->checkpoint = checkpoint_open(model->budget, folder, error);
    if (!model->checkpoint ||
        !checkpoint_digest(model->checkpoint, &model->checkpoint_digest, error) ||
        !declare(model, checkpoint_config(model->checkpoint), error)) {
        return false;
    }
    model->bindings = bind_weights(&model->network, model->checkpoint, error);
    if (!model->bindings ||
        !tied_head_check(&model->network, model->bindings, model->checkpoint, error)) {
        return false;
    }
    model->banks = bind_expert_banks(&model->network, model->bindings, error);
    const Json *config = checkpoint_config(model->checkpoint);
    return model->banks && senses_detect(model, folder, config, error) &&
           draft_head_open(model, config, error);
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

Model *model_sketch(Budget *budget, const char *folder, const Json *config, size_t bits,
                    const ModelOptions *options, Error *error) {
    Model *model = create(budget, options, error);
    if (model && declare(model, config, error)) {
        model->banks = bind_expert_banks(&model->network, NULL, error);
    }
    if (!model || !model->banks || !senses_detect(model, folder, config, error)) {
        model_free(model);
        return NULL;
    }
    expect_formats(&model->network, config, bits);
    if (!draft_head_open(model, config, error)) {
        model_free(model);
        return NULL;
    }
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
                       ? model_sketch(&budget, NULL, config, 0, options, error)
                       : NULL;
    Plan plan;
    bool ok = model && choose_fitting_plan(model, &plan, error);
    model_free(model);
    return ok;
}

static bool take_weights(ModelSide *side, size_t size, Error *error) {
    side->weights = size > 0 ? side->backend->alloc(side->backend, size, error) : NULL;
    return size == 0 || side->weights;
}

static bool charge_idle_driver(Model *model, const Plan *plan, Error *error) {
    size_t size = plan->layout.split.gpu_layers > 0 ? 0 : model->gpu.idle_driver_size;
    bool ok = budget_charge(model->budget, size, error);
    model->idle_driver_charge = ok ? size : 0;
    return ok;
}

static bool take_expert_cache(Model *model, const Plan *plan, Error *error) {
    size_t size = plan->expert_cache + senses_lend(&model->senses);
    return expert_store_reserve_cache(model->experts, size, error) > 0;
}

static bool allocate(Model *model, const Plan *plan, Error *error) {
    return charge_idle_driver(model, plan, error) && placement_take(model, plan->layout, error) &&
           take_weights(&model->sides[SIDE_HOST], plan->resident_weights, error) &&
           take_weights(&model->sides[SIDE_GPU], plan->gpu.weights, error) &&
           (!model->experts || take_expert_cache(model, plan, error));
}

static bool read_weights(Model *model, const Log *log, Error *error) {
    ModelSide *host = &model->sides[SIDE_HOST];
    const ModelSide *gpu = &model->sides[SIDE_GPU];
    const WeightHome homes[SIDE_COUNT] = {
        [SIDE_HOST] = {host->backend, host->weights, .with_experts = !model->experts},
        [SIDE_GPU] = {gpu->backend, gpu->weights, .with_experts = true},
    };
    if (!weights_read(&model->network, model->bindings, homes, log, error) ||
        !draft_head_read(model, log, error) || !model->backend->finish(model->backend, error)) {
        return false;
    }
    Split split = model->plan.layout.split;
    if (host->weights && split.host_banks + split.host_mlps > 0) {
        host->weights_pinned =
            gpu->backend->pin(gpu->backend, host->weights, model->plan.resident_weights);
        if (!host->weights_pinned) {
            log_printf(log, LOG_WARNING,
                       "the weights in RAM cannot be pinned, so prefill is slower");
        }
    }
    return true;
}

bool model_finish(Model *model, const Log *log, Error *error) {
    Plan plan = model->plan; // A guest has one already.
    if (!(plan.fits || choose_fitting_plan(model, &plan, error)) ||
        !allocate(model, &plan, error)) {
        return false;
    }
    model->plan = plan;
    for (KvCoding coding = 0; coding < KV_CODINGS; coding++) {
        model->info.coded_contexts[coding] = coded_context(model, coding);
    }
    model->info.gpu_memory_peak = plan.gpu.peak;
    model->info.gpu_memory_limit = plan.gpu.limit;
    model->info.gpu_name = model->info.gpu_layers > 0 ? model->gpu.card.name : NULL;
    plan_warn(model, &plan, log);
    plan_log(model, &plan, log);
    senses_settle(model, log);
    if (!read_weights(model, log, error)) {
        return false;
    }
    if (model->experts) {
        return expert_store_open(model->experts, log, error);
    }
    if (!senses_need_checkpoint(&model->senses)) {
        checkpoint_close(model->checkpoint);
        model->checkpoint = NULL;
    }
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
    model_unload_towers(model);
    placement_release(model);
    budget_refund(model->budget, model->idle_driver_charge + model->guest_size);
    senses_free(&model->senses);
    draft_head_close(model->draft_head);
    checkpoint_close(model->checkpoint);
    arena_free(&model->arena);
    budget_free(model);
}

const ModelInfo *model_info(const Model *model) {
    return &model->info;
}

void model_rest(Model *model) {
    Backend *host = model->sides[SIDE_HOST].backend;
    if (host) {
        host->rest(host);
    }
}

const Budget *model_gpu_budget(const Model *model) {
    return model->sides[SIDE_GPU].backend ? &model->gpu_budget : NULL;
}

const Plan *model_plan(const Model *model) {
    return &model->plan;
}

bool model_expert_stats(const Model *model, ExpertStats *stats) {
    *stats = model->experts ? expert_store_stats(model->experts) : (ExpertStats){0};
    return model->experts != NULL;
}
