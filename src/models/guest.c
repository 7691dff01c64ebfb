#include "models/guest.h"

#include "base/checked.h"
#include "models/planner.h"

#define CARD_SHARE 3
// For the driver's own notes, which a dry run never opens. A host takes them from its requests'
// room.
#define SPARE_SIZE MIB

static void offer_card(Model *guest, const GpuOffer *hosts) {
    guest->gpu = *hosts;
    guest->gpu.is_auto = true;
    guest->gpu.limit = hosts->limit / CARD_SHARE / MIB * MIB;
    guest->gpu.card.total_size = guest->gpu.limit;
    guest->gpu.idle_driver_size = 0;
}

// Unlike a plan's peak, it counts memory that may never be touched, since it becomes the limit.
static bool measure_need(Model *guest, const Plan *plan, size_t *need, Error *error) {
    Planner planner = planner_start(guest, error);
    Footprint footprint = planner_measure(&planner, plan->layout);
    footprint.least_cache = plan->expert_cache;
    footprint.sequence = size_mul(footprint.sequence, size_max(guest->options.known_sequences, 1));
    *need = size_add(atomic_load(&guest->budget->used) + SPARE_SIZE,
                     planner_host_need(&planner, &footprint, plan->layout.context));
    return !planner.failed;
}

bool model_take_guest(Model *host, Model *guest, Error *error) {
    offer_card(guest, &host->gpu);
    guest->budget->limit = size_max(budget_left(host->budget), atomic_load(&guest->budget->used));
    Plan plan;
    size_t need;
    if (!plan_choose(guest, &plan, error)) {
        return false;
    }
    if (!plan.fits) {
        *error = plan.refusal;
        return false;
    }
    if (!measure_need(guest, &plan, &need, error) || !budget_charge(host->budget, need, error)) {
        return false;
    }
    guest->plan = plan;
    guest->budget->limit = need;
    guest->gpu_budget.limit = size_round_up(plan.gpu.peak, MIB);
    host->guest_size = need;
    host->guest_gpu_size = guest->gpu_budget.limit;
    host->gpu.limit -= host->guest_gpu_size;
    host->gpu_budget.limit = host->gpu.limit;
    return true;
}
