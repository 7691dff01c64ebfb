// media_driver image|audio FOLDER BUDGET FILE...
// Preprocesses each file by the folder's settings, and writes its rows to FILE.rows. A line
// for each gives its shape in JSON, then any error. It fails if the settings do, or if memory is
// not returned.
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "media/media.h"

typedef struct {
    bool is_image;
    ImageSettings image;
    AudioSettings audio;
} Settings;

static bool read_settings(Budget *budget, const char *folder, Settings *settings, Error *error) {
    Arena arena = {.budget = budget};
    Path path;
    const Json *config = path_format(&path, error, "%s/config.json", folder)
                             ? json_read_file(&arena, path.text, error)
                             : NULL;
    bool ok =
        config &&
        (settings->is_image ? image_settings_read(budget, folder, config, &settings->image, error)
                            : audio_settings_read(budget, folder, config, &settings->audio, error));
    arena_free(&arena);
    return ok;
}

static bool write_rows(Budget *budget, const MediaItem *item, const char *file, Error *error) {
    size_t size = item->row_count * item->row_width * sizeof(float);
    float *rows = budget_alloc(budget, size, error);
    if (!rows) {
        return false;
    }
    size_t half = item->row_count / 2;
    media_read_rows(item, 0, half, rows);
    media_read_rows(item, half, item->row_count - half, rows + half * item->row_width);
    Path path;
    bool ok = path_format(&path, error, "%s.rows", file) &&
              file_write_atomically(path.text, (Slice){(const char *)rows, size}, error);
    budget_free(rows);
    return ok;
}

// Only the library's own work is charged to `tested`.
static bool report(Budget *own, Budget *tested, const Settings *settings, const char *path) {
    Buffer file = {.budget = own};
    MediaItem item = {0};
    Error error = {0};
    bool ok = file_read_all(path, SIZE_MAX, &file, &error);
    Slice bytes = buffer_slice(&file);
    ok = ok &&
         (settings->is_image ? media_open_image(tested, &settings->image, bytes, &item, &error)
                             : media_open_audio(tested, &settings->audio, bytes, &item, &error));
    bool opened = ok;
    ok = ok && media_load(tested, &item, &error) && write_rows(own, &item, path, &error);
    media_unload(&item);
    buffer_free(&file);
    printf(
        "{\"opened\":%d,\"tokens\":%zu,\"width\":%zu,\"grid\":[%zu,%zu],\"lacks_memory\":%d}%s\n",
        opened, item.token_count, item.row_width, item.grid_height, item.grid_width,
        !ok && error.code == ERROR_MEMORY, ok ? "" : error.message);
    return atomic_load(&tested->used) == 0;
}

int main(int argc, char **argv) {
    if (argc < 4) {
        return 2;
    }
    Budget own;
    Budget tested;
    budget_init(&own, SIZE_MAX);
    budget_init(&tested, strtoull(argv[3], NULL, 10));
    Settings settings = {.is_image = strcmp(argv[1], "image") == 0};
    Error error;
    if (!read_settings(&own, argv[2], &settings, &error)) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    for (int i = 4; i < argc; i++) {
        if (!report(&own, &tested, &settings, argv[i])) {
            fprintf(stderr, "%s: memory was not returned\n", argv[i]);
            return 1;
        }
    }
    return 0;
}
