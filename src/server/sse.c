#include "server/sse.h"

#define FRAME_END "\n\n"

JsonWriter sse_begin_object(Buffer *out) {
    JsonWriter json = {.out = out};
    buffer_append_text(out, "data: ");
    json_begin_object(&json, NULL);
    return json;
}

JsonWriter sse_begin_event(Buffer *out, const char *name) {
    buffer_printf(out, "event: %s\n", name);
    return sse_begin_object(out);
}

void sse_end_object(JsonWriter *json) {
    json_end_object(json);
    buffer_append_text(json->out, FRAME_END);
}

void sse_write_data(Buffer *out, const char *text) {
    buffer_printf(out, "data: %s" FRAME_END, text);
}

void sse_write_comment(Buffer *out, const char *text) {
    buffer_printf(out, ": %s" FRAME_END, text);
}
