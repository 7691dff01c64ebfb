// Audio clips, from a file to the rows that a tower reads.
#include <math.h>

#include "fuzz.h"
#include "media/media.h"

// Low limits keep a run short, and let a small file pass them.
static const AudioSettings settings = {
    .sample_rate = 8000,
    .frame_length = 16,
    .hop_length = 16,
    .fft_length = 16,
    .mel_bins = 2,
    .max_samples = 2000,
    .max_frequency = 4000,
    .mel_floor = 1e-3,
    .input_scale = 1,
    .bin_deviation = {1, 1},
};

// NULL if the clip is refused.
static const float *load_rows(Trial *trial, MediaItem *item) {
    if (!media_load(trial->arena->budget, item, trial->error)) {
        fuzz_check_refusal(trial->error);
        return NULL;
    }
    size_t size = item->row_count * item->row_width * sizeof(float);
    float *rows = arena_alloc(trial->arena, size, trial->error);
    REQUIRE(rows);
    media_read_rows(item, 0, item->row_count, rows);
    media_unload(item);
    return rows;
}

void fuzz_sound(Trial *trial) {
    MediaItem item;
    if (!media_open_audio(trial->arena->budget, &settings, trial->input, &item, trial->error)) {
        fuzz_check_refusal(trial->error);
        return;
    }
    REQUIRE(item.sample_count <= settings.max_samples && item.token_count > 0);
    const float *first = load_rows(trial, &item);
    const float *second = load_rows(trial, &item);
    REQUIRE(!first == !second);
    for (size_t i = 0; first && i < item.row_count * item.row_width; i++) {
        REQUIRE(isfinite(first[i]) && first[i] == second[i]);
    }
}
