#include "engine/cache/disk_layout.h"

#include "base/checked.h"

// Tails that a conversation has left behind get this time of use, and so go first.
#define LONG_AGO 1

typedef struct {
    const DiskSequence *sequence;
    SavedPiece piece;
} Part;

static bool needs_tail(const DiskLayout *layout) {
    return !model_info(layout->model)->rewinds;
}

static Digest add_page(Digest digest, const int32_t *tokens, size_t page) {
    return digest_extend(digest, tokens + page * SAVED_PAGE_TOKENS,
                         SAVED_PAGE_TOKENS * sizeof *tokens);
}

// For the first `length` tokens, of whose whole pages `digest` is.
static DiskKey tail_key(Digest digest, const int32_t *tokens, size_t length) {
    size_t rest = length % SAVED_PAGE_TOKENS;
    return disk_key_of_tail(digest, tokens + length - rest, rest);
}

// The longest start of the tokens that ends in a tail after exactly `pages` whole pages, or 0.
static size_t find_tail(DiskIndex *index, Digest digest, size_t pages, const int32_t *tokens,
                        size_t count) {
    size_t longest = 0;
    for (DiskFile *file = NULL; (file = disk_index_next(index, digest, file));) {
        if (!disk_key_is_tail(file->key)) {
            continue;
        }
        size_t length = pages * SAVED_PAGE_TOKENS + disk_key_rest(file->key);
        if (length > longest && length <= count &&
            digest_equal(tail_key(digest, tokens, length).tail, file->key.tail)) {
            longest = length;
        }
    }
    return longest;
}

size_t disk_layout_find(const DiskLayout *layout, KvCoding coding, const int32_t *tokens,
                        size_t count) {
    DiskIndex *index = disk_folder_lock_index(layout->folder);
    Digest digest = layout->identities[coding];
    size_t longest = 0;
    for (size_t pages = 1; pages <= count / SAVED_PAGE_TOKENS; pages++) {
        digest = add_page(digest, tokens, pages - 1);
        if (!disk_index_find(index, (DiskKey){.pages = digest})) {
            break;
        }
        longest = needs_tail(layout)
                      ? size_max(longest, find_tail(index, digest, pages, tokens, count))
                      : pages * SAVED_PAGE_TOKENS;
    }
    disk_folder_unlock_index(layout->folder);
    return longest;
}

static bool move_piece(void *context, size_t offset, size_t size) {
    Part *part = context;
    part->piece.offset = offset;
    part->piece.size = size;
    return part->sequence->move(part->sequence->context, part->piece);
}

static DiskPayload payload_of(const DiskLayout *layout, const DiskSequence *sequence, size_t number,
                              Part *part) {
    *part = (Part){sequence, {.part = number, .bytes = layout->buffer}};
    return (DiskPayload){
        .size = saved_part_size(layout->model, sequence->coding, sequence->length, number),
        .buffer = layout->buffer,
        .buffer_size = layout->buffer_size,
        .move = move_piece,
        .context = part};
}

static bool is_worth_writing(const DiskLayout *layout, const DiskSequence *sequence) {
    size_t length = sequence->length;
    size_t pages = length / SAVED_PAGE_TOKENS *
                   disk_file_size(saved_part_size(layout->model, sequence->coding, length, 0));
    size_t tail =
        disk_file_size(saved_part_size(layout->model, sequence->coding, length, SAVED_TAIL));
    return !needs_tail(layout) || disk_folder_could_hold(layout->folder, pages + tail);
}

// A page counts as used a moment before the one that it follows, so the cap takes ends first. Of
// the earlier tails, the first is often shared and the latest serves an edit.
DiskProgress disk_layout_begin_write(const DiskLayout *layout, const DiskSequence *sequence) {
    DiskFolder *folder = layout->folder;
    size_t page_count = sequence->length / SAVED_PAGE_TOKENS;
    DiskProgress progress = {.time = disk_folder_new_time(folder, page_count + 2),
                             .digest = layout->identities[sequence->coding],
                             .is_done = !is_worth_writing(layout, sequence)};
    Digest digest = layout->identities[sequence->coding];
    DiskKey latest = {0};
    size_t tails = 0;
    for (size_t pages = 1; pages <= page_count; pages++) {
        digest = add_page(digest, sequence->tokens, pages - 1);
        disk_folder_set_used(folder, (DiskKey){.pages = digest}, progress.time - (int64_t)pages);
        size_t length = find_tail(disk_folder_lock_index(folder), digest, pages, sequence->tokens,
                                  sequence->length - 1);
        disk_folder_unlock_index(folder);
        if (length == 0) {
            continue;
        }
        if (++tails > 2) {
            disk_folder_set_used(folder, latest, LONG_AGO);
        }
        latest = tail_key(digest, sequence->tokens, length);
        disk_folder_set_used(folder, latest, progress.time - (int64_t)page_count - 2);
    }
    return progress;
}

static bool has_file(const DiskLayout *layout, DiskKey key) {
    bool found = disk_index_find(disk_folder_lock_index(layout->folder), key) != NULL;
    disk_folder_unlock_index(layout->folder);
    return found;
}

bool disk_layout_write_next(const DiskLayout *layout, const DiskSequence *sequence,
                            DiskProgress *progress, Error *error) {
    Part part;
    while (progress->pages_done < sequence->length / SAVED_PAGE_TOKENS) {
        size_t page = progress->pages_done++;
        progress->digest = add_page(progress->digest, sequence->tokens, page);
        DiskKey key = {.pages = progress->digest};
        if (!has_file(layout, key)) {
            DiskPayload payload = payload_of(layout, sequence, page, &part);
            int64_t used = progress->time - (int64_t)progress->pages_done;
            return disk_folder_write(layout->folder, key, used, &payload, error);
        }
    }
    progress->is_done = true;
    DiskKey key = tail_key(progress->digest, sequence->tokens, sequence->length);
    DiskPayload payload = payload_of(layout, sequence, SAVED_TAIL, &part);
    int64_t used = progress->time - (int64_t)progress->pages_done - 1;
    return !needs_tail(layout) || disk_folder_write(layout->folder, key, used, &payload, error);
}

bool disk_layout_read(const DiskLayout *layout, const DiskSequence *sequence, size_t known_pages,
                      Error *error) {
    Part part;
    Digest digest = layout->identities[sequence->coding];
    for (size_t page = 0; page < sequence->length / SAVED_PAGE_TOKENS; page++) {
        digest = add_page(digest, sequence->tokens, page);
        DiskPayload payload = payload_of(layout, sequence, page, &part);
        if (page >= known_pages &&
            !disk_folder_read(layout->folder, (DiskKey){.pages = digest}, &payload, error)) {
            return false;
        }
    }
    DiskKey key = tail_key(digest, sequence->tokens, sequence->length);
    DiskPayload payload = payload_of(layout, sequence, SAVED_TAIL, &part);
    return !needs_tail(layout) || disk_folder_read(layout->folder, key, &payload, error);
}
