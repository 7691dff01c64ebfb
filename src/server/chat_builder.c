#include "server/chat_builder.h"

ChatBuilder builder_begin(Call *call) {
    Buffer empty = {.budget = call->arena->budget};
    return (ChatBuilder){.arena = call->arena,
                         .attacher = attacher_begin(call),
                         .messages = empty,
                         .tools = empty,
                         .content = empty,
                         .reasoning = empty,
                         .calls = empty,
                         .separator = "\n"};
}

void builder_free(ChatBuilder *builder) {
    attacher_free(&builder->attacher);
    buffer_free(&builder->messages);
    buffer_free(&builder->tools);
    buffer_free(&builder->content);
    buffer_free(&builder->reasoning);
    buffer_free(&builder->calls);
}

// Moves a buffer's bytes into the arena.
static Slice keep(ChatBuilder *builder, Buffer *buffer) {
    Error error;
    Slice bytes = buffer_slice(buffer);
    if (bytes.length > 0) {
        bytes.bytes = arena_copy(builder->arena, bytes.bytes, bytes.length, &error);
        buffer_truncate(buffer, 0);
    } else {
        bytes.bytes = NULL;
    }
    builder->failed |= buffer->failed || (bytes.length > 0 && !bytes.bytes);
    return bytes;
}

static void close_message(ChatBuilder *builder) {
    if (!builder->is_open) {
        return;
    }
    Slice calls = keep(builder, &builder->calls);
    Message message = {
        .role = builder->role,
        .content = keep(builder, &builder->content),
        .reasoning = keep(builder, &builder->reasoning),
        .calls = (const PastCall *)calls.bytes,
        .call_count = calls.length / sizeof(PastCall),
        .call_id = builder->call_id,
    };
    buffer_append(&builder->messages, &message, sizeof message);
    builder->is_open = false;
    builder->call_id = (Slice){0};
}

static void open_message(ChatBuilder *builder, Role role) {
    if (builder->role != role) {
        close_message(builder);
    }
    builder->is_open = true;
    builder->role = role;
}

static void join(Buffer *joined, const char *separator, Slice text) {
    if (joined->length > 0 && text.length > 0) {
        buffer_append_text(joined, separator);
    }
    buffer_append(joined, text.bytes, text.length);
}

void builder_add_tool(ChatBuilder *builder, Tool tool) {
    buffer_append(&builder->tools, &tool, sizeof tool);
}

void builder_add_text(ChatBuilder *builder, Role role, Slice text) {
    open_message(builder, role);
    join(&builder->content, builder->separator, text);
    builder->separator = "\n";
}

void builder_add_reasoning(ChatBuilder *builder, Slice text) {
    open_message(builder, ROLE_ASSISTANT);
    join(&builder->reasoning, "\n", text);
}

void builder_add_call(ChatBuilder *builder, PastCall call) {
    open_message(builder, ROLE_ASSISTANT);
    buffer_append(&builder->calls, &call, sizeof call);
}

void builder_add_result(ChatBuilder *builder, Slice call_id) {
    close_message(builder);
    open_message(builder, ROLE_TOOL);
    builder->call_id = call_id;
}

bool builder_add_attachment(ChatBuilder *builder, Role role, const Field *part, MediaKind kind,
                            const Json *source) {
    AttachmentMark mark;
    if (!attacher_add(&builder->attacher, part, kind, source, &mark)) {
        return false;
    }
    builder_add_text(builder, role, slice_of(mark.text));
    return true;
}

void builder_omit_file(ChatBuilder *builder, Role role) {
    builder_add_text(builder, role, slice_of("[file left out: this model reads no documents]"));
}

void builder_end_message(ChatBuilder *builder) {
    builder->separator = "\n\n";
}

bool builder_finish(ChatBuilder *builder, ChatRequest *chat, Error *error) {
    close_message(builder);
    Slice messages = keep(builder, &builder->messages);
    Slice tools = keep(builder, &builder->tools);
    chat->messages = (const Message *)messages.bytes;
    chat->message_count = messages.length / sizeof(Message);
    chat->tools = (const Tool *)tools.bytes;
    chat->tool_count = tools.length / sizeof(Tool);
    if (chat->tool_count > CHAT_MAX_TOOLS) {
        return error_set(error, ERROR_INVALID, "there are %zu tools, and the limit is %d",
                         chat->tool_count, CHAT_MAX_TOOLS);
    }
    // Agents send screenshots whatever the model is.
    chat->forgives_missing_tower = true;
    return builder->failed ? error_set(error, ERROR_MEMORY, "no memory is left for the messages")
                           : attacher_finish(&builder->attacher, chat);
}
