#include "media/audio.h"

#include "media/sound_file.h"
#include "media/spectrogram.h"

static Digest digest_of(const AudioSettings *settings, Slice file) {
    const size_t sizes[] = {
        MEDIA_AUDIO,          settings->sample_rate, settings->frame_length,   settings->hop_length,
        settings->fft_length, settings->mel_bins,    settings->htk_preemphasis};
    const double numbers[] = {settings->min_frequency, settings->max_frequency, settings->mel_floor,
                              settings->input_scale, settings->preemphasis};
    Digest digest = digest_extend((Digest){0}, sizes, sizeof sizes);
    digest = digest_extend(digest, numbers, sizeof numbers);
    digest = digest_extend(digest, settings->bin_mean, sizeof settings->bin_mean);
    digest = digest_extend(digest, settings->bin_deviation, sizeof settings->bin_deviation);
    return digest_extend(digest, file.bytes, file.length);
}

bool media_open_audio(Budget *budget, const AudioSettings *settings, Slice file, MediaItem *item,
                      Error *error) {
    *item = (MediaItem){.kind = MEDIA_AUDIO, .file = file, .audio = settings};
    if (!sound_file_measure(budget, file, settings->sample_rate, settings->max_samples,
                            &item->sample_count, error)) {
        return false;
    }
    item->row_count = spectrogram_frames(settings, item->sample_count);
    if (item->row_count == 0) {
        return error_set(error, ERROR_INVALID, "the clip is too short to hear: it has %zu samples",
                         item->sample_count);
    }
    item->row_width = settings->mel_bins;
    item->token_count = spectrogram_tokens(item->row_count);
    item->digest = digest_of(settings, file);
    return true;
}

float *audio_load(Budget *budget, const MediaItem *item, Error *error) {
    size_t count = item->sample_count;
    size_t size = item->row_count * item->row_width * sizeof(float);
    float *samples = budget_alloc(budget, count * sizeof(float), error);
    float *rows = samples ? budget_alloc(budget, size, error) : NULL;
    bool ok =
        rows &&
        sound_file_decode(budget, item->file, item->audio->sample_rate, samples, count, error) &&
        spectrogram_compute(budget, item->audio, samples, count, rows, error);
    budget_free(samples);
    if (!ok) {
        budget_free(rows);
        return NULL;
    }
    return rows;
}
