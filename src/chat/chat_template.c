#include "chat/chat_template.h"

#include "chat/chat_template_files.h"
#include "text/jinja.h"

#define TINY_LIMITS ((JinjaLimits){.steps = 1000000, .string_size = MIB, .memory = 8 * MIB})

enum {
    FROM_VARIABLES = JINJA_FROM_TEMPLATE + 1,
    FROM_TOOLS,
    FROM_FIRST_MESSAGE, // Each later message has the next number.
};

struct ChatTemplate {
    JinjaTemplate *standard; // Either may be NULL.
    JinjaTemplate *tool_use;
    Arena arena;
    JinjaVariable *special_tokens;
    size_t special_token_count;
};

static bool compile(Budget *budget, const TemplateSource *source, JinjaTemplate **compiled,
                    Error *error) {
    *compiled = source->file ? jinja_compile(budget, source->text, error) : NULL;
    return !source->file || *compiled || error_prefix(error, "%s: chat template", source->file);
}

static bool keep_tokens(ChatTemplate *template, const TemplateFiles *files, Error *error) {
    Arena *arena = &template->arena;
    size_t count = files->special_token_count;
    template->special_tokens = arena_alloc(arena, count * sizeof(JinjaVariable), error);
    template->special_token_count = count;
    Json *values =
        template->special_tokens ? arena_alloc(arena, count * sizeof *values, error) : NULL;
    for (size_t i = 0; values && i < count; i++) {
        Slice name = files->special_tokens[i].key;
        Slice text = files->special_tokens[i].value.text;
        name.bytes = arena_copy(arena, name.bytes, name.length, error);
        text.bytes = arena_copy(arena, text.bytes, text.length, error);
        if (!name.bytes || !text.bytes) {
            return false;
        }
        values[i] = (Json){.type = JSON_STRING, .text = text};
        template->special_tokens[i] = (JinjaVariable){.name = name, .value = &values[i]};
    }
    return values != NULL;
}

ChatTemplate *chat_template_load(Budget *budget, const char *folder, const char *replacement,
                                 Error *error) {
    ChatTemplate *template = budget_alloc(budget, sizeof *template, error);
    if (!template) {
        return NULL;
    }
    template->arena.budget = budget;
    Arena scratch = {.budget = budget};
    TemplateFiles files;
    bool ok = template_files_read(&scratch, folder, replacement, &files, error) &&
              compile(budget, &files.standard, &template->standard, error) &&
              compile(budget, &files.tool_use, &template->tool_use, error) &&
              keep_tokens(template, &files, error);
    arena_free(&scratch);
    if (!ok) {
        chat_template_free(template);
        return NULL;
    }
    return template;
}

void chat_template_free(ChatTemplate *template) {
    if (template) {
        jinja_free(template->standard);
        jinja_free(template->tool_use);
        arena_free(&template->arena);
        budget_free(template);
    }
}

// Some templates spell a control token as '<|' + role + '|>'.
static bool is_known_role(const JsonMember *member) {
    static const char *const roles[] = {"system", "developer", "user",    "assistant",  "model",
                                        "tool",   "function",  "ipython", "observation"};
    for (size_t i = 0; slice_is(member->key, "role") && i < COUNT_OF(roles); i++) {
        if (json_is_text(&member->value, roles[i])) {
            return true;
        }
    }
    return false;
}

static const Json *find_reasoning(const Json *message) {
    static const char *const names[] = {"reasoning_content", "thinking", "reasoning"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (json_is_set(json_get(message, names[i]))) {
            return json_get(message, names[i]);
        }
    }
    return NULL;
}

// As transformers does: null members go, and reasoning is given under both names that templates
// read. A repeated key keeps its first place and last value.
static bool normalize_message(Arena *arena, Json *message, Error *error) {
    JsonMember *members = arena_alloc(arena, (message->count + 2) * sizeof *members, error);
    if (!members) {
        return false;
    }
    const Json *reasoning = find_reasoning(message);
    size_t count = 0;
    if (reasoning) {
        members[count++] = (JsonMember){slice_of("thinking"), *reasoning};
    }
    for (size_t i = 0; i < message->count; i++) {
        if (json_is_set(&message->members[i].value)) {
            members[count++] = message->members[i];
        }
    }
    if (reasoning) {
        members[count++] = (JsonMember){slice_of("reasoning_content"), *reasoning};
    }
    message->members = members;
    message->count = count;
    return true;
}

static bool normalize_messages(Arena *arena, const Json *messages, Json *normal, Error *error) {
    if (!json_is(messages, JSON_ARRAY)) {
        return error_set(error, ERROR_INVALID, "messages must be an array");
    }
    Json *items = arena_alloc(arena, messages->count * sizeof *items, error);
    for (size_t i = 0; items && i < messages->count; i++) {
        items[i] = messages->items[i];
        if (items[i].type != JSON_OBJECT) {
            return error_set(error, ERROR_INVALID, "messages[%zu] must be an object", i);
        }
        if (!normalize_message(arena, &items[i], error)) {
            return false;
        }
    }
    *normal = (Json){.type = JSON_ARRAY, .count = messages->count, .items = items};
    return items != NULL;
}

static void add_variable(Buffer *variables, Slice name, const Json *value, JinjaOrigin origin) {
    JinjaVariable variable = {.name = name, .value = value, .origin = origin};
    if (origin == FROM_FIRST_MESSAGE) {
        variable.numbers_items = true;
        variable.vouches_for = is_known_role;
    }
    buffer_append(variables, &variable, sizeof variable);
}

// Later variables hide earlier ones.
static void list_variables(const ChatTemplate *template, const Conversation *conversation,
                           Buffer *variables) {
    static const Json truths[] = {{.type = JSON_BOOL}, {.type = JSON_BOOL, .boolean = true}};
    buffer_append(variables, template->special_tokens,
                  template->special_token_count * sizeof(JinjaVariable));
    add_variable(variables, slice_of("tools"), NULL, FROM_TOOLS);
    add_variable(variables, slice_of("documents"), NULL, FROM_VARIABLES);
    add_variable(variables, slice_of("add_generation_prompt"),
                 &truths[conversation->add_generation_prompt], JINJA_FROM_TEMPLATE);
    const Json *given = conversation->variables;
    for (size_t i = 0; json_is(given, JSON_OBJECT) && i < given->count; i++) {
        add_variable(variables, given->members[i].key, &given->members[i].value, FROM_VARIABLES);
    }
    if (json_is_set(conversation->tools)) {
        add_variable(variables, slice_of("tools"), conversation->tools, FROM_TOOLS);
    }
    add_variable(variables, slice_of("messages"), conversation->messages, FROM_FIRST_MESSAGE);
}

static bool render(const ChatTemplate *template, const Conversation *conversation, Arena *arena,
                   JinjaOutput *output, Error *error) {
    bool wants_tool_use = json_is_set(conversation->tools) && template->tool_use;
    const JinjaTemplate *chosen = wants_tool_use ? template->tool_use : template->standard;
    if (!chosen) {
        return error_set(error, ERROR_INVALID, "this model has a chat template only for tool use");
    }
    Buffer variables = {.budget = arena->budget};
    list_variables(template, conversation, &variables);
    JinjaInput input = {
        .variables = (const JinjaVariable *)variables.bytes,
        .variable_count = variables.length / sizeof(JinjaVariable),
        .now = time(NULL),
        .limits = conversation->is_tiny ? TINY_LIMITS : JINJA_DEFAULT_LIMITS,
    };
    bool ok =
        buffer_check(&variables, error) && (jinja_render(chosen, &input, arena, output, error) ||
                                            error_prefix(error, "chat template"));
    buffer_free(&variables);
    return ok;
}

static bool merge_spans(const JinjaOutput *output, Arena *arena, RenderedPrompt *prompt,
                        Error *error) {
    ByteRange *ranges = arena_alloc(arena, output->span_count * sizeof *ranges, error);
    if (!ranges) {
        return false;
    }
    size_t count = 0;
    for (size_t i = 0; i < output->span_count; i++) {
        if (count == 0 || ranges[count - 1].end != output->spans[i].start) {
            ranges[count++].start = output->spans[i].start;
        }
        ranges[count - 1].end = output->spans[i].end;
    }
    *prompt = (RenderedPrompt){output->text, ranges, count};
    return true;
}

bool chat_template_render(const ChatTemplate *template, const Conversation *conversation,
                          Arena *arena, RenderedPrompt *prompt, Error *error) {
    Arena scratch = {.budget = arena->budget};
    Json messages;
    Conversation normal = *conversation;
    normal.messages = &messages;
    JinjaOutput output;
    bool ok = normalize_messages(&scratch, conversation->messages, &messages, error) &&
              render(template, &normal, arena, &output, error) &&
              merge_spans(&output, arena, prompt, error);
    arena_free(&scratch);
    return ok;
}
