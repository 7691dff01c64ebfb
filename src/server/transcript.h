// Prompts and replies in the log, for a user who asks for them. Each is one line, as a JSON string,
// so that no text can pass for another line or steer a terminal.
#pragma once

#include "chat/reply.h"
#include "server/call.h"

void transcript_log_prompt(const Call *call, const ReplyRequest *request);
void transcript_log_reply(const Call *call, Slice text);
