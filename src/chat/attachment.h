// Images and clips in messages. A mark in a message's content stands for each, so code that joins
// and moves messages need not know of them. No text can spell a mark, which is not UTF-8.
#pragma once

#include "base/buffer.h"
#include "media/media.h"

typedef struct {
    MediaKind kind;
    Slice file;
    const char *name;  // For errors: where it stands in the request, or its path.
    const char *fault; // Why there is no file, or NULL.
    // If it cannot be used, the request fails. Any other becomes a note, since a client sends its
    // history again with every turn.
    bool is_newest;
} Attachment;

typedef struct {
    char text[24];
} AttachmentMark;

// `index` is its place in the request's attachments. Like any part of a message, the mark is set
// apart from its neighbours by a newline.
AttachmentMark attachment_mark(size_t index);
// "image" or "audio", as templates name a part's type.
const char *attachment_noun(MediaKind kind);

// Takes the text up to the next mark from `rest`. True if a mark followed, and was taken too.
bool attachment_find(Slice *rest, Slice *text, size_t *index);
// The same, without the newlines that set the mark apart.
bool attachment_split(Slice *rest, Slice *text, size_t *index);
bool attachment_is_in(Slice content);
