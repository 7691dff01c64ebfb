// Chooses what the options leave open, for a GPU. Decoding takes about as long as reading what is
// not on the card, so the aims are, in order: a usable context, then every layer's attention and
// state on the card, then its weights, then large steps, then more context.
#include "models/planner.h"

// No weights stay on the card at the price of a shorter context than this,
#define USABLE_CONTEXT (16 * KIB)
// and none leave it for a longer one whose state takes more than this part of the card.
#define CONTEXT_SHARE 10
// A step uploads the host's weights once, whatever its size. In steps of this size a dense MLP
// takes longer to compute than to upload.
#define UPLOADING_PREFILL_SIZE 1024
// Experts need larger ones, which may put this part more on the host.
#define STEP_SHARE 6
#define LEAN_PREFILL_SIZE 128
#define MOST_OUTPUTS 128

static bool fits_card(Planner *planner, Layout layout) {
    return planner_fits(planner, layout, (Sizes){SIZE_MAX, planner->room.gpu});
}

static bool spills(Split split) {
    return split.host_banks + split.host_mlps > 0;
}

// Banks go first: a token reads a small part of each, but the whole of an MLP.
static Split spill(Split most, size_t count) {
    most.host_banks = size_min(most.host_banks, count);
    most.host_mlps = size_min(most.host_mlps, count - most.host_banks);
    return most;
}

// The most that the options allow.
static Split most_spilled(const Planner *planner, size_t gpu_layers) {
    const ModelOptions *options = &planner->model->options;
    if (options->split) {
        return *options->split;
    }
    Split most = split_leanest(&planner->model->network, gpu_layers);
    return options->has_gpu_spill ? spill(most, options->gpu_spill) : most;
}

static Layout layout_of(const Planner *planner, size_t gpu_layers, size_t rows, size_t context) {
    Layout layout = planner_layout(planner, rows, context);
    layout.split.gpu_layers = gpu_layers;
    return layout;
}

static Layout leanest(const Planner *planner, size_t gpu_layers, size_t rows, size_t context) {
    Layout layout = planner_layout(planner, rows, context);
    layout.split = most_spilled(planner, gpu_layers);
    return layout;
}

static bool context_is_open(const Planner *planner) {
    return !planner->model->options.context && !planner->model->options.known_tokens;
}

static size_t aimed_context(const Planner *planner) {
    const ModelOptions *options = &planner->model->options;
    if (options->context || !options->known_tokens) {
        return planner_aimed_context(planner);
    }
    return size_min(size_round_up(options->known_tokens, KV_PAGE_TOKENS),
                    planner->model->network.trained_context);
}

static size_t usable_context(const Planner *planner) {
    return size_min(aimed_context(planner), context_is_open(planner) ? USABLE_CONTEXT : SIZE_MAX);
}

// Layers on the CPU gain nothing from larger steps, which only make other requests wait.
static size_t aimed_rows(const Planner *planner, size_t gpu_layers) {
    return gpu_layers < planner->model->network.layer_count ? MODEL_PREFILL_SIZE
                                                            : MODEL_GPU_PREFILL_SIZE;
}

// Tables cost nothing to leave on the host, so they go before anything else gives way.
static bool fit_unspilled(Planner *planner, Layout *layout) {
    Split most = most_spilled(planner, layout->split.gpu_layers);
    if (planner->model->options.split) {
        layout->split = most;
        return fits_card(planner, *layout);
    }
    if (planner->model->options.has_gpu_spill && spills(most)) {
        return false;
    }
    if (fits_card(planner, *layout)) {
        return true;
    }
    layout->split.host_tables = most.host_tables;
    return layout->split.host_tables && fits_card(planner, *layout);
}

// Leaves the least on the host that makes the layout fit, unless the options say how much.
static bool fit(Planner *planner, Layout *layout) {
    if (fit_unspilled(planner, layout)) {
        return true;
    }
    Split most = most_spilled(planner, layout->split.gpu_layers);
    layout->split = most;
    bool fits = fits_card(planner, *layout);
    if (!fits || planner->model->options.has_gpu_spill) {
        return fits;
    }
    size_t too_few = 0;
    size_t enough = most.host_banks + most.host_mlps;
    while (too_few + 1 < enough) {
        size_t count = (too_few + enough) / 2;
        layout->split = spill(most, count);
        *(fits_card(planner, *layout) ? &enough : &too_few) = count;
    }
    layout->split = spill(most, enough);
    return true;
}

static bool try_unspilled(Planner *planner, size_t gpu_layers, Layout *layout) {
    size_t usable = usable_context(planner);
    for (size_t context = aimed_context(planner);; context = size_max(context / 2, usable)) {
        for (size_t rows = aimed_rows(planner, gpu_layers); rows >= MODEL_PREFILL_SIZE; rows /= 2) {
            *layout = layout_of(planner, gpu_layers, rows, context);
            if (fit_unspilled(planner, layout)) {
                return true;
            }
        }
        if (context == usable) {
            return false;
        }
    }
}

static size_t modest_context(Planner *planner, size_t gpu_layers) {
    size_t context = aimed_context(planner);
    while (context > usable_context(planner)) {
        Layout layout = layout_of(planner, gpu_layers, LEAST_PREFILL_SIZE, context);
        size_t size = planner_measure(planner, layout).gpu.states[STATE_FULL].size;
        if (size <= planner->room.gpu / CONTEXT_SHARE) {
            break;
        }
        context = size_max(context / 2, usable_context(planner));
    }
    return context;
}

// Of the weights that the card would hold if it could.
static size_t spilled_size(Planner *planner, Layout layout) {
    Layout whole = layout;
    whole.split = spill(layout.split, 0);
    return excess(planner_measure(planner, whole).gpu.weights,
                  planner_measure(planner, layout).gpu.weights);
}

static void enlarge_spilled_steps(Planner *planner, Layout *layout) {
    size_t spilled = spilled_size(planner, *layout);
    for (size_t rows = MODEL_LARGE_PREFILL_SIZE; rows > UPLOADING_PREFILL_SIZE; rows /= 2) {
        Layout larger = layout_of(planner, layout->split.gpu_layers, rows, layout->context);
        if (fit(planner, &larger) && larger.split.host_mlps == layout->split.host_mlps &&
            spilled_size(planner, larger) <= spilled + spilled / STEP_SHARE) {
            *layout = larger;
            return;
        }
    }
}

static bool try_spilled(Planner *planner, size_t gpu_layers, Layout *layout) {
    *layout =
        layout_of(planner, gpu_layers, UPLOADING_PREFILL_SIZE, modest_context(planner, gpu_layers));
    if (fit(planner, layout)) {
        if (layout->split.host_banks > 0) {
            enlarge_spilled_steps(planner, layout);
        }
        return true;
    }
    for (size_t rows = UPLOADING_PREFILL_SIZE; rows >= MODEL_PREFILL_SIZE; rows /= 2) {
        *layout = layout_of(planner, gpu_layers, rows, usable_context(planner));
        if (fit(planner, layout)) {
            return true;
        }
    }
    return false;
}

// The most layers whose attention and state fit, short of all.
static bool try_fewer_layers(Planner *planner, Layout *layout) {
    const Network *network = &planner->model->network;
    size_t context = usable_context(planner);
    size_t fitting = split_round_layers(network, 1) - 1;
    size_t too_many = network->layer_count;
    bool found = false;
    while (fitting + 1 < too_many) {
        size_t layers = (fitting + too_many) / 2;
        Layout trial = layout_of(planner, layers, MODEL_PREFILL_SIZE, context);
        if (fit(planner, &trial)) {
            *layout = trial;
            fitting = layers;
            found = true;
        } else {
            too_many = layers;
        }
    }
    return found;
}

// For a number of layers that must be: gives up large steps, and the usable context if it may.
static bool try_lean(Planner *planner, size_t gpu_layers, Layout *layout) {
    size_t context = usable_context(planner);
    if (context_is_open(planner)) {
        Layout lean = leanest(planner, gpu_layers, LEAN_PREFILL_SIZE, context);
        Sizes card = {SIZE_MAX, planner->room.gpu};
        context = size_max(planner_longest(planner, lean, context, card), 1);
    }
    for (size_t rows = MODEL_PREFILL_SIZE; rows >= LEAST_PREFILL_SIZE; rows /= 2) {
        *layout = layout_of(planner, gpu_layers, rows, context);
        if (fit(planner, layout)) {
            return true;
        }
    }
    return false;
}

static size_t least_layers(const Planner *planner) {
    const Model *model = planner->model;
    size_t unstated = model->options.has_gpu_spill ? SIZE_MAX : 1;
    size_t given = model->options.gpu_layers;
    return split_round_layers(&model->network, given ? given : unstated);
}

static bool fit_card(Planner *planner, Layout *layout) {
    const Model *model = planner->model;
    bool layers_are_open = !gpu_layout_is_given(&model->options);
    size_t layers = layers_are_open ? model->network.layer_count : least_layers(planner);
    if (try_unspilled(planner, layers, layout) || try_spilled(planner, layers, layout) ||
        (layers_are_open && try_fewer_layers(planner, layout))) {
        return true;
    }
    bool may_use_cpu = layers_are_open && model->gpu.is_auto;
    if (!may_use_cpu && try_lean(planner, least_layers(planner), layout)) {
        return true;
    }
    *layout = leanest(planner, least_layers(planner), MODEL_PREFILL_SIZE, usable_context(planner));
    return false;
}

// A prefill size should change no bit. So it gets the split that the usual size would, if it can.
static bool keep_usual_split(Planner *planner, Layout *layout) {
    size_t given = planner->prefill_size;
    Layout usual;
    planner->prefill_size = 0;
    bool found = given > 0 && fit_card(planner, &usual);
    planner->prefill_size = given;
    if (!found) {
        return false;
    }
    *layout = planner_layout(planner, given, usual.context);
    layout->split = usual.split;
    Sizes card = {SIZE_MAX, planner->room.gpu};
    layout->context = planner_longest(planner, *layout, usual.context, card);
    return layout->context >= size_min(usual.context, usable_context(planner));
}

static bool has_host_banks(const Planner *planner, Split split) {
    const Network *network = &planner->model->network;
    size_t gpu_banks = split_leanest(network, split.gpu_layers).host_banks - split.host_banks;
    return gpu_banks < network->bank_count;
}

// Streaming changes no bit, so it is decided once the split is.
static bool fit_host(Planner *planner, Layout *layout) {
    bool may_stream = has_host_banks(planner, layout->split);
    layout->streams_experts = may_stream && planner->model->options.stream_experts;
    if (planner_fits(planner, *layout, planner->room)) {
        return true;
    }
    layout->streams_experts = may_stream;
    return may_stream && planner_fits(planner, *layout, planner->room);
}

// State on the card pushes weights to the host, and state on the host takes room there itself.
static bool shorten_for_host(Planner *planner, Layout *layout) {
    size_t context = layout->context;
    while (context_is_open(planner) && context >= (size_t)2 * MODEL_PREFILL_SIZE) {
        context = size_round_up(context / 2, KV_PAGE_TOKENS);
        Layout shorter = layout_of(planner, layout->split.gpu_layers, MODEL_PREFILL_SIZE, context);
        if (fit(planner, &shorter) && fit_host(planner, &shorter)) {
            *layout = shorter;
            return true;
        }
    }
    return false;
}

// What is left over buys larger steps, more sequences a step, and more context.
static void use_the_rest(Planner *planner, Layout *layout) {
    Footprint footprint = planner_measure(planner, *layout);
    size_t host = planner_host_need(planner, &footprint, layout->context);
    size_t kept = excess(footprint.most_cache, footprint.least_cache);
    Sizes left = {excess(planner->room.host, size_add(host, kept)),
                  excess(planner->room.gpu, footprint.gpu.peak)};
    Sizes ample = {host + left.host / 4, footprint.gpu.peak + left.gpu / 4};

    Layout larger = *layout;
    larger.prefill_size =
        planner_layout(planner, MODEL_LARGE_PREFILL_SIZE, layout->context).prefill_size;
    if (layout->prefill_size == MODEL_GPU_PREFILL_SIZE && planner_fits(planner, larger, ample)) {
        *layout = larger;
    }
    larger = *layout;
    larger.outputs = size_min(layout->prefill_size, MOST_OUTPUTS);
    if (!spills(layout->split) && planner_fits(planner, larger, ample)) {
        *layout = larger;
    }
    if (context_is_open(planner)) {
        Sizes room = {host + less_spare(left.host), footprint.gpu.peak + less_spare(left.gpu)};
        size_t trained = planner->model->network.trained_context;
        layout->context =
            size_max(layout->context, planner_longest(planner, *layout, trained, room));
    }
}

bool gpu_layout_choose(Planner *planner, Layout *layout) {
    if (!(keep_usual_split(planner, layout) || fit_card(planner, layout)) ||
        !(fit_host(planner, layout) || shorten_for_host(planner, layout))) {
        return false;
    }
    use_the_rest(planner, layout);
    return true;
}

static bool reaches(Planner *planner, size_t gpu_layers, size_t context) {
    Layout layout = layout_of(planner, gpu_layers, LEAST_PREFILL_SIZE, context);
    return fit(planner, &layout) && fit_host(planner, &layout);
}

size_t gpu_layout_largest_context(Planner *planner, size_t gpu_layers, size_t most) {
    if (reaches(planner, gpu_layers, most)) {
        return most;
    }
    size_t fitting = 0;
    size_t too_many = size_div_up(most, KV_PAGE_TOKENS);
    while (fitting + 1 < too_many) {
        size_t pages = (fitting + too_many) / 2;
        *(reaches(planner, gpu_layers, pages * KV_PAGE_TOKENS) ? &fitting : &too_many) = pages;
    }
    return fitting * KV_PAGE_TOKENS;
}

static void explain_card(const Planner *planner, Plan *plan) {
    const ModelOptions *options = &planner->model->options;
    size_t layers = plan->layout.split.gpu_layers;
    bool is_free = !options->gpu_memory_limit || plan->gpu.limit < options->gpu_memory_limit;
    error_format(
        &plan->refusal, ERROR_MEMORY,
        "the GPU needs %zu MiB for the driver, the head and %zu layer%s at %zu tokens, but %s %zu MiB; %s%s%s%s%s, or use --device cpu",
        size_div_up(plan->gpu.peak, MIB), layers, layers == 1 ? "" : "s", plan->layout.context,
        is_free ? "the card has room for" : "its limit is", plan->gpu.limit / MIB,
        is_free ? "close other programs that use it" : "raise --gpu-mem-limit",
        options->gpu_layers > 1 ? ", lower --gpu-layers" : "",
        options->has_gpu_spill ? ", raise --gpu-spill" : "",
        options->context ? ", lower --ctx-size" : "",
        options->prefill_size ? ", lower --prefill-size" : "");
}

void gpu_layout_explain(Planner *planner, Plan *plan) {
    if (plan->gpu.peak > plan->gpu.limit) {
        explain_card(planner, plan);
        return;
    }
    size_t used = plan->limit - planner->room.host;
    size_t enough = size_div_up(size_add(used, planner_need(planner, plan->layout).host), MIB);
    error_format(
        &plan->refusal, ERROR_MEMORY,
        "with a GPU the model needs %zu MiB of RAM, for the driver and for %zu MiB of "
        "weights that are not on the card, but the limit is %zu MiB; raise --mem-limit to %zu%s",
        enough, size_div_up(plan->resident_weights, MIB), plan->limit / MIB, enough,
        plan->resident_weights > 0
            ? ", give it more of the GPU, or use a checkpoint quantized to fewer bits"
            : "");
}
