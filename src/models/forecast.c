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
// Bytes a second over 16 lanes of PCIe 4.
#define UPLOAD_RATE 25e9
// Seconds that a layer's kernels spend waiting for each other.
#define LAYER_LATENCY 35e-6
// Where nothing may be timed: two channels of DDR5, and a core with AVX2.
#define USUAL_MEMORY_RATE 60e9
static const Roofline USUAL_THREAD = {10e9, 200e9, 80e9, 80e9};

// From its class and size, since it may be absent or busy: A100, H100, or a card for desktops.
static Roofline gpu_limits(const Card *card) {
    double count = (double)card->multiprocessors;
    bool is_hopper = card->capability == CARD_HOPPER_CAPABILITY;
    bool is_ampere = card->capability == CARD_OLDEST_CAPABILITY;
    double bytes = is_hopper ? 23e9 : is_ampere ? 16e9 : 8.4e9;
    double operations = is_hopper ? 6e12 : is_ampere ? 2.9e12 : 1.3e12;
    return (Roofline){count * bytes, count * operations, count * operations, count * operations};
}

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

// Reading and computing overlap.
static double seconds_for(Effort effort, Roofline limits, double more_reading) {
    double reading = effort.bytes / limits.read_bytes / SHARE_OF_BANDWIDTH;
    double computing = compute_seconds(effort, limits) / SHARE_OF_COMPUTE;
    return fmax(computing, reading + more_reading);
}

// Weights in RAM are multiplied there or uploaded, whichever is faster.
static double seconds_beside_gpu(const Work *work, Roofline cpu, Roofline gpu) {
    Roofline uploading = gpu;
    uploading.read_bytes = UPLOAD_RATE;
    return seconds_for(work->cpu_layers, cpu, 0) +
           fmin(seconds_for(work->host_weights, cpu, 0),
                seconds_for(work->host_weights, uploading, 0));
}

// Experts are taken to be equally popular, and to be read while others are computed.
static double tokens_a_second(Model *model, const Plan *plan, Roofline cpu, size_t rows) {
    Work work = {0};
    model_add_work(model, 0, rows, 1, &work);
    double streaming = 0;
    if (plan->layout.streams_experts) {
        double missed = fmax(0, 1 - (double)plan->expert_cache / (double)plan->streamed_weights);
        streaming = work.expert_bytes * missed / FORECAST_DISK_RATE;
    }
    size_t gpu_layers = plan->layout.split.gpu_layers;
    if (gpu_layers == 0) {
        return (double)rows / seconds_for(work.main, cpu, streaming);
    }
    Roofline gpu = gpu_limits(&model->gpu.card);
    return (double)rows / (seconds_for(work.main, gpu, 0) + (double)gpu_layers * LAYER_LATENCY +
                           seconds_beside_gpu(&work, cpu, gpu) + streaming);
}

static bool estimate(Model *model, Forecast *forecast, Error *error) {
    const Plan *plan = &forecast->plan;
    Budget budgets[SIDE_COUNT];
    Roofline limits = {0};
    bool ok = (!plan->fits || probe(model, &limits, error)) &&
              placement_try(model, budgets, plan->layout, error);
    if (ok) {
        snprintf(forecast->device, sizeof forecast->device, "%s", model->info.device);
        snprintf(forecast->placement, sizeof forecast->placement, "%s", model->info.placement);
        plan_describe_choice(model, plan, forecast->choice, sizeof forecast->choice);
    }
    if (ok && plan->fits) {
        size_t rows = size_min(plan->layout.prefill_size, plan->layout.context);
        forecast->prefill_speed = tokens_a_second(model, plan, limits, rows);
        forecast->decode_speed = tokens_a_second(model, plan, limits, 1);
        forecast->gpu_read_rate = gpu_limits(&model->gpu.card).read_bytes;
    }
    placement_release(model);
    return ok;
}

static void find_ceiling(Model *model, Layout layout, Roofline limits, Ceiling *ceiling) {
    size_t tokens = size_min(ceiling->tokens, layout.context - 1);
    Work prefill = {0};
    for (size_t past = 0; past < tokens; past += layout.prefill_size) {
        size_t rows = size_min(layout.prefill_size, tokens - past);
        model_add_work(model, past, rows, past + rows == tokens, &prefill);
    }
    ceiling->prefill = (double)tokens / compute_seconds(prefill.main, limits);
    Work decode = {0};
    model_add_work(model, tokens, 1, 1, &decode);
    ceiling->decode = limits.read_bytes / decode.main.bytes;
}

bool plan_ceilings(Model *model, Ceiling *ceilings, size_t count, Error *error) {
    Plan plan;
    if (!plan_choose(model, &plan, error)) {
        return false;
    }
    if (!plan.fits) {
        *error = plan.refusal;
        return false;
    }
    bool has_gpu = plan.layout.split.gpu_layers > 0;
    Roofline limits = gpu_limits(&model->gpu.card);
    Budget budgets[SIDE_COUNT];
    bool ok = (has_gpu || probe(model, &limits, error)) &&
              placement_try(model, budgets, plan.layout, error);
    for (size_t i = 0; ok && i < count; i++) {
        find_ceiling(model, plan.layout, limits, &ceilings[i]);
    }
    placement_release(model);
    return ok;
}

double plan_guess_decode_speed(Model *model) {
    double threads =
        (double)(model->options.threads ? model->options.threads : system_core_count());
    Roofline cpu = {fmin(threads * USUAL_THREAD.read_bytes, USUAL_MEMORY_RATE),
                    threads * USUAL_THREAD.integer_ops, threads * USUAL_THREAD.float_ops,
                    threads * USUAL_THREAD.bf16_ops};
    return tokens_a_second(model, &model->plan, cpu, 1);
}

bool plan_forecast(Model *model, Forecast *forecast, Error *error) {
    *forecast = (Forecast){.family = model->info.family,
                           .layers = model->info.layers,
                           .kv_format = plan_kv_format(model),
                           .trained_context = model->network.trained_context};
    return plan_choose(model, &forecast->plan, error) &&
           plan_largest_context(model, &forecast->plan, &forecast->largest_context, error) &&
           estimate(model, forecast, error);
}
