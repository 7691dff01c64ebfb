// A dialogue as JSON. docs/chat.md describes the saved form.
#include <stdlib.h>
#include <sys/stat.h>

#include "base/checked.h"
#include "base/file.h"
#include "cli/attached_files.h"
#include "cli/dialogue.h"

#define FORMAT "apus-conversation"
#define VERSION 1
#define LARGEST_FILE (256 * MIB)

static const char *const role_names[] = {
    [ROLE_SYSTEM] = "system",
    [ROLE_USER] = "user",
    [ROLE_ASSISTANT] = "assistant",
};

void dialogue_write_messages(JsonWriter *json, const Message *messages, size_t count,
                             const Attachment *attachments) {
    json_begin_array(json, "messages");
    for (size_t i = 0; i < count; i++) {
        json_begin_object(json, NULL);
        json_write_text(json, "role", role_names[messages[i].role]);
        if (attachments && attachment_is_in(messages[i].content)) {
            attached_files_write(json, attachments, messages[i].content);
        } else {
            json_write_slice(json, "content", messages[i].content);
        }
        if (messages[i].reasoning.length > 0) {
            json_write_slice(json, "reasoning_content", messages[i].reasoning);
        }
        json_end_object(json);
    }
    json_end_array(json);
}

static bool check_format(const Json *saved, const char *path, Error *error) {
    if (!json_is_text(json_get(saved, "format"), FORMAT)) {
        return error_set(error, ERROR_INVALID,
                         "%s is not a saved conversation: it lacks \"format\": \"" FORMAT "\"",
                         path);
    }
    int64_t version;
    if (!json_to_int(json_get(saved, "version"), &version)) {
        return error_set(error, ERROR_INVALID, "%s is damaged: it has no version", path);
    }
    return version == VERSION ||
           error_set(error, ERROR_UNSUPPORTED,
                     "%s has format version %lld, and this Apus reads version %d", path,
                     (long long)version, VERSION);
}

static const Json *read_saved(Arena *arena, const char *path, Error *error) {
    Buffer text = {.budget = arena->budget};
    bool is_read = file_read_text(path, LARGEST_FILE, &text, error);
    const Json *saved =
        is_read ? json_parse(arena, buffer_slice(&text), (JsonOptions){0}, error) : NULL;
    buffer_free(&text);
    if (is_read && !saved && error->code == ERROR_INVALID) {
        error_format_prefix(error, "%s is damaged, or is not a saved conversation", path);
    }
    return saved && check_format(saved, path, error) ? saved : NULL;
}

static bool check_replaceable(Budget *budget, const char *path, Error *error) {
    struct stat status;
    if (stat(path, &status) != 0) {
        return true;
    }
    if (!S_ISREG(status.st_mode)) {
        return error_set(error, ERROR_INVALID, "%s is not a file", path);
    }
    Arena arena = {.budget = budget};
    bool ok = status.st_size == 0 || read_saved(&arena, path, error);
    arena_free(&arena);
    return ok || error_prefix(error, "nothing is overwritten, so choose another name");
}

bool dialogue_save(const Dialogue *dialogue, const char *model, const char *path, Error *error) {
    Buffer text = {.budget = dialogue->messages.budget};
    if (!check_replaceable(text.budget, path, error)) {
        return false;
    }
    JsonWriter json = {.out = &text, .indent = 2};
    json_begin_object(&json, NULL);
    json_write_text(&json, "format", FORMAT);
    json_write_int(&json, "version", VERSION);
    json_write_text(&json, "model", model);
    dialogue_write_messages(&json, dialogue_messages(dialogue), dialogue_count(dialogue), NULL);
    json_end_object(&json);
    buffer_append_byte(&text, '\n');
    // A link stays one.
    Path target;
    const char *name = realpath(path, target.text) ? target.text : path;
    bool ok = buffer_check(&text, error) && file_write_atomically(name, buffer_slice(&text), error);
    buffer_free(&text);
    return ok;
}

static bool read_message(Dialogue *dialogue, const Json *message, Error *error) {
    const Json *content = json_get(message, "content");
    const Json *reasoning = json_get(message, "reasoning_content");
    Role role = 0;
    while (role < COUNT_OF(role_names) &&
           !json_is_text(json_get(message, "role"), role_names[role])) {
        role++;
    }
    if (role == COUNT_OF(role_names)) {
        return error_set(error, ERROR_INVALID, "role must be system, user or assistant");
    }
    if (!json_is(content, JSON_STRING)) {
        return error_set(error, ERROR_INVALID, "content must be a string, not %s",
                         json_describe(content));
    }
    if (json_is_set(reasoning) && !json_is(reasoning, JSON_STRING)) {
        return error_set(error, ERROR_INVALID, "reasoning_content must be a string, not %s",
                         json_describe(reasoning));
    }
    return dialogue_add(dialogue, role, content->text,
                        json_is_set(reasoning) ? reasoning->text : slice_of(""), error);
}

static bool read_messages(Dialogue *dialogue, const Json *messages, Error *error) {
    if (!json_is(messages, JSON_ARRAY)) {
        return error_set(error, ERROR_INVALID, "messages must be an array, not %s",
                         json_describe(messages));
    }
    for (size_t i = 0; i < messages->count; i++) {
        if (!read_message(dialogue, &messages->items[i], error)) {
            return error_prefix(error, "message %zu", i + 1);
        }
    }
    return true;
}

bool dialogue_load(Dialogue *dialogue, const char *path, Error *error) {
    Arena arena = {.budget = dialogue->messages.budget};
    Dialogue loaded = {.messages.budget = arena.budget};
    const Json *saved = read_saved(&arena, path, error);
    bool ok = saved && read_messages(&loaded, json_get(saved, "messages"), error);
    if (saved && !ok) {
        error_format_prefix(error, error->code == ERROR_INVALID ? "%s is damaged" : "%s", path);
    }
    arena_free(&arena);
    dialogue_free(ok ? dialogue : &loaded);
    if (ok) {
        *dialogue = loaded;
    }
    return ok;
}
