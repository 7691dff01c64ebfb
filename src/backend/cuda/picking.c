// Chooses tokens where the logits are. The launches are the same whatever the rows ask for, so one
// graph serves every mix of settings.
#include "backend/cuda/device.h"
#include "base/gumbel.h"

static Survey carve_survey(Carver *carver, size_t runs) {
    Rank *ranks = carve(carver, runs * sizeof *ranks);
    return (Survey){ranks, carve(carver, runs * sizeof(float))};
}

// Counts the row's adjustments, if the step has room for them.
static bool admit(const PickRequest *request, size_t *adjustments) {
    bool fits = *adjustments + request->adjustments.count <= PICK_MOST_ADJUSTMENTS;
    *adjustments += fits ? request->adjustments.count : 0;
    return fits;
}

static size_t count_adjustments(const Cuda *cuda, const Picking *picking) {
    if (cuda->rehearses) {
        return size_min(picking->rows * picking->vocabulary, PICK_MOST_ADJUSTMENTS);
    }
    size_t count = 0;
    for (size_t row = 0; row < picking->rows; row++) {
        admit(&picking->requests[row], &count);
    }
    return count;
}

// The requests, and then their adjustments.
static void fill_list(StepList list, const Picking *picking) {
    PickRequest *requests = list.unfilled;
    size_t adjustments = 0;
    for (size_t row = 0; row < picking->rows; row++) {
        const PickRequest *request = &picking->requests[row];
        size_t offset = picking->rows * sizeof *request + adjustments * sizeof(Adjustment);
        requests[row] = *request;
        if (!admit(request, &adjustments)) {
            requests[row].adjustments.count = 0;
            requests[row].choices = 0;
            requests[row].given = PICK_UNDECIDED;
        } else if (request->adjustments.count > 0) {
            memcpy((uint8_t *)list.unfilled + offset, request->adjustments.list,
                   request->adjustments.count * sizeof(Adjustment));
            requests[row].adjustments.list = (Adjustment *)((const uint8_t *)list.device + offset);
        }
    }
}

// Its length varies, so no other list of the step may come after it.
static const PickRequest *list_requests(Cuda *cuda, const Picking *picking) {
    static const char kind = 0;
    size_t size =
        picking->rows * sizeof(PickRequest) + count_adjustments(cuda, picking) * sizeof(Adjustment);
    StepList list = step_list(cuda, (ListKey){picking->requests, &kind, 0}, size);
    if (list.unfilled) {
        fill_list(list, picking);
    }
    return list.device;
}

void cuda_pick(Backend *backend, const Picking *picking) {
    Cuda *cuda = cuda_of(backend);
    size_t runs = size_div_up(picking->vocabulary, GUMBEL_BLOCK);
    PickTask task = {.logits = picking->logits,
                     .requests = list_requests(cuda, picking),
                     .scores = picking->scores,
                     .picks = picking->picks,
                     .vocabulary = (uint32_t)picking->vocabulary,
                     .runs = (uint32_t)runs};
    Carver carver = {cuda, AREA_SCRATCH, 0};
    task.own = carve_survey(&carver, picking->rows * runs);
    task.adjusted = carve_survey(&carver, picking->rows * runs);
    size_t parts = size_div_up(picking->vocabulary, SURVEY_TOKENS);
    launch_survey_logits(cuda, grid_of(parts, picking->rows, SURVEY_THREADS), &task);
    launch_pick_tokens(cuda, grid_of(picking->rows, 1, PICK_THREADS), &task);
}
