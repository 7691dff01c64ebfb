// Routed experts that are resident on the card. The host never learns which were chosen.
#include "backend/cuda/mlp.h"

// Up to here, few choices share an expert, and grouping them would cost more than it saves.
#define MOST_UNGROUPED_CHOICES 32
// Up to so many choices an expert, most of its groups would fill under half of a wide block.
#define MOST_USES_FOR_FEW 16

_Static_assert(ROUTING_MOST_CHOSEN == MAX_CHOSEN_EXPERTS, "the kernel holds every choice");

typedef struct {
    uint32_t choices;
    bool are_grouped;
    uint32_t group_tokens;
    uint32_t group_count; // Enough for any routing.
    uint32_t *experts;
    float *weights;
    uint32_t *grouped;
    TokenGroup *groups;
} Routes;

static Routes carve_routes(Cuda *cuda, const Experts *experts, size_t rows) {
    Carver area = {cuda, AREA_ROUTES, 0};
    size_t choices = rows * experts->chosen;
    Routes routes = {.choices = (uint32_t)choices, .are_grouped = choices > MOST_UNGROUPED_CHOICES};
    size_t count = experts->bank.count;
    size_t wide_tokens = choices <= MOST_USES_FOR_FEW * count ? WIDE_FEW_TOKENS : WIDE_TOKENS;
    routes.group_tokens = routes.are_grouped ? (uint32_t)wide_tokens : 1;
    routes.group_count = (uint32_t)size_min(choices, choices / routes.group_tokens + count);
    routes.experts = carve(&area, choices * sizeof *routes.experts);
    routes.weights = carve(&area, choices * sizeof *routes.weights);
    routes.grouped = carve(&area, choices * sizeof *routes.grouped);
    routes.groups = carve(&area, choices * sizeof *routes.groups);
    return routes;
}

static void group_choices(Cuda *cuda, const Experts *experts, const Routes *routes) {
    GroupTask task = {.experts = routes->experts,
                      .grouped = routes->grouped,
                      .groups = routes->groups,
                      .choices = routes->choices,
                      .count = (uint32_t)experts->bank.count,
                      .group_tokens = routes->group_tokens,
                      .group_count = routes->group_count};
    Grid grid = grid_of(1, 1, GROUP_THREADS);
    grid.shared_size = task.count * sizeof(uint32_t);
    launch_group_choices(cuda, grid, &task);
}

void cuda_route(Backend *backend, const Experts *experts, ExpertSource *source, const float *scores,
                size_t rows) {
    (void)source;
    Cuda *cuda = cuda_of(backend);
    Routes routes = carve_routes(cuda, experts, rows);
    ChooseTask task = {.scores = scores,
                       .expert_scales = experts->expert_scales,
                       .experts = routes.experts,
                       .weights = routes.weights,
                       .groups = routes.are_grouped ? NULL : routes.groups,
                       .rows = (uint32_t)rows,
                       .count = (uint32_t)experts->bank.count,
                       .chosen = (uint32_t)experts->chosen,
                       .renormalize = experts->renormalize,
                       .score_factor = experts->score_factor};
    launch_choose_experts(
        cuda, grid_of(size_div_up(rows, CHOOSE_WARPS), 1, (size_t)CHOOSE_WARPS * WARP_LANES),
        &task);
    if (routes.are_grouped) {
        group_choices(cuda, experts, &routes);
    }
    cuda->routes_settled = false;
}

// The other experts follow it, a block apart.
static GatedMlp first_expert(const Experts *experts) {
    const ExpertBank *bank = &experts->bank;
    GatedMlp mlp = {bank->matrices[EXPERT_GATE], bank->matrices[EXPERT_UP],
                    bank->matrices[EXPERT_DOWN], experts->nonlinearity};
    if (bank->blocks) {
        mlp.gate = expert_matrix(bank, bank->blocks, EXPERT_GATE);
        mlp.up = expert_matrix(bank, bank->blocks, EXPERT_UP);
        mlp.down = expert_matrix(bank, bank->blocks, EXPERT_DOWN);
    }
    return mlp;
}

void cuda_run_experts(Backend *backend, const Experts *experts, ExpertSource *source,
                      const Input *input, Destination out) {
    (void)source;
    Cuda *cuda = cuda_of(backend);
    Routes routes = carve_routes(cuda, experts, input->rows);
    GatedMlp mlp = first_expert(experts);
    size_t width = mlp.down.rows;
    Carver scratch = {cuda, AREA_SCRATCH, 0};
    float *results = carve(&scratch, size_mul(routes.choices, width * sizeof *results));
    ProductTask base = {.tokens = routes.choices,
                        .group_tokens = routes.group_tokens,
                        .group_count = routes.group_count,
                        .groups = routes.groups,
                        .grouped = routes.are_grouped ? routes.grouped : NULL,
                        .expert_size = experts->bank.block_size};
    mlp_launch(scratch, &mlp, input, &base, (Destination){results, false});
    CombineTask task = {.results = results,
                        .weights = routes.weights,
                        .out = out.values,
                        .width = (uint32_t)width,
                        .chosen = (uint32_t)experts->chosen,
                        .accumulate = out.accumulate};
    launch_combine_experts(
        cuda, grid_of(input->rows, size_div_up(width, COMBINE_THREADS), COMBINE_THREADS), &task);
}
