#include "media/resizer.h"

#include <math.h>

#include "base/checked.h"

#define MAX_PRECISION 22
#define BLOCK 32 // Bytes of a row that are blended together, which compilers can vectorize.

// The source pixels that make one output pixel.
typedef struct {
    size_t first, count;
    int16_t *weights;
} Window;

// One axis of the stored image.
typedef struct {
    size_t inputs, outputs;
    Resample resample;
    double scale, support;
    size_t most_taps;
    int precision; // A weight of one is 1 << precision.
    Window *windows;
} Axis;

// Each pass rounds to bytes, so their order matters. The upright image's rows are resized first,
// and those of a transposed one are the stored columns.
struct Resizer {
    Arena arena;
    Orientation orientation;
    Axis across, down;
    size_t rows_in, rows_out;
    size_t ring_stride;
    uint8_t *ring; // The last down.most_taps rows.
    uint8_t *blended, *narrowed;
    uint8_t *pixels;
};

static double filter(Resample resample, double distance) {
    const double a = -0.5;
    double x = fabs(distance);
    if (resample == RESAMPLE_BILINEAR) {
        return x < 1 ? 1 - x : 0;
    }
    if (x < 1) {
        return ((a + 2) * x - (a + 3)) * x * x + 1;
    }
    return x < 2 ? ((a * x - 5 * a) * x + 8 * a) * x - 4 * a : 0;
}

// Writes the window's weights, which sum to one, to `exact`.
static Window weigh(const Axis *axis, size_t output, double *exact) {
    double center = axis->scale * ((double)output + 0.5);
    double inverse = axis->scale >= 1 ? 1 / axis->scale : 1;
    size_t first = (size_t)fmax(center - axis->support + 0.5, 0);
    size_t end = size_min((size_t)(center + axis->support + 0.5), axis->inputs);
    Window window = {.first = first, .count = size_min(end - first, axis->most_taps)};
    double total = 0;
    for (size_t i = 0; i < window.count; i++) {
        exact[i] = filter(axis->resample, ((double)(first + i) - center + 0.5) * inverse);
        total += exact[i];
    }
    for (size_t i = 0; i < window.count; i++) {
        exact[i] /= total;
    }
    return window;
}

// As many bits as leave the largest weight within an int16.
static int choose_precision(const Axis *axis, double *exact) {
    double largest = 0;
    for (size_t output = 0; output < axis->outputs; output++) {
        Window window = weigh(axis, output, exact);
        for (size_t i = 0; i < window.count; i++) {
            largest = fmax(largest, exact[i]);
        }
    }
    int precision = 0;
    while (precision < MAX_PRECISION && 0.5 + largest * (2 << precision) < 1 << 15) {
        precision++;
    }
    return precision;
}

// Rounding is not symmetric, so a mirrored axis takes the upright one's windows, reversed.
static bool plan_axis(Arena *arena, Axis *axis, bool is_mirrored, Error *error) {
    axis->scale = (double)axis->inputs / (double)axis->outputs;
    axis->support = (axis->resample == RESAMPLE_BILINEAR ? 1 : 2) * fmax(axis->scale, 1);
    axis->most_taps = size_min((size_t)ceil(axis->support) * 2 + 1, axis->inputs);
    axis->windows = arena_alloc(arena, axis->outputs * sizeof(Window), error);
    double *exact = arena_alloc(arena, axis->most_taps * sizeof *exact, error);
    int16_t *weights = arena_alloc(arena, axis->outputs * axis->most_taps * sizeof *weights, error);
    if (!axis->windows || !exact || !weights) {
        return false;
    }
    axis->precision = choose_precision(axis, exact);
    for (size_t output = 0; output < axis->outputs; output++) {
        Window window = weigh(axis, output, exact);
        window.weights = weights + output * axis->most_taps;
        for (size_t i = 0; i < window.count; i++) {
            double weight = exact[is_mirrored ? window.count - 1 - i : i] * (1 << axis->precision);
            window.weights[i] = (int16_t)(weight < 0 ? weight - 0.5 : weight + 0.5);
        }
        if (is_mirrored) {
            window.first = axis->inputs - window.first - window.count;
        }
        axis->windows[is_mirrored ? axis->outputs - 1 - output : output] = window;
    }
    return true;
}

static bool allocate_rows(Resizer *resizer, Error *error) {
    const Axis *across = &resizer->across;
    size_t width = resizer->orientation.transposes ? across->inputs : across->outputs;
    size_t stride = size_round_up(width * 3, BLOCK);
    resizer->ring_stride = stride;
    resizer->ring = arena_alloc(&resizer->arena, resizer->down.most_taps * stride, error);
    resizer->blended = arena_alloc(&resizer->arena, stride, error);
    resizer->narrowed = arena_alloc(&resizer->arena, across->outputs * 3, error);
    return resizer->ring && resizer->blended && resizer->narrowed;
}

Resizer *resizer_create(Budget *budget, ImageHeader source, Resample resample, Extent size,
                        uint8_t *pixels, Error *error) {
    Resizer *resizer = budget_alloc(budget, sizeof *resizer, error);
    if (!resizer) {
        return NULL;
    }
    Extent target = extent_turned(size, source.orientation);
    *resizer = (Resizer){
        .arena = {.budget = budget},
        .orientation = source.orientation,
        .across = {.inputs = source.size.width, .outputs = target.width, .resample = resample},
        .down = {.inputs = source.size.height, .outputs = target.height, .resample = resample},
        .pixels = pixels,
    };
    if (!plan_axis(&resizer->arena, &resizer->across, source.orientation.mirrors_x, error) ||
        !plan_axis(&resizer->arena, &resizer->down, source.orientation.mirrors_y, error) ||
        !allocate_rows(resizer, error)) {
        resizer_free(resizer);
        return NULL;
    }
    return resizer;
}

void resizer_free(Resizer *resizer) {
    if (resizer) {
        arena_free(&resizer->arena);
        budget_free(resizer);
    }
}

static uint8_t to_byte(int32_t sum, int precision) {
    int32_t value = (sum + (1 << precision >> 1)) >> precision;
    return (uint8_t)(value < 0 ? 0 : value > 255 ? 255 : value);
}

static void resize_row(const Axis *axis, const uint8_t *row, uint8_t *resized) {
    for (size_t x = 0; x < axis->outputs; x++) {
        Window window = axis->windows[x];
        const uint8_t *pixel = row + window.first * 3;
        int32_t red = 0;
        int32_t green = 0;
        int32_t blue = 0;
        for (size_t i = 0; i < window.count; i++, pixel += 3) {
            red += window.weights[i] * pixel[0];
            green += window.weights[i] * pixel[1];
            blue += window.weights[i] * pixel[2];
        }
        resized[x * 3] = to_byte(red, axis->precision);
        resized[x * 3 + 1] = to_byte(green, axis->precision);
        resized[x * 3 + 2] = to_byte(blue, axis->precision);
    }
}

static void blend_rows(Resizer *resizer, Window window) {
    size_t slots = resizer->down.most_taps;
    size_t first_slot = window.first % slots;
    int precision = resizer->down.precision;
    for (size_t start = 0; start < resizer->ring_stride; start += BLOCK) {
        int32_t sums[BLOCK] = {0};
        size_t slot = first_slot;
        for (size_t i = 0; i < window.count; i++) {
            const uint8_t *bytes = resizer->ring + slot * resizer->ring_stride + start;
            for (size_t k = 0; k < BLOCK; k++) {
                sums[k] += window.weights[i] * bytes[k];
            }
            slot = slot + 1 < slots ? slot + 1 : 0;
        }
        uint8_t *blended = resizer->blended + start;
        for (size_t k = 0; k < BLOCK; k++) {
            blended[k] = to_byte(sums[k], precision);
        }
    }
}

static void place_row(Resizer *resizer, const uint8_t *row) {
    Orientation orientation = resizer->orientation;
    size_t width = resizer->across.outputs;
    size_t height = resizer->down.outputs;
    size_t y = orientation.mirrors_y ? height - 1 - resizer->rows_out : resizer->rows_out;
    for (size_t i = 0; i < width; i++) {
        size_t x = orientation.mirrors_x ? width - 1 - i : i;
        size_t place = orientation.transposes ? x * height + y : y * width + x;
        memcpy(resizer->pixels + place * 3, row + i * 3, 3);
    }
}

void resizer_add_rgb(Resizer *resizer, const uint8_t *row) {
    bool transposes = resizer->orientation.transposes;
    uint8_t *slot =
        resizer->ring + resizer->rows_in++ % resizer->down.most_taps * resizer->ring_stride;
    if (transposes) {
        memcpy(slot, row, resizer->across.inputs * 3);
    } else {
        resize_row(&resizer->across, row, slot);
    }
    for (; resizer->rows_out < resizer->down.outputs; resizer->rows_out++) {
        Window window = resizer->down.windows[resizer->rows_out];
        if (window.first + window.count > resizer->rows_in) {
            break;
        }
        blend_rows(resizer, window);
        if (transposes) {
            resize_row(&resizer->across, resizer->blended, resizer->narrowed);
        }
        place_row(resizer, transposes ? resizer->narrowed : resizer->blended);
    }
}

void resizer_add_rgba(Resizer *resizer, uint8_t *row) {
    for (size_t x = 0; x < resizer->across.inputs; x++) {
        unsigned alpha = row[x * 4 + 3];
        for (size_t channel = 0; channel < 3; channel++) {
            unsigned shade = (255u - row[x * 4 + channel]) * alpha;
            row[x * 3 + channel] = (uint8_t)(255 - (shade + 127) / 255);
        }
    }
    resizer_add_rgb(resizer, row);
}
