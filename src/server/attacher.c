#include "server/attacher.h"

#include <strings.h>

#include "base/base64.h"
#include "base/system.h"
#include "server/fetch.h"

#define LONGEST_LABEL 256 // Of a data URL, up to its comma.

Attacher attacher_begin(Call *call) {
    return (Attacher){.call = call, .list.budget = call->arena->budget};
}

void attacher_free(Attacher *attacher) {
    buffer_free(&attacher->list);
}

static bool decode_data_url(Arena *arena, Slice url, Slice *file, Error *error) {
    const char *comma = memchr(url.bytes, ',', size_min(url.length, LONGEST_LABEL));
    Slice label = {url.bytes, comma ? (size_t)(comma - url.bytes) : 0};
    if (!comma || !slice_ends_with(label, ";base64")) {
        return error_set(error, ERROR_INVALID, "a data URL must read data:TYPE;base64,DATA");
    }
    return base64_decode(arena, (Slice){comma + 1, url.length - label.length - 1}, file, error);
}

static bool obtain(Attacher *attacher, const Json *source, Slice *file, Error *error) {
    Arena *arena = attacher->call->arena;
    if (!json_is(source, JSON_STRING)) {
        return error_set(error, ERROR_INVALID,
                         "it has neither data nor a URL, and this server stores no files");
    }
    Slice text = source->text;
    if (strncasecmp(text.bytes, "data:", strlen("data:")) == 0) {
        return decode_data_url(arena, text, file, error);
    }
    if (!memchr(text.bytes, ':', size_min(text.length, LONGEST_LABEL))) {
        return base64_decode(arena, text, file, error);
    }
    if (attacher->fetch_end == 0) {
        attacher->fetch_end = system_seconds() + attacher->call->service->options.fetch_seconds;
    }
    return fetch_file(attacher->call, text.bytes, attacher->fetch_end, file, error);
}

static bool read_file(Attacher *attacher, const Json *source, Attachment *attachment) {
    Error *error = &attacher->call->failure.error;
    if (obtain(attacher, source, &attachment->file, error)) {
        return true;
    }
    if (error->code != ERROR_INVALID) {
        return error_prefix(error, "%s", attachment->name);
    }
    attachment->fault =
        arena_copy(attacher->call->arena, error->message, strlen(error->message), error);
    return attachment->fault != NULL;
}

bool attacher_add(Attacher *attacher, const Field *part, MediaKind kind, const Json *source,
                  AttachmentMark *mark) {
    Call *call = attacher->call;
    size_t index = attacher->list.length / sizeof(Attachment);
    bool is_wanted = assistant_takes(call->lease.assistant, kind);
    if (is_wanted && index >= ATTACHER_MAX_FILES) {
        return field_invalid(part, "passes the limit of %d images and clips in a request",
                             ATTACHER_MAX_FILES);
    }
    char path[sizeof call->failure.field];
    field_write_path(part, path, sizeof path);
    Attachment attachment = {
        .kind = kind,
        .name = arena_copy(call->arena, path, strlen(path), &call->failure.error),
        .is_newest = attacher->is_newest,
    };
    if (!attachment.name || (is_wanted && !read_file(attacher, source, &attachment))) {
        return false;
    }
    buffer_append(&attacher->list, &attachment, sizeof attachment);
    *mark = attachment_mark(index);
    return buffer_check(&attacher->list, &call->failure.error);
}

bool attacher_finish(Attacher *attacher, ChatRequest *chat) {
    Call *call = attacher->call;
    Slice list = buffer_slice(&attacher->list);
    chat->attachments =
        (const Attachment *)arena_copy(call->arena, list.bytes, list.length, &call->failure.error);
    chat->attachment_count = list.length / sizeof(Attachment);
    return chat->attachments != NULL;
}
