// A clip's part of media_load. Its data is the rows themselves.
#pragma once

#include "media/media.h"

float *audio_load(Budget *budget, const MediaItem *item, Error *error);
