// Chooses what the options leave open. The aims, in order: a context of 64K tokens, then speed
// (resident experts, then large steps), then more context.
#include "models/plan.h"

#include "base/checked.h"
#include "base/system.h"
#include "models/placement.h"

#define AIMED_CONTEXT (64 * KIB)
#define LEAST_PREFILL_SIZE 16
// Below these a prefill is much slower, so the aimed context does not come at that price.
#define BRISK_RESIDENT_PREFILL_SIZE 128
#define BRISK_STREAMED_PREFILL_SIZE 256
// Steps stay brisk as long as the context holds this many of them.
#define LEAST_STEPS_A_CONTEXT 16
// What may grow leaves an eighth of its room, up to this, to further requests.
#define MOST_SPARE (256 * MIB)
// Until the first step, only the first huge page of each working block is resident.
#define TOUCHED_WHILE_LOADING (5 * SYSTEM_HUGE_PAGE)

typedef struct {
    Model *model;
    size_t room; // What the budget has left.
    bool failed; // Once a trial fails, nothing fits.
    Error *error;
} Planner;

static size_t excess(size_t a, size_t b) {
    return a - size_min(a, b);
}

static size_t less_spare(size_t room) {
    return room - size_min(room / 8, MOST_SPARE);
}

static Planner planner_start(Model *model, Error *error) {
    return (Planner){.model = model, .room = budget_left(model->budget), .error = error};
}

static Footprint measure(Planner *planner, Layout layout) {
    Footprint footprint = {.working = SIZE_MAX};
    planner->failed =
        planner->failed || !placement_measure(planner->model, layout, &footprint, planner->error);
    return footprint;
}

static size_t request_size(const Planner *planner, size_t context) {
    const ModelOptions *options = &planner->model->options;
    return options->request_size + options->request_size_a_token * context;
}

// With the least expert cache. The weights are read before there is any sequence.
static size_t need_of(const Planner *planner, const Footprint *footprint, size_t context) {
    size_t serving = size_add(footprint->sequence, request_size(planner, context));
    size_t held = size_add(budget_cost(footprint->resident_weights), footprint->working);
    return size_add(size_add(held, footprint->least_cache), size_max(serving, footprint->staging));
}

static size_t need(Planner *planner, Layout layout) {
    Footprint footprint = measure(planner, layout);
    return need_of(planner, &footprint, layout.context);
}

// `rows` counts only if the options leave the prefill size open.
static Layout layout_of(const Planner *planner, bool streams, size_t rows, size_t context) {
    size_t given = planner->model->options.prefill_size;
    size_t useful = size_round_up(context, KV_PAGE_TOKENS);
    return (Layout){streams, given ? given : size_min(rows, useful), context};
}

static size_t aimed_context(const Model *model) {
    size_t given = model->options.context;
    return given ? given : size_min(AIMED_CONTEXT, model->network.trained_context);
}

static bool must_stream(const Model *model) {
    return model->options.stream_experts && model->network.bank_count > 0;
}

// Streaming has buffers of its own, which a few small experts do not repay.
static bool streaming_is_leanest(Planner *planner) {
    if (must_stream(planner->model) || planner->model->network.bank_count == 0) {
        return must_stream(planner->model);
    }
    return need(planner, layout_of(planner, true, LEAST_PREFILL_SIZE, 1)) <
           need(planner, layout_of(planner, false, LEAST_PREFILL_SIZE, 1));
}

// The longest context up to `most` that needs no more than `room`: whole pages, or `most`.
static size_t longest_within(Planner *planner, Layout layout, size_t most, size_t room) {
    layout.context = most;
    if (need(planner, layout) <= room) {
        return most;
    }
    size_t fitting = 0;
    size_t too_many = size_div_up(most, KV_PAGE_TOKENS);
    while (fitting + 1 < too_many) {
        size_t pages = (fitting + too_many) / 2;
        layout.context = pages * KV_PAGE_TOKENS;
        *(need(planner, layout) <= room ? &fitting : &too_many) = pages;
    }
    return fitting * KV_PAGE_TOKENS;
}

// The same within the budget, leaving `kept` bytes and something to spare.
static size_t longest_comfortable(Planner *planner, Layout layout, size_t most, size_t kept) {
    layout.context = 1;
    size_t fixed = need(planner, layout);
    size_t room = excess(planner->room, kept);
    if (fixed > room) {
        return 0;
    }
    return longest_within(planner, layout, most, fixed + less_spare(room - fixed));
}

static bool try_resident(Planner *planner, Layout *layout) {
    for (size_t rows = MODEL_PREFILL_SIZE; rows >= BRISK_RESIDENT_PREFILL_SIZE; rows /= 2) {
        *layout = layout_of(planner, false, rows, aimed_context(planner->model));
        if (need(planner, *layout) <= planner->room) {
            return true;
        }
    }
    return false;
}

// Larger steps read each expert for more rows, and a larger cache serves decoding. So steps get at
// most half of the room.
static bool try_streamed(Planner *planner, Layout *layout) {
    size_t context = aimed_context(planner->model);
    size_t least = need(planner, layout_of(planner, true, BRISK_STREAMED_PREFILL_SIZE, context));
    if (least > planner->room) {
        return false;
    }
    size_t rows = MODEL_STREAMED_PREFILL_SIZE;
    do {
        *layout = layout_of(planner, true, rows, context);
        rows /= 2;
    } while (rows >= BRISK_STREAMED_PREFILL_SIZE &&
             need(planner, *layout) > least + (planner->room - least) / 2);
    return true;
}

// Only memory that would buy no speed goes to more context than was aimed for.
static void lengthen(Planner *planner, Layout *layout) {
    const Model *model = planner->model;
    size_t trained = model->network.trained_context;
    size_t fastest = layout->streams_experts ? MODEL_STREAMED_PREFILL_SIZE : MODEL_PREFILL_SIZE;
    if (model->options.context || layout->context == trained ||
        (!model->options.prefill_size && layout->prefill_size < fastest)) {
        return;
    }
    Footprint footprint = measure(planner, *layout);
    size_t kept = excess(footprint.most_cache, footprint.least_cache);
    layout->context =
        size_max(layout->context, longest_comfortable(planner, *layout, trained, kept));
}

// Gives up the aimed context if it may, and brisk steps if it must.
static bool try_lean(Planner *planner, bool streams, Layout *layout) {
    size_t aimed = aimed_context(planner->model);
    size_t rows = streams ? BRISK_STREAMED_PREFILL_SIZE : BRISK_RESIDENT_PREFILL_SIZE;
    for (; rows >= LEAST_PREFILL_SIZE; rows /= 2) {
        *layout = layout_of(planner, streams, rows, aimed);
        if (need(planner, *layout) <= planner->room) {
            return true;
        }
        if (planner->model->options.context) {
            continue;
        }
        size_t context = longest_comfortable(planner, *layout, aimed, 0);
        if (context == 0 && rows == LEAST_PREFILL_SIZE) {
            context = longest_within(planner, *layout, aimed, planner->room);
        }
        if (context >= (rows > LEAST_PREFILL_SIZE ? LEAST_STEPS_A_CONTEXT * rows : 1)) {
            layout->context = context;
            return true;
        }
    }
    return false;
}

static bool choose_layout(Planner *planner, Layout *layout) {
    if (!must_stream(planner->model) && try_resident(planner, layout)) {
        lengthen(planner, layout);
        return true;
    }
    bool streams = streaming_is_leanest(planner);
    if (streams && try_streamed(planner, layout)) {
        lengthen(planner, layout);
        return true;
    }
    if (try_lean(planner, streams, layout)) {
        return true;
    }
    size_t rows = streams ? BRISK_STREAMED_PREFILL_SIZE : MODEL_PREFILL_SIZE;
    *layout = layout_of(planner, streams, rows, aimed_context(planner->model));
    return false;
}

static void itemize(Planner *planner, Plan *plan) {
    const Budget *budget = planner->model->budget;
    Footprint footprint = measure(planner, plan->layout);
    size_t needed = need_of(planner, &footprint, plan->layout.context);
    size_t more_cache = size_min(excess(footprint.most_cache, footprint.least_cache),
                                 less_spare(excess(planner->room, needed)));
    size_t used = budget->limit - planner->room;
    plan->weights = footprint.weights;
    plan->resident_weights = footprint.resident_weights;
    for (StateKind kind = 0; kind < STATE_KINDS; kind++) {
        plan->states[kind].layers = planner->model->network.states[kind].layers;
        plan->states[kind].size = footprint.states[kind];
        plan->state = size_add(plan->state, footprint.states[kind]);
    }
    plan->least_expert_cache = footprint.least_cache;
    plan->expert_cache = footprint.least_cache + more_cache;
    plan->other = used + request_size(planner, plan->layout.context);
    size_t stepping = size_add(footprint.working - footprint.idle_logits, footprint.sequence);
    plan->scratch = excess(stepping, plan->state);

    size_t weights = budget_cost(footprint.resident_weights);
    size_t loading = size_add(size_add(used + footprint.staging, weights),
                              size_min(footprint.working, TOUCHED_WHILE_LOADING));
    size_t starting = size_max(loading, atomic_load(&budget->peak));
    size_t serving = size_add(size_add(plan->other, weights), stepping);
    plan->peak = size_max(starting, size_add(serving, plan->expert_cache));
    plan->least_peak = size_max(starting, size_add(serving, plan->least_expert_cache));
    plan->limit = budget->limit;
}

static size_t largest_context(Planner *planner, size_t most) {
    Layout layout = layout_of(planner, streaming_is_leanest(planner), LEAST_PREFILL_SIZE, most);
    return longest_within(planner, layout, most, planner->room);
}

static void explain_refusal(Planner *planner, Plan *plan) {
    const ModelOptions *options = &planner->model->options;
    Layout layout = plan->layout;
    size_t fitting = largest_context(planner, layout.context);
    size_t enough = size_add(plan->limit - planner->room, need(planner, layout));
    const char *smaller_steps = options->prefill_size ? " or --prefill-size" : "";
    if (fitting > 0) {
        error_format(&plan->refusal, ERROR_MEMORY,
                     "a context of %zu tokens takes %zu MiB, and the %zu MiB limit leaves room for "
                     "%zu tokens; lower --ctx-size%s, or raise --mem-limit to %zu",
                     layout.context, size_div_up(plan->state, MIB), plan->limit / MIB, fitting,
                     smaller_steps, size_div_up(enough, MIB));
        return;
    }
    Layout least = layout_of(planner, layout.streams_experts, LEAST_PREFILL_SIZE, KV_PAGE_TOKENS);
    size_t barely = size_add(plan->limit - planner->room, need(planner, least));
    error_format(&plan->refusal, ERROR_MEMORY,
                 "the weights take %zu MiB%s, and the model needs at least %zu MiB, but the limit "
                 "is %zu MiB; use a checkpoint quantized to fewer bits%s, or raise --mem-limit: "
                 "%zu is enough for %zu tokens",
                 size_div_up(plan->resident_weights, MIB),
                 layout.streams_experts ? " without the streamed experts" : "",
                 size_div_up(barely, MIB), plan->limit / MIB,
                 options->prefill_size ? ", lower --prefill-size" : "", size_div_up(enough, MIB),
                 layout.context);
}

bool plan_choose(Model *model, Plan *plan, Error *error) {
    Planner planner = planner_start(model, error);
    *plan = (Plan){0};
    plan->fits = choose_layout(&planner, &plan->layout);
    itemize(&planner, plan);
    if (!plan->fits) {
        explain_refusal(&planner, plan);
    }
    return !planner.failed;
}

bool plan_largest_context(Model *model, size_t *context, Error *error) {
    Planner planner = planner_start(model, error);
    *context = largest_context(&planner, model->network.trained_context);
    return !planner.failed;
}
