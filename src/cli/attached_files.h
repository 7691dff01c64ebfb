// The files of `apus run --image` and `--audio`.
#pragma once

#include "base/json_writer.h"
#include "chat/chat_request.h"
#include "cli/flags.h"

// Start one as `AttachedFiles files = {.arena.budget = budget}`.
typedef struct {
    Arena arena;
    Attachment items[FLAG_MAX_REPEATS];
    size_t count;
} AttachedFiles;

// Reads them, and puts their marks before the prompt in the order of the flags.
bool attached_files_read(AttachedFiles *files, const Flags *flags, Buffer *prompt, Error *error);
// The member "content" of a message that has marks, as OpenAI's API has it.
void attached_files_write(JsonWriter *json, const Attachment *attachments, Slice content);
