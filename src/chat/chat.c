#include "chat/chat.h"

#include "chat/conversation.h"
#include "chat/placeholders.h"
#include "chat/screening.h"
#include "chat/steering.h"
#include "chat/thinking.h"

// Some templates open a thought whatever they are told.
static bool close_thought(ThoughtSyntax syntax, Arena *arena, Slice *prompt, Error *error) {
    const char *close = syntax == THOUGHTS_TAGS ? "\n</think>\n\n" : thought_markers(syntax).close;
    size_t length = prompt->length + strlen(close);
    char *text = arena_alloc(arena, length + 1, error);
    if (text) {
        memcpy(text, prompt->bytes, prompt->length);
        memcpy(text + prompt->length, close, strlen(close) + 1);
        *prompt = (Slice){text, length};
    }
    return text != NULL;
}

// Leaves `chat` as the template got it.
static bool render(const Assistant *assistant, ChatRequest *chat, Arena *arena,
                   RenderedPrompt *prompt, Error *error) {
    const TemplateTraits *traits = assistant_traits(assistant);
    Conversation conversation;
    if (!conversation_build(traits, chat, arena, &conversation, error) ||
        !assistant_render(assistant, &conversation, arena, prompt, error)) {
        return false;
    }
    bool must_close = thinking_switch(chat, true) == THINKING_OFF &&
                      thinking_after(traits->thoughts, prompt->text) == THOUGHT_OPEN;
    return !must_close || close_thought(traits->thoughts, arena, &prompt->text, error);
}

bool chat_render(Assistant *assistant, const ChatRequest *chat, Arena *arena,
                 RenderedPrompt *prompt, Error *error) {
    ChatRequest shown = *chat;
    return (chat->attachment_count == 0 || screening_run(assistant, &shown, arena, error)) &&
           render(assistant, &shown, arena, prompt, error);
}

static bool encode(const Assistant *assistant, const RenderedPrompt *prompt, Arena *arena,
                   ReplyRequest *request, Error *error) {
    TokenList tokens = {.budget = arena->budget};
    bool ok = assistant_encode_rendered(assistant, prompt, &tokens, error);
    int32_t *ids = ok ? arena_alloc(arena, tokens.count * sizeof *ids, error) : NULL;
    if (ids && tokens.count > 0) {
        memcpy(ids, tokens.ids, tokens.count * sizeof *ids);
    }
    request->prompt = ids;
    request->prompt_length = tokens.count;
    token_list_free(&tokens);
    return ids != NULL;
}

// The prompt's text lives in `scratch`.
static bool write_prompt(Assistant *assistant, const ChatRequest *chat, Arena *scratch,
                         RenderedPrompt *prompt, Arena *arena, ReplyRequest *request,
                         Error *error) {
    ChatRequest shown = *chat;
    MediaItem *items = NULL;
    return (chat->attachment_count == 0 ||
            (items = screening_run(assistant, &shown, scratch, error))) &&
           render(assistant, &shown, scratch, prompt, error) &&
           encode(assistant, prompt, arena, request, error) &&
           (!items || placeholders_expand(&shown, items, arena, request, error));
}

static bool check_choice(const ChatRequest *chat, Error *error) {
    if (chat->tool_choice == TOOL_CHOICE_REQUIRED && chat->tool_count == 0) {
        return error_set(error, ERROR_INVALID,
                         "tool_choice requires a call, but there are no tools");
    }
    if (chat->tool_choice == TOOL_CHOICE_NAMED &&
        !tool_find(chat->tools, chat->tool_count, chat->chosen_tool)) {
        return error_set(error, ERROR_INVALID, "tool_choice names '%.*s', which is not among tools",
                         SLICE_ARGS(chat->chosen_tool));
    }
    return true;
}

// A model that was never taught to call tools, once forced to, tends to repeat the call forever.
static bool makes_one_call(const ChatRequest *chat, CallSyntax calls) {
    return chat->single_call || chat->tool_choice == TOOL_CHOICE_NAMED ||
           (chat->tool_choice == TOOL_CHOICE_REQUIRED && calls == CALLS_GENERIC);
}

bool chat_prepare(Assistant *assistant, const ChatRequest *chat, Arena *arena,
                  ReplyRequest *request, Error *error) {
    const TemplateTraits *traits = assistant_traits(assistant);
    ReplySyntax *syntax = arena_alloc(arena, sizeof *syntax, error);
    Arena scratch = {.budget = arena->budget};
    RenderedPrompt prompt;
    bool ok = syntax && check_choice(chat, error) &&
              write_prompt(assistant, chat, &scratch, &prompt, arena, request, error);
    PromptThought thought = ok ? thinking_after(traits->thoughts, prompt.text) : THOUGHT_CLOSED;
    arena_free(&scratch);
    if (!ok) {
        return false;
    }
    *syntax = (ReplySyntax){
        .calls = traits->calls,
        .thoughts = traits->thoughts,
        .starts_in_thought = thought == THOUGHT_OPEN,
        .tools = chat->tools,
        .tool_count = chat->tool_choice == TOOL_CHOICE_NONE ? 0 : chat->tool_count,
        .single_call = makes_one_call(chat, traits->calls),
    };
    if (syntax->tool_count > 0 && syntax->calls == CALLS_GENERIC) {
        assistant_warn_of_generic_calls(assistant);
    }
    request->syntax = syntax->tool_count > 0 || syntax->thoughts != THOUGHTS_NONE ? syntax : NULL;
    bool may_think = thought == THOUGHT_UNOPENED && thinking_switch(chat, true) != THINKING_OFF;
    return steering_prepare(assistant, chat, syntax, may_think, arena, request, error);
}
