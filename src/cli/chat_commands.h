// The commands of a chat, which begin with a slash.
#pragma once

#include <stdio.h>

#include "cli/dialogue.h"

typedef struct {
    Dialogue dialogue;
    const char *model;
    FILE *screen;
    bool is_over;
} ChatSession;

// So "/save notes" is one, and "/usr/bin/cc is missing" is not. `input` has a NUL after it.
bool chat_is_command(Slice input);
bool chat_run_command(ChatSession *session, Slice input, Error *error);
// One dim line.
PRINTF_LIKE(2) void chat_note(const ChatSession *session, const char *format, ...);
