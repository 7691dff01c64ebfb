#include "models/coded_context.h"

#include "base/checked.h"
#include "models/loaded.h"

static size_t pages_cost(const ModelSide *side, KvCoding coding, size_t pages) {
    size_t size = side->page_sizes[coding][STATE_FULL];
    return size > 0 ? side->backend->cost(size, pages) : 0;
}

// What a card has to spare serves only this model, and absorbs the rounding of its slabs.
static bool pages_fit(const Model *model, KvCoding coding, size_t pages) {
    const ModelInfo *info = &model->info;
    size_t planned = size_div_up(info->context, KV_PAGE_TOKENS);
    const ModelSide *host = &model->sides[SIDE_HOST];
    const ModelSide *gpu = &model->sides[SIDE_GPU];
    size_t spare = model->plan.gpu.limit - model->plan.gpu.peak;
    return pages_cost(host, coding, pages) <= pages_cost(host, info->kv_coding, planned) &&
           pages_cost(gpu, coding, pages) <=
               size_add(pages_cost(gpu, info->kv_coding, planned), spare);
}

size_t coded_context(const Model *model, KvCoding coding) {
    size_t pages = size_div_up(model->info.context, KV_PAGE_TOKENS);
    while (pages > 0 && !pages_fit(model, coding, pages)) {
        pages--;
    }
    return size_min(pages * KV_PAGE_TOKENS, model->info.context);
}
