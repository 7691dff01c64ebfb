// Chooses each row's experts, and groups the rows by expert.
#include "backend/cpu/arithmetic.h"
#include "backend/cpu/device.h"
#include "backend/cpu/routes.h"

#define ROWS_A_TASK 16

Routes cpu_routes(Backend *backend, const Experts *experts, size_t rows) {
    size_t choices = rows * experts->chosen;
    Routes routes = {.weights = cpu_of(backend)->areas[AREA_ROUTES].memory};
    routes.experts = (uint32_t *)(routes.weights + choices);
    routes.grouped = routes.experts + choices;
    routes.starts = routes.grouped + choices;
    routes.needed = routes.starts + experts->bank.count + 1;
    routes.uses = routes.needed + experts->bank.count;
    routes.needed_count = routes.uses + experts->bank.count;
    return routes;
}

void cpu_rehearse_route(Backend *backend, const Experts *experts, ExpertSource *source,
                        const float *scores, size_t rows) {
    (void)source;
    (void)scores;
    size_t words = 3 * rows * experts->chosen + 3 * experts->bank.count + 2;
    cpu_need_area(cpu_of(backend), AREA_ROUTES, words * sizeof(uint32_t));
}

// Best first, and the lower number on a tie.
static void choose_best(const float *scores, size_t count, uint32_t *best, size_t wanted) {
    for (size_t expert = 0; expert < count; expert++) {
        size_t place = size_min(expert, wanted);
        for (; place > 0 && scores[expert] > scores[best[place - 1]]; place--) {
            if (place < wanted) {
                best[place] = best[place - 1];
            }
        }
        if (place < wanted) {
            best[place] = (uint32_t)expert;
        }
    }
}

static void weigh(const Experts *experts, const float *scores, const uint32_t *best,
                  float *weights) {
    float factor = experts->score_factor * LOG2_E;
    float top = scores[best[0]];
    float total = 0;
    for (size_t rank = 0; rank < experts->chosen; rank++) {
        weights[rank] = power_of_two((scores[best[rank]] - top) * factor);
        total += experts->renormalize ? weights[rank] : 0;
    }
    for (size_t expert = 0; !experts->renormalize && expert < experts->bank.count; expert++) {
        total += power_of_two((scores[expert] - top) * factor);
    }
    for (size_t rank = 0; rank < experts->chosen; rank++) {
        float scale = experts->expert_scales ? experts->expert_scales[best[rank]] : 1;
        weights[rank] = weights[rank] / total * scale;
    }
}

typedef struct {
    const Experts *experts;
    const float *scores;
    size_t rows;
    Routes routes;
} RouteTasks;

static void route_rows(const void *context, size_t task, size_t worker) {
    (void)worker;
    const RouteTasks *tasks = context;
    const Experts *experts = tasks->experts;
    for (size_t row = task * ROWS_A_TASK; row < size_min(tasks->rows, (task + 1) * ROWS_A_TASK);
         row++) {
        const float *scores = tasks->scores + row * experts->bank.count;
        uint32_t *best = tasks->routes.experts + row * experts->chosen;
        choose_best(scores, experts->bank.count, best, experts->chosen);
        weigh(experts, scores, best, tasks->routes.weights + row * experts->chosen);
    }
}

static void group_by_expert(const Routes *routes, size_t choices, size_t count) {
    memset(routes->starts, 0, (count + 1) * sizeof *routes->starts);
    for (size_t choice = 0; choice < choices; choice++) {
        routes->starts[routes->experts[choice]]++;
    }
    uint32_t needed = 0;
    uint32_t end = 0;
    for (size_t expert = 0; expert <= count; expert++) {
        if (routes->starts[expert] > 0) {
            routes->needed[needed] = (uint32_t)expert;
            routes->uses[needed++] = routes->starts[expert];
        }
        end += routes->starts[expert];
        routes->starts[expert] = end;
    }
    *routes->needed_count = needed;
    // Filling each expert's share from its end moves the end back to the start.
    for (size_t choice = choices; choice-- > 0;) {
        routes->grouped[--routes->starts[routes->experts[choice]]] = (uint32_t)choice;
    }
}

void cpu_route(Backend *backend, const Experts *experts, ExpertSource *source, const float *scores,
               size_t rows) {
    Cpu *cpu = cpu_of(backend);
    Routes routes = cpu_routes(backend, experts, rows);
    thread_pool_run(cpu->pool, size_div_up(rows, ROWS_A_TASK), route_rows,
                    &(RouteTasks){experts, scores, rows, routes});
    group_by_expert(&routes, rows * experts->chosen, experts->bank.count);
    if (source) {
        source->request(source, &experts->bank, routes.needed, routes.uses, *routes.needed_count);
    }
}
