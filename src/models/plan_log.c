// Tells the user what the plan chose.
#include <stdio.h>

#include "base/checked.h"
#include "models/loaded.h"
#include "models/plan.h"

// For example "the embedding and the experts of 9 layers".
static void describe_spill(Split split, char *text, size_t size) {
    char banks[48] = "";
    char mlps[48] = "";
    if (split.host_banks > 0) {
        snprintf(banks, sizeof banks, "%sthe experts of %zu layer%s",
                 !split.host_tables ? ""
                 : split.host_mlps  ? ", "
                                    : " and ",
                 split.host_banks, split.host_banks == 1 ? "" : "s");
    }
    if (split.host_mlps > 0) {
        snprintf(mlps, sizeof mlps, "%s%zu MLP%s", split.host_tables || *banks ? " and " : "",
                 split.host_mlps, split.host_mlps == 1 ? "" : "s");
    }
    snprintf(text, size, "%s%s%s", split.host_tables ? "the embedding" : "", banks, mlps);
}

const char *plan_kv_format(const Model *model) {
    static const char *const names[] = {
        [KV_PLAIN] = "f16", [KV_K8V8] = "k8v8", [KV_K8V4] = "k8v4", [KV_K4V4] = "k4v4"};
    bool is_exact = model->network.states[STATE_FULL].kv.scalar == SCALAR_F32;
    return is_exact ? "f32" : names[model->info.kv_coding];
}

void plan_describe_choice(const Model *model, const Plan *plan, char *text, size_t size) {
    Split split = plan->layout.split;
    if (split.gpu_layers == 0) {
        bool is_chosen = plan->why_cpu.code != ERROR_NONE;
        snprintf(text, size, "%s%s", is_chosen ? "the CPU, because " : "",
                 is_chosen ? plan->why_cpu.message : "");
        return;
    }
    char spill[128];
    describe_spill(split, spill, sizeof spill);
    size_t layers = model->network.layer_count;
    size_t limit = plan->gpu.limit / MIB;
    const ModelOptions *options = &model->options;
    if (split.gpu_layers == layers && !*spill) {
        snprintf(text, size, "the GPU, because the whole model fits its %zu MiB", limit);
        return;
    }
    bool is_asked = options->has_gpu_spill || (options->gpu_layers > 0 && !*spill);
    char reason[64] = "as asked";
    if (!is_asked) {
        snprintf(reason, sizeof reason, "to fit its %zu MiB", limit);
    }
    snprintf(text, size, "the GPU for %zu of %zu layers%s%s%s, %s", split.gpu_layers, layers,
             *spill ? ", with " : "", spill, *spill ? " left on the host" : "", reason);
}

static void warn_of_gpu(const Model *model, const Plan *plan, const Log *log) {
    const ModelOptions *options = &model->options;
    size_t layers = plan->layout.split.gpu_layers;
    if (layers == 0) {
        if (!model->gpu.has_card &&
            (options->gpu_layers || options->gpu_memory_limit || options->has_gpu_spill)) {
            log_printf(log, LOG_WARNING, "no GPU is used, so the --gpu flags are ignored");
        }
        return;
    }
    if (options->gpu_memory_limit > plan->gpu.limit) {
        log_printf(log, LOG_WARNING, "--gpu-mem-limit is %zu MiB, but only %zu MiB are free",
                   options->gpu_memory_limit / MIB, plan->gpu.limit / MIB);
    }
    if (options->gpu_layers && layers > options->gpu_layers) {
        log_printf(log, LOG_WARNING, "the last %zu layers share state, so they all run on the GPU",
                   layers);
    }
    if (options->stream_experts && model->network.bank_count > 0 && !plan->layout.streams_experts) {
        log_printf(log, LOG_WARNING, "all experts are on the GPU, so --stream-experts is ignored");
    }
}

static void warn_of_towers(const Model *model, const Plan *plan, const Log *log) {
    for (MediaKind kind = 0; kind < MEDIA_KIND_COUNT; kind++) {
        const Sense *sense = &model->senses.of[kind];
        const char *name = tower_kind_name(kind);
        const char *input = kind == MEDIA_IMAGE ? "images are" : "audio is";
        if (sense->is_faulty) {
            log_printf(log, LOG_WARNING, "%s refused, because %s", input, sense->absence.message);
        } else if (sense->tower && plan->fits && plan->layout.towers.tokens[kind] == 0) {
            log_printf(log, LOG_WARNING,
                       "%s refused, because the %s tower would crowd the text model; raise "
                       "--mem-limit, or insist with --%s",
                       input, name, name);
        }
    }
    size_t tokens = plan->layout.towers.tokens[MEDIA_IMAGE];
    if (tokens > 0 && tokens < model->senses.of[MEDIA_IMAGE].most_tokens) {
        log_printf(log, LOG_WARNING,
                   "images are shrunk to %zu tokens at most, not %zu, to fit the memory and the "
                   "context; --image-tokens sets the limit",
                   tokens, model->senses.of[MEDIA_IMAGE].most_tokens);
    }
}

void plan_warn(const Model *model, const Plan *plan, const Log *log) {
    size_t context = plan->layout.context;
    size_t trained = model->network.trained_context;
    if (model->options.stream_experts && model->network.bank_count == 0) {
        log_printf(log, LOG_WARNING, "the model has no experts, so --stream-experts is ignored");
    }
    warn_of_gpu(model, plan, log);
    warn_of_towers(model, plan, log);
    bool is_known = plan->layout.split.gpu_layers > 0 && model->options.known_tokens;
    if (context > trained) {
        log_printf(log, LOG_WARNING, "the model was trained for %zu tokens of context, not %zu",
                   trained, context);
    } else if (!model->options.context && !is_known &&
               context < size_min(trained, PLAN_SHORT_CONTEXT)) {
        log_printf(log, LOG_WARNING, "memory limits the context to %zu of the model's %zu tokens",
                   context, trained);
    }
}

static void log_gpu(const Plan *plan, const Log *log) {
    const GpuPlan *gpu = &plan->gpu;
    log_printf(log, LOG_INFO,
               "GPU memory: weights %zu, state %zu, scratch %zu, driver %zu; the peak is %zu MiB, "
               "and the limit %zu MiB",
               gpu->weights / MIB, gpu->state / MIB, gpu->scratch / MIB, gpu->driver / MIB,
               size_div_up(gpu->peak, MIB), gpu->limit / MIB);
    Split split = plan->layout.split;
    log_printf(log, LOG_INFO, "to repeat this placement: --gpu-layers %zu --gpu-spill %zu",
               split.gpu_layers, split.host_banks + split.host_mlps);
}

static void log_towers(const Plan *plan, const Log *log) {
    TowerLayout towers = plan->layout.towers;
    for (MediaKind kind = 0; kind < MEDIA_KIND_COUNT; kind++) {
        if (towers.tokens[kind] > 0) {
            log_printf(
                log, LOG_INFO,
                "%s: up to %zu tokens an item; its tower takes %zu MiB %s from its first use",
                tower_kind_name(kind), towers.tokens[kind],
                size_div_up(plan->each_tower[kind].sizes[towers.side], MIB),
                towers.side == SIDE_GPU ? "on the GPU" : "of RAM");
        }
    }
}

void plan_log(const Model *model, const Plan *plan, const Log *log) {
    Layout layout = plan->layout;
    char choice[PLAN_CHOICE_SIZE];
    plan_describe_choice(model, plan, choice, sizeof choice);
    if (*choice) {
        log_printf(log, LOG_INFO, "device: %s", choice);
    }
    bool has_gpu = layout.split.gpu_layers > 0;
    log_printf(log, LOG_INFO, "%s on the %s: %s", model->info.family, has_gpu ? "GPU" : "CPU",
               model->info.device);
    log_printf(log, LOG_INFO, "plan: %s, a context of %zu tokens, a prefill size of %zu",
               layout.streams_experts ? "experts streamed from disk" : "all weights resident",
               layout.context, layout.prefill_size);
    if (model->info.kv_coding != KV_PLAIN) {
        log_printf(log, LOG_INFO, "KV: %s in the %zu layers of full attention",
                   plan_kv_format(model), model->network.states[STATE_FULL].layers);
    }
    if (plan->draft_head > 0) {
        log_printf(log, LOG_INFO, "drafting head: %s, %zu MiB of the weights",
                   model->info.drafting_head, size_div_up(plan->draft_head, MIB));
    }
    if (layout.streams_experts) {
        log_printf(log, LOG_INFO, "experts: %zu MiB on disk, through a cache of %zu MiB",
                   plan->streamed_weights / MIB, plan->expert_cache / MIB);
    }
    if (plan->drafter > 0) {
        log_printf(log, LOG_INFO, "draft model: %zu MiB of the peak, and %zu MiB on the GPU",
                   size_div_up(plan->drafter, MIB), plan->gpu.drafter / MIB);
    }
    log_towers(plan, log);
    log_printf(log, LOG_INFO,
               "memory: weights %zu, state %zu, scratch %zu, other %zu; the peak is %zu MiB, and "
               "the limit %zu MiB",
               (plan->resident_weights + plan->expert_cache) / MIB, plan->state / MIB,
               plan->scratch / MIB, plan->other / MIB, size_div_up(plan->peak, MIB),
               plan->limit / MIB);
    if (has_gpu) {
        log_gpu(plan, log);
    }
}
