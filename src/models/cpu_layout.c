// Chooses what the options leave open, for the CPU alone. The aims, in order: a context of 64K
// tokens, then speed (resident experts, then large steps), then more context.
#include "models/planner.h"

// Below these a prefill is much slower, so the aimed context does not come at that price.
#define BRISK_RESIDENT_PREFILL_SIZE 128
#define BRISK_STREAMED_PREFILL_SIZE 256
// Steps stay brisk as long as the context holds this many of them.
#define LEAST_STEPS_A_CONTEXT 16

static size_t need(Planner *planner, Layout layout) {
    return planner_need(planner, layout).host;
}

static Layout layout_of(const Planner *planner, bool streams, size_t rows, size_t context) {
    Layout layout = planner_layout(planner, rows, context);
    layout.streams_experts = streams;
    return layout;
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

static size_t longest_within(Planner *planner, Layout layout, size_t most, size_t room) {
    return planner_longest(planner, layout, most, (Sizes){.host = room});
}

// The longest context within the budget, leaving `kept` bytes and something to spare.
static size_t longest_comfortable(Planner *planner, Layout layout, size_t most, size_t kept) {
    layout.context = 1;
    size_t fixed = need(planner, layout);
    size_t room = excess(planner->room.host, kept);
    if (fixed > room) {
        return 0;
    }
    return longest_within(planner, layout, most, fixed + less_spare(room - fixed));
}

static bool try_resident(Planner *planner, Layout *layout) {
    for (size_t rows = MODEL_PREFILL_SIZE; rows >= BRISK_RESIDENT_PREFILL_SIZE; rows /= 2) {
        *layout = layout_of(planner, false, rows, planner_aimed_context(planner));
        if (need(planner, *layout) <= planner->room.host) {
            return true;
        }
    }
    return false;
}

// Larger steps read each expert for more rows, and a larger cache serves decoding. So steps get at
// most half of the room.
static bool try_streamed(Planner *planner, Layout *layout) {
    size_t context = planner_aimed_context(planner);
    size_t least = need(planner, layout_of(planner, true, BRISK_STREAMED_PREFILL_SIZE, context));
    if (least > planner->room.host) {
        return false;
    }
    size_t rows = MODEL_LARGE_PREFILL_SIZE;
    do {
        *layout = layout_of(planner, true, rows, context);
        rows /= 2;
    } while (rows >= BRISK_STREAMED_PREFILL_SIZE &&
             need(planner, *layout) > least + (planner->room.host - least) / 2);
    return true;
}

// Only memory that would buy no speed goes to more context than was aimed for.
static void lengthen(Planner *planner, Layout *layout) {
    const Model *model = planner->model;
    size_t trained = model->network.trained_context;
    size_t fastest = layout->streams_experts ? MODEL_LARGE_PREFILL_SIZE : MODEL_PREFILL_SIZE;
    if (model->options.context || layout->context == trained ||
        (!model->options.prefill_size && layout->prefill_size < fastest)) {
        return;
    }
    Footprint footprint = planner_measure(planner, *layout);
    size_t kept = excess(footprint.most_cache, footprint.least_cache);
    layout->context =
        size_max(layout->context, longest_comfortable(planner, *layout, trained, kept));
}

// Gives up the aimed context if it may, and brisk steps if it must.
static bool try_lean(Planner *planner, bool streams, Layout *layout) {
    size_t aimed = planner_aimed_context(planner);
    size_t rows = streams ? BRISK_STREAMED_PREFILL_SIZE : BRISK_RESIDENT_PREFILL_SIZE;
    for (; rows >= LEAST_PREFILL_SIZE; rows /= 2) {
        *layout = layout_of(planner, streams, rows, aimed);
        if (need(planner, *layout) <= planner->room.host) {
            return true;
        }
        if (planner->model->options.context) {
            continue;
        }
        size_t context = longest_comfortable(planner, *layout, aimed, 0);
        if (context == 0 && rows == LEAST_PREFILL_SIZE) {
            context = longest_within(planner, *layout, aimed, planner->room.host);
        }
        if (context >= (rows > LEAST_PREFILL_SIZE ? LEAST_STEPS_A_CONTEXT * rows : 1)) {
            layout->context = context;
            return true;
        }
    }
    return false;
}

bool cpu_layout_choose(Planner *planner, Layout *layout) {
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
    *layout = layout_of(planner, streams, rows, planner_aimed_context(planner));
    return false;
}

size_t cpu_layout_largest_context(Planner *planner, size_t most) {
    Layout layout = layout_of(planner, streaming_is_leanest(planner), LEAST_PREFILL_SIZE, most);
    return longest_within(planner, layout, most, planner->room.host);
}

void cpu_layout_explain(Planner *planner, Plan *plan) {
    const ModelOptions *options = &planner->model->options;
    Layout layout = plan->layout;
    size_t fitting = cpu_layout_largest_context(planner, layout.context);
    size_t enough = size_add(plan->limit - planner->room.host, need(planner, layout));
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
    size_t barely = size_add(plan->limit - planner->room.host, need(planner, least));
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
