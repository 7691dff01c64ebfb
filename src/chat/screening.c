#include "chat/screening.h"

#include "base/checked.h"
#include "base/utf8.h"

typedef struct {
    Assistant *assistant;
    const ModelInfo *model;
    const ChatRequest *chat;
    Arena *arena;
    MediaItem *items;
    const char **omissions; // For each attachment, why it is left out, or NULL.
    Error *error;
} Screening;

// Takes over the error, unless it must fail the request.
static bool leave_out(Screening *screening, size_t index) {
    const Attachment *attachment = &screening->chat->attachments[index];
    Error *error = screening->error;
    bool is_of_file = error->code == ERROR_INVALID || error->code == ERROR_UNSUPPORTED;
    if (attachment->is_newest || !is_of_file) {
        return error_prefix(error, "%s", attachment->name);
    }
    size_t length = utf8_valid_length(slice_of(error->message));
    screening->omissions[index] = arena_copy(screening->arena, error->message, length, error);
    return screening->omissions[index] != NULL;
}

static bool lack_tower(Screening *screening, size_t index) {
    const Attachment *attachment = &screening->chat->attachments[index];
    const ModelInfo *model = screening->model;
    const char *lack = attachment->kind == MEDIA_IMAGE ? "this model takes no images"
                                                       : "this model takes no audio";
    if (attachment->is_newest && !screening->chat->forgives_missing_tower) {
        const char *why = model->why_absent[attachment->kind];
        return error_set(screening->error, ERROR_UNSUPPORTED, "%s: %s: %s", attachment->name, lack,
                         why);
    }
    screening->omissions[index] =
        model->image || model->audio ? lack : "this model reads only text";
    return true;
}

static bool open_file(Screening *screening, size_t index, Role role) {
    const Attachment *attachment = &screening->chat->attachments[index];
    const ModelInfo *model = screening->model;
    Budget *budget = screening->arena->budget;
    MediaItem *item = &screening->items[index];
    Error *error = screening->error;
    if (role != ROLE_USER && role != ROLE_TOOL) {
        return error_set(error, ERROR_INVALID, "only a user's message or a result can hold one");
    }
    if (attachment->fault) {
        return error_set(error, ERROR_INVALID, "%s", attachment->fault);
    }
    return attachment->kind == MEDIA_IMAGE
               ? media_open_image(budget, model->image, attachment->file, item, error)
               : media_open_audio(budget, model->audio, attachment->file, item, error);
}

static bool open_files(Screening *screening, const Message *message) {
    Slice rest = message->content;
    Slice text;
    bool ok = true;
    for (size_t index; ok && attachment_find(&rest, &text, &index);) {
        ok = assistant_takes(screening->assistant, screening->chat->attachments[index].kind)
                 ? open_file(screening, index, message->role) || leave_out(screening, index)
                 : lack_tower(screening, index);
    }
    return ok;
}

static bool may_fit_context(const Screening *screening) {
    size_t tokens = 0;
    for (size_t i = 0; i < screening->chat->attachment_count; i++) {
        tokens += screening->items[i].token_count;
    }
    return tokens <= screening->model->context;
}

static void unload(void *item) {
    media_unload(item);
}

// The plan has room for one decoded item, so only the last stays loaded for its tower.
static bool decode_new_files(Screening *screening) {
    IntactFiles *intact = assistant_intact_files(screening->assistant);
    MediaItem *held = NULL;
    for (size_t i = 0; i < screening->chat->attachment_count; i++) {
        MediaItem *item = &screening->items[i];
        if (screening->omissions[i] || intact_files_has(intact, item->digest)) {
            continue;
        }
        if (held) {
            media_unload(held);
        }
        held = item;
        if (!arena_defer(screening->arena, unload, item, screening->error)) {
            return false;
        }
        if (media_load(screening->arena->budget, item, screening->error)) {
            intact_files_add(intact, item->digest);
        } else if (!leave_out(screening, i)) {
            return false;
        }
    }
    return true;
}

static bool keep(Screening *screening, Buffer *text, Slice *kept) {
    *kept = buffer_slice(text);
    kept->bytes = buffer_check(text, screening->error)
                      ? arena_copy(screening->arena, kept->bytes, kept->length, screening->error)
                      : NULL;
    buffer_free(text);
    return kept->bytes != NULL;
}

// With `moved`, the marks go there.
static bool rewrite(Screening *screening, Slice *content, Buffer *moved) {
    Buffer out = {.budget = screening->arena->budget};
    Slice text;
    for (size_t index; attachment_find(content, &text, &index);) {
        const char *noun = attachment_noun(screening->chat->attachments[index].kind);
        buffer_append(&out, text.bytes, text.length);
        if (screening->omissions[index]) {
            buffer_printf(&out, "[%s left out: %s]", noun, screening->omissions[index]);
        } else if (moved) {
            buffer_printf(&out, "[%s in the next message]", noun);
            buffer_append_text(moved, attachment_mark(index).text);
        } else {
            buffer_append_text(&out, attachment_mark(index).text);
        }
    }
    buffer_append(&out, text.bytes, text.length);
    return keep(screening, &out, content);
}

// What a template would drop from results follows them, as a message of the user.
static bool rewrite_messages(Screening *screening, ChatRequest *chat) {
    const TemplateTraits *traits = assistant_traits(screening->assistant);
    bool drops = traits->calls != CALLS_GENERIC && !traits->takes_media_in_results;
    size_t most = chat->message_count + chat->attachment_count;
    Message *messages =
        arena_alloc(screening->arena, size_mul(most, sizeof *messages), screening->error);
    Buffer moved = {.budget = screening->arena->budget};
    size_t count = 0;
    bool ok = messages != NULL;
    for (size_t i = 0; ok && i < chat->message_count; i++) {
        Message *message = &messages[count++];
        *message = chat->messages[i];
        ok = !attachment_is_in(message->content) ||
             rewrite(screening, &message->content,
                     drops && message->role == ROLE_TOOL ? &moved : NULL);
        bool results_go_on = i + 1 < chat->message_count && chat->messages[i + 1].role == ROLE_TOOL;
        if (ok && !results_go_on && (moved.length > 0 || moved.failed)) {
            messages[count].role = ROLE_USER;
            ok = keep(screening, &moved, &messages[count++].content);
        }
    }
    buffer_free(&moved);
    chat->messages = messages;
    chat->message_count = count;
    return ok;
}

MediaItem *screening_run(Assistant *assistant, ChatRequest *chat, Arena *arena, Error *error) {
    size_t count = chat->attachment_count;
    Screening screening = {
        .assistant = assistant,
        .model = assistant_model_info(assistant),
        .chat = chat,
        .arena = arena,
        .items = arena_alloc(arena, size_mul(count, sizeof(MediaItem)), error),
        .omissions = arena_alloc(arena, size_mul(count, sizeof(const char *)), error),
        .error = error,
    };
    bool ok = screening.items && screening.omissions;
    for (size_t i = 0; ok && i < chat->message_count; i++) {
        ok = open_files(&screening, &chat->messages[i]);
    }
    // A prompt that is too long is only ever counted or refused.
    ok = ok && (!may_fit_context(&screening) || decode_new_files(&screening)) &&
         rewrite_messages(&screening, chat);
    return ok ? screening.items : NULL;
}
