// How a stored image must be turned to stand upright.
#pragma once

#include "base/slice.h"

typedef struct {
    size_t width, height;
} Extent;

// The mirrors are of the stored image's axes, and come first.
typedef struct {
    bool mirrors_x, mirrors_y, transposes;
} Orientation;

// EXIF data that is absent or damaged turns nothing.
Orientation orientation_from_exif(Slice exif);

static inline Extent extent_turned(Extent size, Orientation orientation) {
    return orientation.transposes ? (Extent){size.height, size.width} : size;
}
