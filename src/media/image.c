#include "media/image.h"

#include <math.h>

#include "base/checked.h"
#include "media/file_type.h"
#include "media/image_formats.h"

static const ImageFormat *const formats[] = {
    [FILE_JPEG] = &JPEG_FORMAT,
    [FILE_PNG] = &PNG_FORMAT,
    [FILE_WEBP] = &WEBP_FORMAT,
    [FILE_SOUND] = NULL,
};

static bool read_header(Budget *budget, Slice file, ImageHeader *header, Error *error) {
    const ImageFormat *format = formats[file_type(file).format];
    if (!format) {
        file_type_refuse(file, "JPEG, PNG or WebP", error);
        return false;
    }
    if (!format->read_header(budget, file, header, error)) {
        return false;
    }
    Extent size = header->size;
    if (size_max(size.width, size.height) > MEDIA_MAX_SIDE ||
        size.width * size.height > MEDIA_MAX_PIXELS) {
        return error_set(error, ERROR_INVALID,
                         "the image has %zux%zu pixels, and the limits are %d million in all and "
                         "%d a side",
                         size.width, size.height, MEDIA_MAX_PIXELS / 1000000, MEDIA_MAX_SIDE);
    }
    return true;
}

// These two give a size in tokens. They round as the reference does, operation for operation.
static Extent fill_tokens(const ImageSettings *settings, Extent size, size_t unit) {
    double area = (double)(settings->max_tokens * unit * unit);
    double factor = sqrt(area / (double)(size.width * size.height));
    Extent tokens = {(size_t)(factor * (double)size.width / (double)unit),
                     (size_t)(factor * (double)size.height / (double)unit)};
    if (tokens.height == 0) {
        return (Extent){size.width / size.height, 1};
    }
    return tokens.width == 0 ? (Extent){1, size.height / size.width} : tokens;
}

static Extent keep_size(const ImageSettings *settings, Extent size, size_t unit) {
    double most = (double)settings->max_pixels;
    if (settings->max_tokens < settings->max_pixels / (unit * unit)) {
        most = (double)(settings->max_tokens * unit * unit);
    }
    double least = fmin((double)settings->min_pixels, most);
    double width = (double)size.width;
    double height = (double)size.height;
    double side = (double)unit;
    Extent tokens = {(size_t)rint(width / side), (size_t)rint(height / side)};
    double area = (double)(tokens.width * tokens.height * unit * unit);
    if (area > most) {
        double shrink = sqrt(height * width / most);
        return (Extent){(size_t)(width / shrink / side), (size_t)(height / shrink / side)};
    }
    if (area < least) {
        double grow = sqrt(least / (height * width));
        return (Extent){(size_t)ceil(width * grow / side), (size_t)ceil(height * grow / side)};
    }
    return tokens;
}

// Rounding up can pass the limit, which the longer side then pays for.
static Extent count_tokens(const ImageSettings *settings, Extent size) {
    size_t unit = settings->patch_size * settings->merge_size;
    Extent tokens = settings->layout == IMAGE_LAYOUT_GEMMA ? fill_tokens(settings, size, unit)
                                                           : keep_size(settings, size, unit);
    size_t *shorter = tokens.width < tokens.height ? &tokens.width : &tokens.height;
    size_t *longer = tokens.width < tokens.height ? &tokens.height : &tokens.width;
    *shorter = size_max(size_min(*shorter, settings->max_tokens), 1);
    *longer = size_max(size_min(*longer, settings->max_tokens / *shorter), 1);
    return tokens;
}

static Digest digest_of(const MediaItem *item) {
    const ImageSettings *settings = item->image;
    const size_t sizes[] = {MEDIA_IMAGE,          settings->layout, settings->patch_size,
                            settings->merge_size, settings->frames, settings->resample,
                            item->grid_height,    item->grid_width};
    Digest digest = digest_extend((Digest){0}, sizes, sizeof sizes);
    digest = digest_extend(digest, settings->levels, sizeof settings->levels);
    return digest_extend(digest, item->file.bytes, item->file.length);
}

bool media_open_image(Budget *budget, const ImageSettings *settings, Slice file, MediaItem *item,
                      Error *error) {
    *item = (MediaItem){.kind = MEDIA_IMAGE, .file = file, .image = settings};
    ImageHeader header = {0};
    if (!read_header(budget, file, &header, error)) {
        return false;
    }
    Extent tokens = count_tokens(settings, extent_turned(header.size, header.orientation));
    item->token_count = tokens.width * tokens.height;
    item->grid_width = tokens.width * settings->merge_size;
    item->grid_height = tokens.height * settings->merge_size;
    item->row_count = item->grid_width * item->grid_height;
    item->row_width = 3 * settings->frames * settings->patch_size * settings->patch_size;
    item->digest = digest_of(item);
    return true;
}

uint8_t *image_load(Budget *budget, const MediaItem *item, Error *error) {
    ImageHeader header = {0};
    if (!read_header(budget, item->file, &header, error)) {
        return NULL;
    }
    size_t patch = item->image->patch_size;
    Extent size = {item->grid_width * patch, item->grid_height * patch};
    uint8_t *pixels = budget_alloc(budget, size_mul(size.width * 3, size.height), error);
    Resizer *resizer =
        pixels ? resizer_create(budget, header, item->image->resample, size, pixels, error) : NULL;
    const ImageFormat *format = formats[file_type(item->file).format];
    bool ok = resizer && format->decode(budget, item->file, resizer, error);
    resizer_free(resizer);
    if (!ok) {
        budget_free(pixels);
        return NULL;
    }
    return pixels;
}

void image_read_patch(const MediaItem *item, size_t index, float *values) {
    const ImageSettings *settings = item->image;
    bool is_planar = settings->layout == IMAGE_LAYOUT_QWEN;
    size_t side = settings->patch_size;
    size_t merge = is_planar ? settings->merge_size : 1;
    size_t block = index / (merge * merge);
    size_t blocks_across = item->grid_width / merge;
    size_t top = (block / blocks_across * merge + index / merge % merge) * side;
    size_t left = (block % blocks_across * merge + index % merge) * side;
    size_t stride = item->grid_width * side * 3;
    const uint8_t *corner = (const uint8_t *)item->data + top * stride + left * 3;
    size_t step = is_planar ? 1 : 3;
    for (size_t plane = 0; plane < 3 * settings->frames; plane++) {
        size_t channel = plane / settings->frames;
        const float *levels = settings->levels[channel];
        float *first = values + (is_planar ? plane * side * side : plane);
        for (size_t y = 0; y < side; y++) {
            for (size_t x = 0; x < side; x++) {
                first[(y * side + x) * step] = levels[corner[y * stride + x * 3 + channel]];
            }
        }
    }
}
