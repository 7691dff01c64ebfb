// Images and audio clips, from an encoded file to the rows that a tower reads. The values are those
// of transformers' processors.
//
// A file's header is enough to build a prompt and to look it up in the cache, so decoding is a
// step of its own, which only an item that a tower will read has to take.
#pragma once

#include "base/digest.h"
#include "base/json.h"

#define MEDIA_MAX_PIXELS 210000000 // The largest phone cameras have 200 million.
#define MEDIA_MAX_SIDE 65500
#define MEDIA_MAX_MEL_BINS 256
#define MEDIA_NO_TOKEN (-1)

typedef enum {
    MEDIA_IMAGE,
    MEDIA_AUDIO,
    MEDIA_KIND_COUNT
} MediaKind;

// A template writes `token` once for an item. That becomes `begin`, `token` once for each of the
// tower's outputs, and `end`. Both are MEDIA_NO_TOKEN where the template writes its own.
typedef struct {
    int32_t token, begin, end;
} Placeholder;

typedef enum {
    // Fills max_tokens. Patches go row by row, and each is [y][x][channel].
    IMAGE_LAYOUT_GEMMA,
    // Keeps its size between min_pixels and max_pixels. Patches go by blocks of merge_size squared,
    // row by row both among and within blocks, and each is [channel][frame][y][x].
    IMAGE_LAYOUT_QWEN,
} ImageLayout;

typedef enum {
    RESAMPLE_BILINEAR = 2,
    RESAMPLE_BICUBIC = 3
} Resample; // Pillow's numbers.

typedef struct {
    ImageLayout layout;
    size_t patch_size;
    size_t merge_size; // A token stands for this many patches squared.
    size_t frames;     // How often a patch repeats the image: Qwen's temporal_patch_size, or 1.
    size_t max_tokens; // No image has more. It may be lowered, and images are then made smaller.
    size_t min_pixels, max_pixels;
    Resample resample;
    float levels[3][256]; // Each channel's bytes, rescaled and normalized.
    Placeholder placeholder;
} ImageSettings;

typedef struct {
    size_t sample_rate;
    size_t frame_length, hop_length, fft_length; // In samples.
    size_t mel_bins;
    size_t max_samples; // A longer clip is refused.
    size_t max_tokens;  // What such a clip becomes.
    double min_frequency, max_frequency, mel_floor;
    double input_scale, preemphasis;
    bool htk_preemphasis;
    double bin_mean[MEDIA_MAX_MEL_BINS], bin_deviation[MEDIA_MAX_MEL_BINS];
    Placeholder placeholder;
} AudioSettings;

// These read processor_config.json and preprocessor_config.json in a checkpoint's folder. Keys and
// files may be missing. `config` is the whole of config.json, which gives the family, the tokens
// and the tower's patches. Settings that are wrong, or that do not fit the tower, are
// ERROR_INVALID or ERROR_UNSUPPORTED.
bool image_settings_read(Budget *budget, const char *folder, const Json *config,
                         ImageSettings *settings, Error *error);
bool audio_settings_read(Budget *budget, const char *folder, const Json *config,
                         AudioSettings *settings, Error *error);

typedef struct {
    MediaKind kind;
    Digest digest;      // Of the file and the settings: equal digests mean equal rows.
    size_t token_count; // The tower's outputs.

    // The tower's input: patches, or frames of log-mel bins. There is no padding.
    size_t row_count, row_width;
    size_t grid_height, grid_width; // An image's size in patches.
    size_t sample_count;            // A clip's length at the settings' rate.

    // Borrowed, for as long as the item is used.
    Slice file;
    union {
        const ImageSettings *image;
        const AudioSettings *audio;
    };

    void *data; // Owned. NULL until media_load.
} MediaItem;

// These read the header and check the limits. A file that cannot be used is ERROR_INVALID or
// ERROR_UNSUPPORTED, here or in media_load.
bool media_open_image(Budget *budget, const ImageSettings *settings, Slice file, MediaItem *item,
                      Error *error);
bool media_open_audio(Budget *budget, const AudioSettings *settings, Slice file, MediaItem *item,
                      Error *error);

// Decodes and preprocesses the file, unless that has been done.
bool media_load(Budget *budget, MediaItem *item, Error *error);
// The item can be loaded again.
void media_unload(MediaItem *item);

// Writes [count][row_width] values of a loaded item: transformers' pixel_values or input_features.
void media_read_rows(const MediaItem *item, size_t first, size_t count, float *rows);
