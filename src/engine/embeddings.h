// What a choice holds of the image or clip that it reads next. It belongs to the engine's thread.
#pragma once

#include "engine/engine.h"
#include "models/encoding.h"

// Start one zeroed.
typedef struct {
    PromptMedia *media; // NULL if it holds nothing.
    float *values;
    bool is_ready;
    uint64_t ticket; // The encoder's, while that works on it.
    TowerWork work;
} Embeddings;

// For a sequence at `position`. Drops those that it has passed. If a step could reach another item
// before `stop`, it takes the memory for that one's and for its tower.
bool embeddings_reserve(Embeddings *embeddings, Budget *budget, Model *model,
                        const JobRequest *request, size_t position, size_t stop, Error *error);
void embeddings_drop(Embeddings *embeddings);

static inline bool embeddings_are_awaited(const Embeddings *embeddings) {
    return embeddings->media && !embeddings->is_ready;
}

// Where a span from `start` ends, if it would like to end at `end`: before any item that is not
// ready, and outside one that is read both ways. To take that whole, it may go on until `utmost`.
size_t embeddings_end_span(const Embeddings *embeddings, const JobRequest *request,
                           const ModelInfo *model, size_t start, size_t end, size_t utmost);
