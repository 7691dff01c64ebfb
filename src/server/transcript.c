#include "server/transcript.h"

#include <inttypes.h>

// The digits are the first of the response's id. A line that there is no memory for is left out.
static void log_text(const Call *call, const char *label, Slice text) {
    const Log *log = &call->service->options.log;
    Buffer line = {.budget = call->arena->budget};
    buffer_printf(&line, "%s %016" PRIx64 ": ", label, call->id[0]);
    json_write_slice(&(JsonWriter){.out = &line}, NULL, text);
    if (!line.failed && log->write) {
        log->write(log->context, LOG_INFO, line.bytes);
    }
    buffer_free(&line);
}

void transcript_log_prompt(const Call *call, const ReplyRequest *request) {
    Buffer text = {.budget = call->arena->budget};
    Error ignored;
    if (assistant_decode(call->lease.assistant, request->prompt, request->prompt_length, &text,
                         &ignored)) {
        log_text(call, "prompt", buffer_slice(&text));
    }
    buffer_free(&text);
}

void transcript_log_reply(const Call *call, Slice text) {
    log_text(call, "reply", text);
}
