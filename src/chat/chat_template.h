// A checkpoint's chat template, given the same variables as transformers gives it.
// A loaded template never changes, so threads can share it.
#pragma once

#include "base/json.h"
#include "text/tokenizer.h"

typedef struct ChatTemplate ChatTemplate;

// What every API dialect is translated to. The trees are in the shape that templates expect.
typedef struct {
    const Json *messages;  // An array of objects with "role", "content" and so on.
    const Json *tools;     // An array, or NULL.
    const Json *variables; // An object (`chat_template_kwargs`), or NULL.
    bool add_generation_prompt;
    bool is_tiny; // It gets so little time and memory that a runaway template costs nothing.
} Conversation;

typedef struct {
    Slice text;
    // The bytes that came from the conversation, ready for EncodeOptions.
    const ByteRange *untrusted;
    size_t untrusted_count;
} RenderedPrompt;

// Reads the template and the special tokens' names from a checkpoint's folder. `replacement` is
// the path of a template to use instead, or NULL. ERROR_NOT_FOUND means that the checkpoint has
// none.
ChatTemplate *chat_template_load(Budget *budget, const char *folder, const char *replacement,
                                 Error *error);
void chat_template_free(ChatTemplate *template);

// The prompt lives in `arena`. A template that raises or passes a limit gives ERROR_INVALID.
bool chat_template_render(const ChatTemplate *template, const Conversation *conversation,
                          Arena *arena, RenderedPrompt *prompt, Error *error);
