// Estimates a plan's speed from the work of a step and the machine's limits.
#include <math.h>
#include <stdio.h>

#include "backend/cpu/cpu.h"
#include "base/checked.h"
#include "base/system.h"
#include "models/placement.h"
#include "models/work.h"

// The back end reads half of this, which is past most last-level caches.
#define PROBE_MEMORY (384 * MIB)
// How near the kernels come to the limits.
#define SHARE_OF_BANDWIDTH 0.85
#define SHARE_OF_COMPUTE 0.5

static bool probe(const Model *model, Roofline *roofline, Error *error) {
    Budget budget;
    budget_init(&budget, size_min(PROBE_MEMORY, system_free_memory()));
    Backend *backend =
        cpu_backend_create(&budget, model->options.isa, model->options.threads, error);
    if (!backend) {
        return false;
    }
    bool ok = backend->measure(backend, roofline, error);
    backend->destroy(backend);
    return ok;
}

// Experts are taken to be equally popular, and to be read while others are computed.
static double tokens_a_second(Model *model, const Plan *plan, Roofline limits, size_t rows) {
    Work work = {0};
    model_add_work(model, 0, rows, 1, &work);
    double reading = work.bytes / limits.read_bytes / SHARE_OF_BANDWIDTH;
    double computing = (work.integer_ops / limits.integer_ops + work.float_ops / limits.float_ops) /
                       SHARE_OF_COMPUTE;
    double streaming = 0;
    if (plan->layout.streams_experts) {
        double experts = (double)(plan->weights - plan->resident_weights);
        double missed = fmax(0, 1 - (double)plan->expert_cache / experts);
        streaming = work.expert_bytes * missed / FORECAST_DISK_RATE;
    }
    return (double)rows / fmax(computing, reading + streaming);
}

static bool estimate(Model *model, Forecast *forecast, Error *error) {
    const Plan *plan = &forecast->plan;
    Budget boundless;
    budget_init(&boundless, SIZE_MAX);
    Roofline limits = {0};
    bool ok = (!plan->fits || probe(model, &limits, error)) &&
              placement_take(model, &boundless, plan->layout, error);
    if (ok) {
        snprintf(forecast->device, sizeof forecast->device, "%s", model->info.device);
    }
    if (ok && plan->fits) {
        size_t rows = size_min(plan->layout.prefill_size, plan->layout.context);
        forecast->prefill_speed = tokens_a_second(model, plan, limits, rows);
        forecast->decode_speed = tokens_a_second(model, plan, limits, 1);
    }
    placement_release(model);
    return ok;
}

bool plan_forecast(Model *model, Forecast *forecast, Error *error) {
    *forecast =
        (Forecast){.family = model->info.family, .trained_context = model->network.trained_context};
    return plan_choose(model, &forecast->plan, error) &&
           plan_largest_context(model, &forecast->largest_context, error) &&
           estimate(model, forecast, error);
}
