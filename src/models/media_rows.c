#include "models/media_rows.h"

#include "base/checked.h"

static bool lies_on_grid(const Model *model, const MediaItem *item) {
    return model->network.media.grid_positions && item->kind == MEDIA_IMAGE;
}

static size_t grid_columns(const MediaItem *item) {
    return item->grid_width / item->image->merge_size;
}

// An image on a grid takes only as many positions as its longer side has tokens.
static size_t lag_of(const Model *model, const MediaItem *item) {
    if (!lies_on_grid(model, item)) {
        return 0;
    }
    size_t columns = grid_columns(item);
    return item->token_count - size_max(columns, item->token_count / columns);
}

MediaRows media_rows_of(const Model *model, const Span *span) {
    MediaRows rows = {.model = model, .embeddings = span->embeddings};
    size_t start = sequence_length(span->sequence);
    for (size_t i = 0; i < span->media_count && !rows.reached; i++) {
        const PromptMedia *media = &span->media[i];
        if (prompt_media_end(media) <= start) {
            rows.lag += lag_of(model, &media->item);
        } else if (media->start < start + span->count) {
            rows.reached = media;
        }
    }
    return rows;
}

bool media_rows_check(const Model *model, const Span *span, Error *error) {
    const PromptMedia *reached = media_rows_of(model, span).reached;
    if (!reached) {
        return true;
    }
    size_t start = sequence_length(span->sequence);
    size_t end = start + span->count;
    bool has_next = reached + 1 < span->media + span->media_count;
    if (!span->embeddings || (has_next && reached[1].start < end)) {
        return error_set(error, ERROR_INVALID,
                         "a span reaches an image or a clip whose embeddings it lacks");
    }
    size_t item_end = prompt_media_end(reached);
    if (model_reads_two_way(&model->info, &reached->item) &&
        (start > reached->start || end - span->outputs + 1 < item_end || end < item_end)) {
        return error_set(error, ERROR_INVALID,
                         "a span must have all of an image, and only its last row can give logits");
    }
    return true;
}

bool media_rows_are_two_way(const Model *model, const Span *spans, size_t count) {
    for (const Span *span = spans; span < spans + count; span++) {
        const PromptMedia *reached = media_rows_of(model, span).reached;
        if (reached && model_reads_two_way(&model->info, &reached->item)) {
            return true;
        }
    }
    return false;
}

static Row place_within(const MediaRows *media, Row row) {
    const Model *model = media->model;
    const MediaItem *item = &media->reached->item;
    size_t index = row.slot - media->reached->start;
    row.token = model->network.media.token;
    row.embedding = media->embeddings + index * model->network.embedding->columns;
    if (lies_on_grid(model, item)) {
        row.position -= (uint32_t)index;
        row.grid = (GridPlace){(uint32_t)(index / grid_columns(item)),
                               (uint32_t)(index % grid_columns(item))};
    }
    if (model_reads_two_way(&model->info, item)) {
        row.last_visible = (uint32_t)(prompt_media_end(media->reached) - 1);
    }
    return row;
}

Row media_rows_place(const MediaRows *media, Row row) {
    row.position -= (uint32_t)media->lag;
    if (!media->reached || row.slot < media->reached->start) {
        return row;
    }
    if (row.slot < prompt_media_end(media->reached)) {
        return place_within(media, row);
    }
    row.position -= (uint32_t)lag_of(media->model, &media->reached->item);
    return row;
}
