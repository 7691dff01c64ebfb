// WAV, FLAC, Ogg and MP3, as one channel at the rate that a tower wants.
#pragma once

#include "base/budget.h"
#include "base/slice.h"

// How many samples the file has at `rate`. More than `most` is an error.
bool sound_file_measure(Budget *budget, Slice file, size_t rate, size_t most, size_t *count,
                        Error *error);
// `count` is what was measured, and `samples` are zeroed.
bool sound_file_decode(Budget *budget, Slice file, size_t rate, float *samples, size_t count,
                       Error *error);
