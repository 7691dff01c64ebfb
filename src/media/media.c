#include "media/media.h"

#include "media/audio.h"
#include "media/image.h"

bool media_load(Budget *budget, MediaItem *item, Error *error) {
    if (!item->data && item->kind == MEDIA_IMAGE) {
        item->data = image_load(budget, item, error);
    } else if (!item->data) {
        item->data = audio_load(budget, item, error);
    }
    return item->data != NULL;
}

void media_unload(MediaItem *item) {
    budget_free(item->data);
    item->data = NULL;
}

void media_read_rows(const MediaItem *item, size_t first, size_t count, float *rows) {
    size_t width = item->row_width;
    if (item->kind == MEDIA_AUDIO) {
        memcpy(rows, (const float *)item->data + first * width, count * width * sizeof(float));
        return;
    }
    for (size_t i = 0; i < count; i++) {
        image_read_patch(item, first + i, rows + i * width);
    }
}
