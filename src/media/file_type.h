// What a file is, by its first bytes. Names and media types are often wrong.
#pragma once

#include "base/error.h"
#include "base/slice.h"

typedef enum {
    FILE_OTHER,
    FILE_JPEG,
    FILE_PNG,
    FILE_WEBP,
    FILE_SOUND, // One that libsndfile reads.
} FileFormat;

typedef struct {
    FileFormat format;
    const char *name; // NULL if it is unknown.
} FileType;

FileType file_type(Slice file);
// Writes an error that says what the file is and which formats are `wanted`.
void file_type_refuse(Slice file, const char *wanted, Error *error);
