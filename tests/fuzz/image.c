// Images, and the EXIF data that turns them.
#include "fuzz.h"
#include "media/file_type.h"
#include "media/image_formats.h"

// A header of a few bytes can promise an image that takes seconds to decode.
#define MOST_PIXELS 4096
#define MOST_TOKENS 6
#define EXIF_LABEL "Exif\0"

static bool turn_alike(Orientation a, Orientation b) {
    return a.mirrors_x == b.mirrors_x && a.mirrors_y == b.mirrors_y && a.transposes == b.transposes;
}

static Orientation read_labelled(Trial *trial) {
    Buffer labelled = {.budget = trial->arena->budget};
    buffer_append(&labelled, EXIF_LABEL, sizeof EXIF_LABEL);
    buffer_append(&labelled, trial->input.bytes, trial->input.length);
    Orientation orientation = orientation_from_exif(buffer_slice(&labelled));
    buffer_free(&labelled);
    return orientation;
}

void fuzz_exif(Trial *trial) {
    Slice exif = trial->input;
    Orientation whole = orientation_from_exif(exif);
    REQUIRE(slice_starts_with(exif, "Exif") || turn_alike(read_labelled(trial), whole));
    exif.length = random_below(&trial->random, exif.length + 1);
    Orientation cut = orientation_from_exif(exif);
    REQUIRE(turn_alike(cut, whole) || turn_alike(cut, (Orientation){0}));
}

static const ImageFormat *format_of(Slice file) {
    if (file_type(file).format == FILE_JPEG) {
        return &JPEG_FORMAT;
    }
    return file_type(file).format == FILE_PNG ? &PNG_FORMAT : &WEBP_FORMAT;
}

static const uint8_t *decode_at_own_size(Trial *trial, ImageHeader header) {
    Budget *budget = trial->arena->budget;
    Extent size = extent_turned(header.size, header.orientation);
    uint8_t *pixels = arena_alloc(trial->arena, size.width * size.height * 3, trial->error);
    REQUIRE(pixels);
    Resizer *resizer = resizer_create(budget, header, RESAMPLE_BICUBIC, size, pixels, trial->error);
    REQUIRE(resizer);
    REQUIRE(format_of(trial->input)->decode(budget, trial->input, resizer, trial->error));
    resizer_free(resizer);
    return pixels;
}

static size_t upright_place(ImageHeader header, size_t stored_place) {
    Extent size = header.size;
    size_t x = stored_place % size.width;
    size_t y = stored_place / size.width;
    x = header.orientation.mirrors_x ? size.width - 1 - x : x;
    y = header.orientation.mirrors_y ? size.height - 1 - y : y;
    return header.orientation.transposes ? x * size.height + y : y * size.width + x;
}

static void check_turning(Trial *trial, ImageHeader header) {
    const uint8_t *upright = decode_at_own_size(trial, header);
    const uint8_t *stored = decode_at_own_size(trial, (ImageHeader){.size = header.size});
    for (size_t i = 0; i < header.size.width * header.size.height; i++) {
        REQUIRE(memcmp(stored + i * 3, upright + upright_place(header, i) * 3, 3) == 0);
    }
}

static void load_if_small(Trial *trial, MediaItem *item) {
    Budget *budget = trial->arena->budget;
    ImageHeader header = {0};
    REQUIRE(format_of(item->file)->read_header(budget, item->file, &header, trial->error));
    if (header.size.width * header.size.height > MOST_PIXELS) {
        return;
    }
    if (!media_load(budget, item, trial->error)) {
        fuzz_check_refusal(trial->error);
        return;
    }
    media_unload(item);
    check_turning(trial, header);
}

void fuzz_image(Trial *trial) {
    ImageSettings settings = {
        .layout = random_below(&trial->random, 2) ? IMAGE_LAYOUT_GEMMA : IMAGE_LAYOUT_QWEN,
        .patch_size = 2,
        .merge_size = 2,
        .frames = 1,
        .max_tokens = MOST_TOKENS,
        .min_pixels = 32,
        .max_pixels = MOST_PIXELS,
        .resample = RESAMPLE_BICUBIC,
    };
    MediaItem item;
    if (!media_open_image(trial->arena->budget, &settings, trial->input, &item, trial->error)) {
        fuzz_check_refusal(trial->error);
        return;
    }
    REQUIRE(item.token_count >= 1 && item.token_count <= MOST_TOKENS);
    load_if_small(trial, &item);
}
