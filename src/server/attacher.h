// Gathers the images and clips of a request in any dialect. A file that cannot be had is only
// recorded, since whether that fails the request depends on where it stands.
#pragma once

#include "chat/chat_request.h"
#include "server/call.h"

#define ATTACHER_MAX_FILES 1000

typedef struct {
    Call *call;
    Buffer list;      // Of Attachment.
    bool is_newest;   // Of the message that is being read.
    double fetch_end; // When the time for all of the request's fetches is up. 0 before the first.
} Attacher;

Attacher attacher_begin(Call *call);
// `source` is a string that holds a URL of data or of the web, or else bare base64. The caller puts
// the mark into its message.
bool attacher_add(Attacher *attacher, const Field *part, MediaKind kind, const Json *source,
                  AttachmentMark *mark);
// Puts the attachments into `chat`. They live in the call's arena.
bool attacher_finish(Attacher *attacher, ChatRequest *chat);
void attacher_free(Attacher *attacher);
