// Tells the user what the plan chose.
#include "base/checked.h"
#include "models/loaded.h"
#include "models/plan.h"

// Agents and long documents overflow less than this.
#define SHORT_CONTEXT (32 * KIB)

void plan_warn(const Model *model, const Plan *plan, const Log *log) {
    size_t context = plan->layout.context;
    size_t trained = model->network.trained_context;
    if (model->options.stream_experts && model->network.bank_count == 0) {
        log_printf(log, LOG_WARNING, "the model has no experts, so --stream-experts is ignored");
    }
    if (context > trained) {
        log_printf(log, LOG_WARNING, "the model was trained for %zu tokens of context, not %zu",
                   trained, context);
    } else if (!model->options.context && context < size_min(trained, SHORT_CONTEXT)) {
        log_printf(log, LOG_WARNING, "memory limits the context to %zu of the model's %zu tokens",
                   context, trained);
    }
}

void plan_log(const Model *model, const Plan *plan, const Log *log) {
    Layout layout = plan->layout;
    log_printf(log, LOG_INFO, "%s on the CPU: %s", model->info.family, model->info.device);
    log_printf(log, LOG_INFO, "plan: %s, a context of %zu tokens, a prefill size of %zu",
               layout.streams_experts ? "experts streamed from disk" : "all weights resident",
               layout.context, layout.prefill_size);
    if (layout.streams_experts) {
        log_printf(log, LOG_INFO, "experts: %zu MiB on disk, through a cache of %zu MiB",
                   (plan->weights - plan->resident_weights) / MIB, plan->expert_cache / MIB);
    }
    log_printf(log, LOG_INFO,
               "memory: weights %zu, state %zu, scratch %zu, other %zu; the peak is %zu MiB, and "
               "the limit %zu MiB",
               (plan->resident_weights + plan->expert_cache) / MIB, plan->state / MIB,
               plan->scratch / MIB, plan->other / MIB, size_div_up(plan->peak, MIB),
               plan->limit / MIB);
}
