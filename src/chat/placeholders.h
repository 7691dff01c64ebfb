// Gives each image and clip its run of tokens in a prompt.
#pragma once

#include "chat/chat_request.h"
#include "chat/reply.h"

// `chat` is as its template got it, and `items` are its attachments, opened. The request's prompt
// has one placeholder for each, and is replaced. The request takes over what the items decoded,
// and `arena` frees it unless a reply does.
bool placeholders_expand(const ChatRequest *chat, MediaItem *items, Arena *arena,
                         ReplyRequest *request, Error *error);
