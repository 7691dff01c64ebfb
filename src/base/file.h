// Files and paths. Every error names the path.
#pragma once

#include <limits.h>
#include <stdint.h>

#include "base/buffer.h"

typedef struct {
    char text[PATH_MAX];
} Path;

PRINTF_LIKE(3) bool path_format(Path *path, Error *error, const char *format, ...);
// Whether a name from a manifest stays inside the folder that it is joined to: not empty, not
// absolute, and with no "..", backslash or control character.
bool path_is_contained(Slice name);

typedef enum {
    PATH_FILE,
    PATH_FOLDER,
    PATH_NEITHER, // Nothing, or a thing such as a pipe.
    PATH_UNKNOWN, // The system would not say, and errno has the cause.
} PathKind;

// These follow links.
PathKind path_kind(const char *path);
bool path_is_file(const char *path);
bool path_is_folder(const char *path);
// For a file that is optional: one that cannot be examined is not passed over, so that opening it
// reports the cause.
bool path_may_be_file(const char *path);
// Tells whether there is such a name, even of a broken link. It fails if that cannot be told.
bool path_check_name(const char *path, bool *exists, Error *error);

// Creates the folder and its parents.
bool folder_create(const char *path, Error *error);
// Bytes of the files under a folder. Links inside it are not followed. What cannot be read is 0.
uint64_t folder_size(const char *path);
// Deletes a folder and all in it, and adds the bytes to `*freed`. Of a link, only the link goes.
bool folder_remove(const char *path, uint64_t *freed, Error *error);
// Bytes that this user can still write under an existing folder.
bool folder_free_space(const char *path, uint64_t *bytes, Error *error);

// Appends a whole file, or a pipe, of at most `limit` bytes.
bool file_read_all(const char *path, size_t limit, Buffer *out, Error *error);
// The same for text, which comes out as saved_text_decode leaves it. Every text that a person
// supplies goes through one of these two.
bool file_read_text(const char *path, size_t limit, Buffer *out, Error *error);
bool file_read_standard_input(size_t limit, Buffer *out, Error *error);
// Writes all of `contents` to an open file. `path` is for the message.
bool file_write(int file, const char *path, Slice contents, Error *error);
// Writes beside `path` and renames, so that a reader sees the old contents or the new.
bool file_write_atomically(const char *path, Slice contents, Error *error);
