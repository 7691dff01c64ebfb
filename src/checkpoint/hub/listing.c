#include "checkpoint/hub/listing.h"

#include <stdlib.h>

#define MOST_PAGES 1000

bool listing_find_commit(Http *http, Arena *arena, const char *id, const char *revision,
                         char commit[SHA1_DIGITS + 1], Error *error) {
    const char *escaped = http_escape(arena, revision, false, error);
    const char *address =
        escaped ? arena_printf(arena, error, "/api/models/%s/revision/%s", id, escaped) : NULL;
    const Json *model = address ? http_get_json(http, arena, address, &address, error) : NULL;
    if (!model) {
        return false;
    }
    const Json *sha = json_get(model, "sha");
    if (!json_is(sha, JSON_STRING) || !cache_is_digest(sha->text, SHA1_DIGITS)) {
        return error_set(error, ERROR_INVALID, "the hub's answer has no valid commit in \"sha\"");
    }
    memcpy(commit, sha->text.bytes, SHA1_DIGITS + 1);
    return true;
}

// A "." or an empty part would make a snapshot's link climb out of the model's folder.
static bool is_plain_name(Slice name) {
    for (size_t at = 0; at <= name.length;) {
        Slice part = {name.bytes + at, strcspn(name.bytes + at, "/")};
        if (part.length == 0 || slice_is(part, ".")) {
            return false;
        }
        at += part.length + 1;
    }
    return path_is_contained(name);
}

// An entry that cannot be stored safely is left out, and is missed only if the model needs it.
static void add_entry(Buffer *files, const Json *entry) {
    const Json *name = json_get(entry, "path");
    const Json *large = json_get(entry, "lfs");
    const Json *stored = json_is_set(large) ? large : entry;
    int64_t size;
    if (!json_is_text(json_get(entry, "type"), "file") || !json_is(name, JSON_STRING) ||
        !is_plain_name(name->text) || !json_to_int(json_get(stored, "size"), &size) || size < 0) {
        return;
    }
    RemoteFile file = {.name = name->text.bytes, .size = (uint64_t)size};
    const Json *digest = json_get(stored, "oid");
    if (json_is(digest, JSON_STRING) &&
        cache_is_digest(digest->text, stored == large ? SHA256_DIGITS : SHA1_DIGITS)) {
        file.digest = digest->text.bytes;
    }
    buffer_append(files, &file, sizeof file);
}

static bool add_pages(Http *http, Arena *arena, const char *address, Buffer *files, Error *error) {
    for (size_t pages = 0; address; pages++) {
        if (pages == MOST_PAGES) {
            return error_set(error, ERROR_INVALID, "the hub's list of files has over %d pages",
                             MOST_PAGES);
        }
        const Json *page = http_get_json(http, arena, address, &address, error);
        if (!page) {
            return false;
        }
        if (page->type != JSON_ARRAY) {
            return error_set(error, ERROR_INVALID, "the hub's list of files is %s, not an array",
                             json_describe(page));
        }
        for (size_t i = 0; i < page->count; i++) {
            add_entry(files, &page->items[i]);
        }
    }
    return buffer_check(files, error);
}

static int compare_files(const void *left, const void *right) {
    return strcmp(((const RemoteFile *)left)->name, ((const RemoteFile *)right)->name);
}

bool listing_fetch(Http *http, Arena *arena, const char *id, const char *commit, Listing *listing,
                   Error *error) {
    const char *address =
        arena_printf(arena, error, "/api/models/%s/tree/%s?recursive=true", id, commit);
    Buffer files = {.budget = arena->budget};
    *listing = (Listing){0};
    if (address && add_pages(http, arena, address, &files, error)) {
        listing->files = (RemoteFile *)arena_copy(arena, files.bytes, files.length, error);
    }
    if (listing->files) {
        listing->count = files.length / sizeof(RemoteFile);
        qsort(listing->files, listing->count, sizeof(RemoteFile), compare_files);
    }
    buffer_free(&files);
    return listing->files != NULL;
}

RemoteFile *listing_find(const Listing *listing, const char *name) {
    RemoteFile key = {.name = name};
    return bsearch(&key, listing->files, listing->count, sizeof key, compare_files);
}
