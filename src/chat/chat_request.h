// What every API dialect translates a request to. It says what the client means; how a model's
// template wants that put is chat_prepare's business.
#pragma once

#include "base/json.h"
#include "chat/attachment.h"

#define CHAT_MAX_TOOLS 4096

typedef enum {
    ROLE_SYSTEM, // Also a developer's message. It may stand anywhere.
    ROLE_USER,
    ROLE_ASSISTANT,
    ROLE_TOOL, // The result of one call.
} Role;

// All text is valid UTF-8, and a zeroed Slice is empty.
typedef struct {
    Slice id;
    Slice name;
    // An object, or a string that should hold one. It may be broken, or NULL.
    const Json *arguments;
} PastCall;

typedef struct {
    Role role;
    Slice content;   // It may hold the marks of attachments.
    Slice reasoning; // An assistant's, as are the calls.
    const PastCall *calls;
    size_t call_count;
    Slice call_id;     // The call that a result answers.
    const Json *other; // An object whose other members, such as "name", a template may read.
} Message;

typedef struct {
    Slice name;
    Slice description;
    const Json *parameters; // A JSON schema, or NULL.
    bool strict;            // Arguments must match the schema.
    const Json *declared;   // In OpenAI's shape, as templates get it. NULL has it made.
} Tool;

typedef enum {
    TOOL_CHOICE_AUTO,
    TOOL_CHOICE_NONE,
    TOOL_CHOICE_REQUIRED,
    TOOL_CHOICE_NAMED,
} ToolChoice;

typedef enum {
    THINKING_DEFAULT, // As the variables or the effort say, and else as the template has it.
    THINKING_ON,
    THINKING_OFF,
} ThinkingSwitch;

typedef enum {
    EFFORT_DEFAULT,
    EFFORT_NONE, // No thinking.
    EFFORT_MINIMAL,
    EFFORT_LOW,
    EFFORT_MEDIUM,
    EFFORT_HIGH,
    EFFORT_XHIGH,
    EFFORT_MAX,
    EFFORT_COUNT,
} ThinkingEffort;

typedef struct {
    ThinkingSwitch mode;
    ThinkingEffort effort;      // The template gets the nearest that it accepts.
    const Json *unknown_effort; // A name that the template gets as it is, to take or refuse.
    bool has_budget;
    size_t budget; // In tokens, lowered to leave room for an answer. SIZE_MAX is no limit.
} Thinking;

// A zeroed field asks for the default.
typedef struct {
    const Message *messages;
    size_t message_count;
    const Attachment *attachments; // Each is marked in one message.
    size_t attachment_count;
    bool forgives_missing_tower; // Even the newest message then gets a note, not an error.
    const Tool *tools;
    size_t tool_count;
    ToolChoice tool_choice;
    Slice chosen_tool; // With TOOL_CHOICE_NAMED.
    bool single_call;  // No parallel calls.
    Thinking thinking;
    const Json *response_schema; // What the answer must match. Any object is {"type": "object"}.
    const Json *variables;       // An object for the template: `chat_template_kwargs`.
    bool omits_generation_prompt;
} ChatRequest;

// As APIs and templates spell it: "xhigh". NULL for EFFORT_DEFAULT.
const char *effort_name(ThinkingEffort effort);
// False if there is none of that name.
bool effort_find(Slice name, ThinkingEffort *effort);

// Templates walk the arguments as an object. A call that was cut short comes back with every
// later turn and must not fail them all, so what is no object becomes {"arguments": itself}.
bool past_call_arguments(const PastCall *call, Arena *arena, Json *out, Error *error);
