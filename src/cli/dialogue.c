#include "cli/dialogue.h"

#include "base/checked.h"

static bool insert(Dialogue *dialogue, size_t place, Message message, Error *error) {
    Buffer *list = &dialogue->messages;
    Slice content = message.content;
    Slice reasoning = message.reasoning;
    char *block = buffer_reserve(list, sizeof message, error)
                      ? budget_alloc(list->budget, content.length + reasoning.length + 1, error)
                      : NULL;
    if (!block) {
        return false;
    }
    message.content.bytes = memcpy(block, content.bytes, content.length);
    message.reasoning.bytes = memcpy(block + content.length, reasoning.bytes, reasoning.length);
    size_t after = dialogue_count(dialogue) - place;
    buffer_extend(list, sizeof message);
    Message *slot = (Message *)list->bytes + place;
    memmove(slot + 1, slot, after * sizeof message);
    *slot = message;
    return true;
}

static void erase(Dialogue *dialogue, size_t place) {
    Message *slot = (Message *)dialogue->messages.bytes + place;
    budget_free((void *)slot->content.bytes);
    memmove(slot, slot + 1, (dialogue_count(dialogue) - place - 1) * sizeof *slot);
    buffer_truncate(&dialogue->messages, dialogue->messages.length - sizeof *slot);
}

bool dialogue_add(Dialogue *dialogue, Role role, Slice content, Slice reasoning, Error *error) {
    Message message = {.role = role, .content = content, .reasoning = reasoning};
    return insert(dialogue, dialogue_count(dialogue), message, error);
}

bool dialogue_set_system(Dialogue *dialogue, Slice text, Error *error) {
    bool had_one = dialogue_has_system(dialogue);
    Message message = {.role = ROLE_SYSTEM, .content = text, .reasoning = slice_of("")};
    if (text.length > 0 && !insert(dialogue, had_one, message, error)) {
        return false;
    }
    if (had_one) {
        erase(dialogue, 0);
    }
    return true;
}

void dialogue_truncate(Dialogue *dialogue, size_t count) {
    while (dialogue_count(dialogue) > count) {
        erase(dialogue, dialogue_count(dialogue) - 1);
    }
}

void dialogue_free(Dialogue *dialogue) {
    dialogue_truncate(dialogue, 0);
    buffer_free(&dialogue->messages);
}
