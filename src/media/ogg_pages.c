#include "media/ogg_pages.h"

#include <ogg/ogg.h>

#include "base/checked.h"

#define BLOCK_SIZE (16 * KIB)

static bool feed(ogg_sync_state *sync, Slice *rest) {
    size_t size = size_min(rest->length, BLOCK_SIZE);
    char *room = size > 0 ? ogg_sync_buffer(sync, (long)size) : NULL;
    if (!room) {
        return false;
    }
    memcpy(room, rest->bytes, size);
    ogg_sync_wrote(sync, (long)size);
    *rest = (Slice){rest->bytes + size, rest->length - size};
    return true;
}

// A recorder that was stopped writes no last page, but it does write whole ones.
const char *ogg_pages_fault(Slice file) {
    ogg_sync_state sync;
    ogg_sync_init(&sync);
    size_t unread = file.length;
    bool has_sound = false;
    bool has_ended = false;
    long size = 0;
    while (!has_ended && size >= 0 && (size > 0 || feed(&sync, &file))) {
        ogg_page page;
        size = ogg_sync_pageseek(&sync, &page);
        if (size > 0) {
            unread -= (size_t)size;
            has_sound |= ogg_page_granulepos(&page) > 0;
            has_ended = ogg_page_eos(&page) || unread == 0;
        }
    }
    ogg_sync_clear(&sync);
    if (size < 0) {
        return "a page fails its checksum";
    }
    return has_ended && has_sound ? NULL : "it ends early";
}
