#include "chat/chat.h"

#include "chat/conversation.h"

bool chat_render(const Assistant *assistant, const ChatRequest *chat, Arena *arena,
                 RenderedPrompt *prompt, Error *error) {
    Conversation conversation;
    return conversation_build(chat, arena, &conversation, error) &&
           assistant_render(assistant, &conversation, arena, prompt, error);
}

bool chat_prepare(Assistant *assistant, const ChatRequest *chat, Arena *arena,
                  ReplyRequest *request, Error *error) {
    Conversation conversation;
    TokenList tokens = {.budget = arena->budget};
    bool ok = conversation_build(chat, arena, &conversation, error) &&
              assistant_encode_chat(assistant, &conversation, &tokens, error);
    int32_t *prompt = ok ? arena_alloc(arena, tokens.count * sizeof *prompt, error) : NULL;
    if (prompt && tokens.count > 0) {
        memcpy(prompt, tokens.ids, tokens.count * sizeof *prompt);
    }
    request->prompt = prompt;
    request->prompt_length = tokens.count;
    token_list_free(&tokens);
    return prompt != NULL;
}
