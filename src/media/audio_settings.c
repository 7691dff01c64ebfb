#include <math.h>

#include "media/processor_keys.h"
#include "media/spectrogram.h"

// The reference cuts a clip off here: 30 seconds at its rate.
#define MAX_SAMPLES 480000

static size_t read_samples(Keys extractor, const char *key, double fallback, size_t sample_rate) {
    double milliseconds = keys_number(extractor, key, fallback, 1, 200);
    return (size_t)rint((double)sample_rate * milliseconds / 1000);
}

static void read_frames(Keys extractor, AudioSettings *settings) {
    settings->sample_rate = (size_t)keys_number(extractor, "sampling_rate", 16000, 4000, 96000);
    settings->frame_length = read_samples(extractor, "frame_length_ms", 20, settings->sample_rate);
    settings->hop_length = read_samples(extractor, "hop_length_ms", 10, settings->sample_rate);
    settings->fft_length = 1;
    while (settings->fft_length < settings->frame_length) {
        settings->fft_length *= 2;
    }
    if (keys_flag(extractor, "fft_overdrive", false)) {
        settings->fft_length *= 2;
    }
    settings->input_scale = keys_number(extractor, "input_scale_factor", 1, 1e-9, 1e9);
    settings->preemphasis = keys_number(extractor, "preemphasis", 0, 0, 1);
    settings->htk_preemphasis = keys_flag(extractor, "preemphasis_htk_flavor", true);
    settings->max_samples = MAX_SAMPLES;
    settings->max_tokens = spectrogram_tokens(spectrogram_frames(settings, MAX_SAMPLES));
}

static void read_bins(Keys extractor, AudioSettings *settings) {
    settings->mel_bins = keys_count(extractor, "feature_size", 128, MEDIA_MAX_MEL_BINS);
    settings->min_frequency = keys_number(extractor, "min_frequency", 0, 0, 1e6);
    settings->max_frequency = keys_number(extractor, "max_frequency", 8000, 0, 1e6);
    if (settings->max_frequency < settings->min_frequency + 1) {
        keys_fail(extractor, ERROR_INVALID, "max_frequency", "must be above min_frequency");
    }
    settings->mel_floor = keys_number(extractor, "mel_floor", 1e-3, 1e-30, 1e9);
    for (size_t bin = 0; bin < settings->mel_bins; bin++) {
        settings->bin_deviation[bin] = 1;
    }
    keys_numbers(extractor, "per_bin_mean", settings->bin_mean, settings->mel_bins);
    keys_divisors(extractor, "per_bin_stddev", settings->bin_deviation, settings->mel_bins);
}

// "dither" is not read. It adds random noise, and a clip must have the same bits every time.
bool audio_settings_read(Budget *budget, const char *folder, const Json *config,
                         AudioSettings *settings, Error *error) {
    *settings = (AudioSettings){0};
    Arena arena = {.budget = budget};
    Keys extractor = keys_of_processor(&arena, folder, "feature_extractor", error);
    Keys model = {config, "config.json", error};
    read_frames(extractor, settings);
    read_bins(extractor, settings);
    settings->placeholder = (Placeholder){
        .token = keys_token(model, "audio_token_id", 258881),
        .begin = keys_token(model, "boa_token_id", 256000),
        .end = keys_token(model, "eoa_token_id", keys_token(model, "eoa_token_index", 258883)),
    };
    arena_free(&arena);
    return keys_ok(model);
}
