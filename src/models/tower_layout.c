// Finds room for the towers. The text model is planned first, and a tower that was only detected
// gets no memory that would change the text's bits, have its experts streamed or leave it a short
// context. The aims, in order: both towers, on the GPU, with images at their full size.
#include "models/planner.h"

// Images are made smaller to save memory, but not below this.
#define LEAST_IMAGE_TOKENS 1024
// An image is made to fit this part of the context.
#define IMAGES_A_CONTEXT 2

typedef struct {
    const Plan *text; // Without towers.
    bool insists;     // Any plan that fits will do.
} Demand;

static bool same_split(Split a, Split b) {
    return a.gpu_layers == b.gpu_layers && a.host_tables == b.host_tables &&
           a.host_banks == b.host_banks && a.host_mlps == b.host_mlps;
}

static bool meets(const Plan *plan, Demand demand) {
    Layout layout = plan->layout;
    Layout text = demand.text->layout;
    return plan->fits &&
           (demand.insists || (same_split(layout.split, text.split) &&
                               layout.streams_experts == text.streams_experts &&
                               layout.context >= size_min(text.context, PLAN_SHORT_CONTEXT)));
}

static bool try_side(Planner *planner, TowerLayout towers, Side side, Demand demand, Plan *plan) {
    size_t *tokens = &towers.tokens[MEDIA_IMAGE];
    size_t least = planner->model->options.image_tokens ? *tokens : LEAST_IMAGE_TOKENS;
    towers.side = side;
    for (;; *tokens = size_max(*tokens / 2, least)) {
        planner->towers = towers;
        planner_choose(planner, plan);
        if (meets(plan, demand) || *tokens <= least) {
            return meets(plan, demand);
        }
    }
}

// On the host, the towers are likelier to leave the text's placement alone.
static bool try_towers(Planner *planner, TowerLayout towers, Demand demand, Plan *plan) {
    bool has_gpu = demand.text->layout.split.gpu_layers > 0;
    return (has_gpu && !demand.insists && try_side(planner, towers, SIDE_GPU, demand, plan)) ||
           try_side(planner, towers, SIDE_HOST, demand, plan) ||
           (has_gpu && demand.insists && try_side(planner, towers, SIDE_GPU, demand, plan));
}

static TowerLayout wanted_towers(const Model *model, size_t context) {
    const Senses *senses = &model->senses;
    TowerLayout towers = {0};
    for (MediaKind kind = 0; kind < MEDIA_KIND_COUNT; kind++) {
        towers.tokens[kind] = senses->of[kind].tower ? senses->of[kind].most_tokens : 0;
    }
    if (!model->options.image_tokens) {
        towers.tokens[MEDIA_IMAGE] =
            size_min(towers.tokens[MEDIA_IMAGE], size_div_up(context, IMAGES_A_CONTEXT));
    }
    return towers;
}

static bool is_empty(TowerLayout towers) {
    return towers.tokens[MEDIA_IMAGE] + towers.tokens[MEDIA_AUDIO] == 0;
}

// False if all that is left is required.
static bool drop_tower(const ModelOptions *options, TowerLayout *towers) {
    for (size_t kind = MEDIA_KIND_COUNT; kind-- > 0;) {
        if (towers->tokens[kind] > 0 && options->towers[kind] != TOWER_REQUIRED) {
            towers->tokens[kind] = 0;
            return true;
        }
    }
    return false;
}

void tower_layout_add(Planner *planner, Plan *plan) {
    const Plan text = *plan;
    TowerLayout towers = wanted_towers(planner->model, text.layout.context);
    do {
        if (text.fits && !is_empty(towers) &&
            try_towers(planner, towers, (Demand){.text = &text}, plan)) {
            return;
        }
    } while (drop_tower(&planner->model->options, &towers));
    if (is_empty(towers)) {
        *plan = text;
    } else if (!try_towers(planner, towers, (Demand){&text, .insists = true}, plan)) {
        error_format_prefix(&plan->refusal, "with the towers that --vision or --audio asks for");
    }
}
