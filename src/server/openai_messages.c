#include "server/openai_messages.h"

#include "base/checked.h"
#include "server/attacher.h"
#include "server/openai_thinking.h"
#include "server/openai_tools.h"

static bool read_role(const Field *message, Role *out) {
    static const struct {
        const char *name;
        Role role;
    } roles[] = {{"system", ROLE_SYSTEM}, {"developer", ROLE_SYSTEM},
                 {"user", ROLE_USER},     {"assistant", ROLE_ASSISTANT},
                 {"tool", ROLE_TOOL},     {"function", ROLE_TOOL}};
    Field role = field_get(message, "role");
    if (!field_expect(&role, JSON_STRING)) {
        return false;
    }
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        if (json_is_text(role.value, roles[i].name)) {
            *out = roles[i].role;
            return true;
        }
    }
    return field_invalid(&role, "must be system, developer, user, assistant or tool, not '%.*s'",
                         SLICE_ARGS(role.value->text));
}

bool openai_find_media(const Json *part, MediaKind *kind, const Json **source) {
    // The source is the member `outer`, or the member `inner` of that or of the part.
    static const struct {
        const char *type, *outer, *inner;
        MediaKind kind;
    } shapes[] = {{"image_url", "image_url", "url", MEDIA_IMAGE},
                  {"input_image", "image_url", "url", MEDIA_IMAGE},
                  {"input_audio", "input_audio", "data", MEDIA_AUDIO},
                  {"audio_url", "audio_url", "url", MEDIA_AUDIO}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        if (json_is_text(json_get(part, "type"), shapes[i].type)) {
            const Json *outer = json_get(part, shapes[i].outer);
            *kind = shapes[i].kind;
            *source = json_is(outer, JSON_STRING) ? outer
                                                  : json_get(outer ? outer : part, shapes[i].inner);
            return true;
        }
    }
    return false;
}

static bool read_part(Attacher *attacher, const Field *part, Buffer *out) {
    Field type = field_get(part, "type");
    if (!field_expect(part, JSON_OBJECT) || !field_expect(&type, JSON_STRING)) {
        return false;
    }
    buffer_append_text(out, part->index > 0 ? "\n" : "");
    MediaKind kind;
    const Json *source;
    if (openai_find_media(part->value, &kind, &source)) {
        AttachmentMark mark = {0};
        bool ok = attacher_add(attacher, part, kind, source, &mark);
        buffer_append_text(out, mark.text);
        return ok;
    }
    if (!json_is_text(type.value, "text") && !json_is_text(type.value, "refusal")) {
        return field_unsupported(&type,
                                 "'%.*s' is not supported: content must be text, images or audio",
                                 SLICE_ARGS(type.value->text));
    }
    Field text = field_get(part, type.value->text.bytes);
    if (!field_expect(&text, JSON_STRING)) {
        return false;
    }
    buffer_append(out, text.value->text.bytes, text.value->text.length);
    return true;
}

static bool join_parts(Attacher *attacher, const Field *parts, Slice *out) {
    Arena *arena = attacher->call->arena;
    Error *error = &parts->failure->error;
    Buffer joined = {.budget = arena->budget};
    bool ok = true;
    for (size_t i = 0; ok && i < field_count(parts); i++) {
        Field part = field_item(parts, i);
        ok = read_part(attacher, &part, &joined);
    }
    ok = ok && buffer_check(&joined, error);
    *out = buffer_slice(&joined);
    out->bytes = ok ? arena_copy(arena, out->bytes, out->length, error) : NULL;
    buffer_free(&joined);
    return out->bytes != NULL;
}

// Empty unless the member is a string.
static Slice text_of(const Field *object, const char *key) {
    const Json *value = json_get(object->value, key);
    return json_is(value, JSON_STRING) ? value->text : slice_of("");
}

static bool read_content(Attacher *attacher, const Field *message, bool required, Slice *out) {
    Field content = field_get(message, "content");
    if (json_is(content.value, JSON_ARRAY)) {
        return join_parts(attacher, &content, out);
    }
    *out = text_of(message, "content");
    bool is_missing = required && !json_get(message->value, "content");
    return (content.value ? content.value->type == JSON_STRING : !is_missing) ||
           field_mismatch(&content, "a string or an array of parts");
}

static bool read_call(const Field *call, const char *key, PastCall *out) {
    Field function = field_get(call, key);
    Field name = field_get(&function, "name");
    *out = (PastCall){.id = text_of(call, "id"),
                      .name = text_of(&function, "name"),
                      .arguments = field_get(&function, "arguments").value};
    return field_expect(call, JSON_OBJECT) && field_expect(&function, JSON_OBJECT) &&
           field_expect(&name, JSON_STRING);
}

// A stored conversation may be older than `tool_calls`.
static bool read_function_call(const Field *message, Arena *arena, Message *out) {
    if (out->call_count > 0 || !field_get(message, "function_call").value) {
        return true;
    }
    PastCall *call = arena_alloc(arena, sizeof *call, &message->failure->error);
    out->calls = call;
    out->call_count = 1;
    return call && read_call(message, "function_call", call);
}

static bool read_calls(const Field *message, Arena *arena, Message *out) {
    Field list = field_get(message, "tool_calls");
    size_t count = field_count(&list);
    PastCall *calls = arena_alloc(arena, size_mul(count, sizeof *calls), &list.failure->error);
    bool ok = calls && field_allow(&list, JSON_ARRAY);
    for (size_t i = 0; ok && i < count; i++) {
        Field call = field_item(&list, i);
        ok = read_call(&call, "function", &calls[i]);
    }
    out->calls = calls;
    out->call_count = count;
    return ok;
}

static bool read_message(Attacher *attacher, const Field *message, Message *out) {
    static const char *const reasoning_keys[] = {"reasoning_content", "thinking", "reasoning"};
    Arena *arena = attacher->call->arena;
    *out = (Message){.call_id = text_of(message, "tool_call_id"), .other = message->value};
    for (size_t i = 0; i < COUNT_OF(reasoning_keys) && out->reasoning.length == 0; i++) {
        out->reasoning = text_of(message, reasoning_keys[i]);
    }
    return field_expect(message, JSON_OBJECT) && read_role(message, &out->role) &&
           read_content(attacher, message, out->role != ROLE_ASSISTANT, &out->content) &&
           read_calls(message, arena, out) && read_function_call(message, arena, out);
}

static bool read_messages(Call *call, ChatRequest *chat) {
    Field list = field_get(&call->body, "messages");
    size_t count = field_count(&list);
    Message *messages =
        arena_alloc(call->arena, size_mul(count, sizeof *messages), &list.failure->error);
    Attacher attacher = attacher_begin(call);
    bool ok = messages && field_expect(&list, JSON_ARRAY);
    for (size_t i = 0; ok && i < count; i++) {
        Field message = field_item(&list, i);
        attacher.is_newest = i + 1 == count;
        ok = read_message(&attacher, &message, &messages[i]);
    }
    ok = ok && attacher_finish(&attacher, chat);
    attacher_free(&attacher);
    chat->messages = messages;
    chat->message_count = count;
    return ok && (count > 0 || field_invalid(&list, "must not be empty"));
}

// Ignoring one of these would give another prompt than the one asked for.
static bool refuse_unsupported(const Field *body) {
    Field template = field_get(body, "chat_template");
    if (template.value) {
        return field_unsupported(&template,
                                 "cannot come from a request; the server has --chat-template-file");
    }
    Field functions = field_get(body, "functions");
    if (field_count(&functions) > 0) {
        return field_unsupported(&functions, "is not supported; use tools");
    }
    Field continuing = field_get(body, "continue_final_message");
    return !json_is_true(continuing.value) || field_unsupported(&continuing, "is not supported");
}

bool openai_read_conversation(Call *call, ChatRequest *chat) {
    const Field *body = &call->body;
    Field variables = field_get(body, "chat_template_kwargs");
    bool adds_generation_prompt = true;
    bool ok = field_read_bool(body, "add_generation_prompt", &adds_generation_prompt);
    *chat = (ChatRequest){.variables = variables.value,
                          .omits_generation_prompt = !adds_generation_prompt};
    return ok && read_messages(call, chat) && openai_read_tools(body, call->arena, chat) &&
           field_allow(&variables, JSON_OBJECT) && openai_read_thinking(body, &chat->thinking) &&
           refuse_unsupported(body);
}
