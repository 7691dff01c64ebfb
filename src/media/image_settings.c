#include "base/checked.h"
#include "media/processor_keys.h"

#define MAX_PATCH 256
#define MAX_MERGE 16
#define MAX_TOKENS ((size_t)1 << 20)
#define MAX_AREA ((size_t)1 << 32)

typedef struct {
    bool normalizes;
    double mean[3], deviation[3];
} Colours;

// A size that the processor and the tower both state. The tower's stands if only it does.
static size_t read_shared(Keys processor, const char *key, size_t of_tower) {
    size_t value = keys_count(processor, key, of_tower, MAX_PATCH);
    if (value != of_tower) {
        keys_fail(processor, ERROR_INVALID, key, "is %zu, but the tower's is %zu", value, of_tower);
    }
    return of_tower;
}

// In float32 and in torchvision's order, which scales the mean instead of the pixel.
static void read_levels(Keys processor, Colours colours, ImageSettings *settings) {
    double scale = keys_number(processor, "rescale_factor", 1.0 / 255, 1e-9, 1e9);
    if (!keys_flag(processor, "do_rescale", true)) {
        scale = 1;
    }
    colours.normalizes = keys_flag(processor, "do_normalize", colours.normalizes);
    if (colours.normalizes) {
        keys_numbers(processor, "image_mean", colours.mean, 3);
        keys_divisors(processor, "image_std", colours.deviation, 3);
    }
    for (size_t channel = 0; channel < 3; channel++) {
        float mean = (float)colours.mean[channel] * (float)(1 / scale);
        float deviation = (float)colours.deviation[channel] * (float)(1 / scale);
        for (size_t byte = 0; byte < 256; byte++) {
            settings->levels[channel][byte] =
                colours.normalizes ? ((float)byte - mean) / deviation : (float)byte * (float)scale;
        }
    }
}

static void read_gemma(Keys processor, Keys config, ImageSettings *settings) {
    Keys tower = keys_within(config, "vision_config");
    size_t patch = keys_count(tower, "patch_size", 16, MAX_PATCH);
    size_t merge = keys_count(tower, "pooling_kernel_size", 3, MAX_MERGE);
    settings->layout = IMAGE_LAYOUT_GEMMA;
    settings->patch_size = read_shared(processor, "patch_size", patch);
    settings->merge_size = read_shared(processor, "pooling_kernel_size", merge);
    settings->frames = 1;
    settings->max_tokens = keys_count(processor, "max_soft_tokens", 280, MAX_TOKENS);
    settings->placeholder = (Placeholder){
        .token = keys_token(config, "image_token_id", 258880),
        .begin = keys_token(config, "boi_token_id", 255999),
        .end = keys_token(config, "eoi_token_id", 258882),
    };
    read_levels(processor, (Colours){.deviation = {1, 1, 1}}, settings);
}

static void read_qwen(Keys processor, Keys config, ImageSettings *settings) {
    Keys tower = keys_within(config, "vision_config");
    size_t patch = keys_count(tower, "patch_size", 16, MAX_PATCH);
    size_t merge = keys_count(tower, "spatial_merge_size", 2, MAX_MERGE);
    size_t frames = keys_count(tower, "temporal_patch_size", 2, MAX_MERGE);
    settings->layout = IMAGE_LAYOUT_QWEN;
    settings->patch_size = read_shared(processor, "patch_size", patch);
    settings->merge_size = read_shared(processor, "merge_size", merge);
    settings->frames = read_shared(processor, "temporal_patch_size", frames);

    Keys size = keys_within(processor, "size");
    size_t least = keys_count(size, "shortest_edge", 3136, MAX_AREA);
    size_t most = keys_count(size, "longest_edge", 1003520, MAX_AREA);
    settings->min_pixels = keys_count(processor, "min_pixels", least, MAX_AREA);
    settings->max_pixels = keys_count(processor, "max_pixels", most, MAX_AREA);
    size_t tokens = settings->max_pixels / (patch * merge * patch * merge);
    settings->max_tokens = size_min(size_max(tokens, 1), MAX_TOKENS);
    settings->placeholder = (Placeholder){
        .token = keys_token(config, "image_token_id", 248056),
        .begin = MEDIA_NO_TOKEN,
        .end = MEDIA_NO_TOKEN,
    };
    Colours clip = {
        true, {0.48145466, 0.4578275, 0.40821073}, {0.26862954, 0.26130258, 0.27577711}};
    read_levels(processor, clip, settings);
}

static void read_resizing(Keys processor, ImageSettings *settings) {
    if (!keys_flag(processor, "do_resize", true)) {
        keys_fail(processor, ERROR_UNSUPPORTED, "do_resize", "must be true");
    }
    double resample = keys_number(processor, "resample", RESAMPLE_BICUBIC, 0, 5);
    if (resample != RESAMPLE_BILINEAR && resample != RESAMPLE_BICUBIC) {
        keys_fail(processor, ERROR_UNSUPPORTED, "resample", "must be 2 (bilinear) or 3 (bicubic)");
    }
    settings->resample = (Resample)resample;
}

bool image_settings_read(Budget *budget, const char *folder, const Json *config,
                         ImageSettings *settings, Error *error) {
    *settings = (ImageSettings){0};
    Arena arena = {.budget = budget};
    Keys processor = keys_of_processor(&arena, folder, "image_processor", error);
    Keys model = {config, "config.json", error};
    const Json *type = json_get(config, "model_type");
    Slice family = json_is(type, JSON_STRING) ? type->text : slice_of("");
    if (slice_starts_with(family, "gemma4")) {
        read_gemma(processor, model, settings);
    } else if (slice_starts_with(family, "qwen3_5")) {
        read_qwen(processor, model, settings);
    } else {
        keys_fail(model, ERROR_UNSUPPORTED, "model_type", "names no family that takes images");
    }
    read_resizing(processor, settings);
    arena_free(&arena);
    return keys_ok(model);
}
