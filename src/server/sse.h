// The frames of a stream of server-sent events.
#pragma once

#include "base/json_writer.h"

// Opens a frame whose data is one JSON object, for the caller to write the members of.
JsonWriter sse_begin_object(Buffer *out);
JsonWriter sse_begin_event(Buffer *out, const char *name);
void sse_end_object(JsonWriter *json);

// `text` is one line.
void sse_write_data(Buffer *out, const char *text);
// Clients skip it.
void sse_write_comment(Buffer *out, const char *text);
