#include "chat/placeholders.h"

#include "base/checked.h"

static Placeholder placeholder_of(const MediaItem *item) {
    return item->kind == MEDIA_IMAGE ? item->image->placeholder : item->audio->placeholder;
}

static void unload(void *item) {
    media_unload(item);
}

// In the order of the messages, which may not be that of the request.
static bool gather(const ChatRequest *chat, MediaItem *items, Arena *arena, ReplyRequest *request,
                   Error *error) {
    request->media =
        arena_alloc(arena, size_mul(chat->attachment_count, sizeof(PromptMedia)), error);
    request->media_count = 0;
    for (size_t i = 0; request->media && i < chat->message_count; i++) {
        Slice rest = chat->messages[i].content;
        Slice text;
        for (size_t index; attachment_find(&rest, &text, &index);) {
            MediaItem *item = &request->media[request->media_count++].item;
            if (!arena_defer(arena, unload, item, error)) {
                return false;
            }
            *item = items[index];
            items[index].data = NULL;
        }
    }
    return request->media != NULL;
}

static size_t write_run(PromptMedia *media, int32_t *prompt, size_t length) {
    Placeholder placeholder = placeholder_of(&media->item);
    if (placeholder.begin != MEDIA_NO_TOKEN) {
        prompt[length++] = placeholder.begin;
    }
    media->start = length;
    for (size_t i = 0; i < media->item.token_count; i++) {
        prompt[length++] = placeholder.token;
    }
    if (placeholder.end != MEDIA_NO_TOKEN) {
        prompt[length++] = placeholder.end;
    }
    return length;
}

bool placeholders_expand(const ChatRequest *chat, MediaItem *items, Arena *arena,
                         ReplyRequest *request, Error *error) {
    if (!gather(chat, items, arena, request, error)) {
        return false;
    }
    PromptMedia *next = request->media;
    PromptMedia *end = next + request->media_count;
    size_t most = request->prompt_length;
    for (const PromptMedia *media = next; media < end; media++) {
        most += media->item.token_count + 1;
    }
    int32_t *prompt = arena_alloc(arena, size_mul(most, sizeof *prompt), error);
    if (!prompt) {
        return false;
    }
    size_t length = 0;
    for (size_t i = 0; i < request->prompt_length; i++) {
        if (next < end && request->prompt[i] == placeholder_of(&next->item).token) {
            length = write_run(next++, prompt, length);
        } else {
            prompt[length++] = request->prompt[i];
        }
    }
    request->prompt = prompt;
    request->prompt_length = length;
    return next == end ||
           error_set(error, ERROR_INVALID, "the chat template wrote no placeholder for an %s part",
                     attachment_noun(next->item.kind));
}
