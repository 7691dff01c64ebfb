#include "engine/embeddings.h"

#include "base/checked.h"
#include "engine/job_media.h"

void embeddings_drop(Embeddings *embeddings) {
    budget_free(embeddings->values);
    *embeddings = (Embeddings){0};
}

// Waiting for the tower before the text that leads up to an item saves that text a step of its own.
bool embeddings_reserve(Embeddings *embeddings, Budget *budget, Model *model,
                        const JobRequest *request, size_t position, size_t stop, Error *error) {
    PromptMedia *next = job_media_next(request, position);
    if (next == embeddings->media) {
        return true;
    }
    embeddings_drop(embeddings);
    if (!next || next->start >= size_min(stop, position + model_info(model)->prefill_size)) {
        return true;
    }
    if (model_reserve_tower(model, next->item.kind, error)) {
        embeddings->values = budget_alloc(budget, model_embeddings_size(model, &next->item), error);
    }
    embeddings->media = embeddings->values ? next : NULL;
    return embeddings->values != NULL;
}

size_t embeddings_end_span(const Embeddings *embeddings, const JobRequest *request,
                           const ModelInfo *model, size_t start, size_t end, size_t utmost) {
    const PromptMedia *held = embeddings->is_ready ? embeddings->media : NULL;
    const PromptMedia *lacking = job_media_next(request, held ? prompt_media_end(held) : start);
    if (lacking) {
        end = size_min(end, size_max(lacking->start, start));
    }
    if (!held || !model_reads_two_way(model, &held->item) || end <= held->start ||
        end >= prompt_media_end(held)) {
        return end;
    }
    return start == held->start && prompt_media_end(held) <= utmost ? prompt_media_end(held)
                                                                    : held->start;
}
