// Log-mel frames of a clip, as Gemma 4's feature extractor makes them.
#pragma once

#include "media/media.h"

// Those that lie wholly within the clip, after half a frame of silence.
size_t spectrogram_frames(const AudioSettings *settings, size_t samples);

// The tower halves the frames twice.
static inline size_t spectrogram_tokens(size_t frames) {
    return (frames + 3) / 4;
}

// Writes [spectrogram_frames][mel_bins] values.
bool spectrogram_compute(Budget *budget, const AudioSettings *settings, const float *samples,
                         size_t count, float *frames, Error *error);
