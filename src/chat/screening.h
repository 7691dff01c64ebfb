// Opens a request's attachments, and puts a note in the place of each that the model cannot be
// shown.
#pragma once

#include "chat/assistant.h"
#include "chat/chat_request.h"

// Gives an item for each attachment, and replaces the request's messages. The items live in
// `arena`, which also frees what they have decoded. An attachment's error begins with its name.
MediaItem *screening_run(Assistant *assistant, ChatRequest *chat, Arena *arena, Error *error);
