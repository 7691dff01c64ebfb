#include "chat/chat_request.h"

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
