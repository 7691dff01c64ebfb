// The decoders. Their pixels are Pillow's: no colour profile or gamma is applied.
#pragma once

#include "media/resizer.h"

typedef struct {
    bool (*read_header)(Budget *budget, Slice file, ImageHeader *header, Error *error);
    // Gives the resizer every row, from the top.
    bool (*decode)(Budget *budget, Slice file, Resizer *resizer, Error *error);
} ImageFormat;

extern const ImageFormat JPEG_FORMAT, PNG_FORMAT, WEBP_FORMAT;
