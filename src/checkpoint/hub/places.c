#include "checkpoint/hub/places.h"

#include <dirent.h>

#include "checkpoint/hub/environment.h"

#define LONGEST_ID_PART 96
#define ID_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."

// The length of the owner or model name that `text` starts with, or 0.
static size_t id_part_length(const char *text) {
    size_t length = strspn(text, ID_CHARACTERS);
    bool is_valid = length > 0 && length <= LONGEST_ID_PART && !strchr("-.", text[0]) &&
                    !strchr("-.", text[length - 1]);
    return is_valid ? length : 0;
}

// The hub's own rules. "--" separates the parts in the cache's folder names.
bool places_is_id(const char *id) {
    size_t length = id_part_length(id);
    if (length > 0 && id[length] == '/') {
        size_t second = id_part_length(id + length + 1);
        length += second > 0 ? second + 1 : 0;
    }
    return length > 0 && id[length] == '\0' && !strstr(id, "--") && !strstr(id, "..");
}

bool places_has_weights(const char *folder) {
    DIR *listing = opendir(folder);
    if (!listing) {
        return false;
    }
    bool found = false;
    for (const struct dirent *entry; !found && (entry = readdir(listing));) {
        found = slice_ends_with(slice_of(entry->d_name), ".safetensors");
    }
    closedir(listing);
    return found;
}

static bool holds_model(const Path *folder) {
    Path config;
    Error ignored;
    return path_format(&config, &ignored, "%s/config.json", folder->text) &&
           path_is_file(config.text) && places_has_weights(folder->text);
}

void places_find(const Cache *cache, const char *id, Places *places) {
    static const char *const plain_layouts[PLACES_MOST - 1] = {"%s/models/%s", "%s/%s"};
    places->count = 0;
    if (path_is_folder(cache->folder.text)) {
        places->folders[places->count++] = cache->folder;
    }
    for (size_t i = 0; i < PLACES_MOST - 1; i++) {
        Path *folder = &places->folders[places->count];
        Error ignored;
        places->count += environment_cache_folder(folder, &ignored) &&
                         path_format(folder, &ignored, plain_layouts[i], folder->text, id) &&
                         holds_model(folder);
    }
}

bool places_find_plain_copy(const Cache *cache, const char *id, Path *folder) {
    Places places;
    places_find(cache, id, &places);
    for (size_t i = 0; i < places.count; i++) {
        if (holds_model(&places.folders[i])) {
            *folder = places.folders[i];
            return true;
        }
    }
    return false;
}
