// Turns and resizes an image as its rows are decoded, so that a large one is never held whole.
// The bytes are those of torchvision's antialiased resize of the upright image.
#pragma once

#include "media/media.h"
#include "media/orientation.h"

typedef struct {
    Extent size; // As stored.
    Orientation orientation;
} ImageHeader;

typedef struct Resizer Resizer;

// It fills `pixels`, an upright RGB image of `size`.
Resizer *resizer_create(Budget *budget, ImageHeader source, Resample resample, Extent size,
                        uint8_t *pixels, Error *error);
// NULL is accepted.
void resizer_free(Resizer *resizer);

// Each takes the next stored row.
void resizer_add_rgb(Resizer *resizer, const uint8_t *row);
// It is laid over white, in place.
void resizer_add_rgba(Resizer *resizer, uint8_t *row);
