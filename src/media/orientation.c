#include "media/orientation.h"

#include "base/checked.h"

#define ORIENTATION_TAG 0x112
#define TYPE_SHORT 3
#define ENTRY_SIZE 12

static const Orientation by_value[] = {
    [2] = {.mirrors_x = true},
    [3] = {.mirrors_x = true, .mirrors_y = true},
    [4] = {.mirrors_y = true},
    [5] = {.transposes = true},
    [6] = {.mirrors_y = true, .transposes = true},
    [7] = {.mirrors_x = true, .mirrors_y = true, .transposes = true},
    [8] = {.mirrors_x = true, .transposes = true},
};

// 0 beyond the end.
static size_t read_number(Slice tiff, size_t offset, size_t size) {
    size_t number = 0;
    for (size_t i = 0; i < size && offset + size <= tiff.length; i++) {
        size_t place = tiff.bytes[0] == 'M' ? i : size - 1 - i;
        number = number << 8 | (uint8_t)tiff.bytes[offset + place];
    }
    return number;
}

Orientation orientation_from_exif(Slice exif) {
    bool has_label = exif.length >= 6 && slice_starts_with(exif, "Exif");
    Slice tiff = has_label ? (Slice){exif.bytes + 6, exif.length - 6} : exif;
    size_t directory = read_number(tiff, 4, 4);
    size_t count = read_number(tiff, directory, 2);
    for (size_t i = 0; i < count; i++) {
        size_t entry = directory + 2 + i * ENTRY_SIZE;
        if (read_number(tiff, entry, 2) == ORIENTATION_TAG) {
            size_t size = read_number(tiff, entry + 2, 2) == TYPE_SHORT ? 2 : 4;
            size_t value = read_number(tiff, entry + 8, size);
            return by_value[value < COUNT_OF(by_value) ? value : 0];
        }
    }
    return (Orientation){0};
}
