#include "chat/chat_request.h"

#include "chat/json_edit.h"

const char *effort_name(ThinkingEffort effort) {
    static const char *const names[EFFORT_COUNT] = {NULL,     "none", "minimal", "low",
                                                    "medium", "high", "xhigh",   "max"};
    return names[effort];
}

bool effort_find(Slice name, ThinkingEffort *effort) {
    for (ThinkingEffort candidate = EFFORT_NONE; candidate < EFFORT_COUNT; candidate++) {
        if (slice_is(name, effort_name(candidate))) {
            *effort = candidate;
            return true;
        }
    }
    return false;
}

bool past_call_arguments(const PastCall *call, Arena *arena, Json *out, Error *error) {
    const Json *arguments = call->arguments;
    *out = (Json){.type = JSON_OBJECT};
    if (!json_is_set(arguments) || json_is_text(arguments, "")) {
        return true;
    }
    const Json *parsed = arguments;
    if (arguments->type == JSON_STRING) {
        parsed = json_parse(arena, arguments->text, (JsonOptions){0}, error);
        if (!parsed && error->code == ERROR_MEMORY) {
            return false;
        }
    }
    if (json_is(parsed, JSON_OBJECT)) {
        *out = *parsed;
        return true;
    }
    return json_set(arena, out, "arguments", arguments, error);
}
