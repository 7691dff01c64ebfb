#include "chat/attachment.h"

#include <stdio.h>
#include <stdlib.h>

#define FENCE 0xff

AttachmentMark attachment_mark(size_t index) {
    AttachmentMark mark;
    snprintf(mark.text, sizeof mark.text, "%c%zu%c", FENCE, index, FENCE);
    return mark;
}

const char *attachment_noun(MediaKind kind) {
    return kind == MEDIA_IMAGE ? "image" : "audio";
}

static const char *find_fence(Slice content) {
    return content.length > 0 ? memchr(content.bytes, FENCE, content.length) : NULL;
}

bool attachment_is_in(Slice content) {
    return find_fence(content) != NULL;
}

bool attachment_find(Slice *rest, Slice *text, size_t *index) {
    const char *fence = find_fence(*rest);
    *text = *rest;
    if (!fence) {
        rest->length = 0;
        return false;
    }
    char *closing;
    *index = strtoul(fence + 1, &closing, 10);
    text->length = (size_t)(fence - text->bytes);
    *rest = (Slice){closing + 1, rest->length - (size_t)(closing + 1 - rest->bytes)};
    return true;
}

bool attachment_split(Slice *rest, Slice *text, size_t *index) {
    if (!attachment_find(rest, text, index)) {
        return false;
    }
    text->length -= slice_ends_with(*text, "\n");
    if (slice_starts_with(*rest, "\n")) {
        *rest = (Slice){rest->bytes + 1, rest->length - 1};
    }
    return true;
}
