// An image's part of media_load. Its data is the upright, resized image: [y][x][channel] bytes.
#pragma once

#include "media/media.h"

uint8_t *image_load(Budget *budget, const MediaItem *item, Error *error);
void image_read_patch(const MediaItem *item, size_t index, float *values);
