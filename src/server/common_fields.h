// Fields that several dialects have, each under a name of its own. All of them may be absent.
#pragma once

#include "chat/chat_request.h"
#include "chat/reply.h"
#include "server/fields.h"

// The sampling settings and the seed. `limit_key` names a member that beats "max_tokens".
bool common_read_settings(const Field *body, const char *limit_key, Settings *settings);
// A string, or an array of them.
bool common_read_stops(const Field *body, const char *key, Arena *arena, ReplyRequest *request);
bool common_read_effort(const Field *object, const char *key, ThinkingEffort *effort);
// "chat_template_kwargs".
bool common_read_variables(const Field *body, const Json **variables);
// An object whose "type" is "text", "json_object", or "json_schema". A "schema" stands beside
// that, or within an object "json_schema".
bool common_read_format(const Field *format, const Json **schema);
