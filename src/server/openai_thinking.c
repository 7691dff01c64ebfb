#include "server/openai_thinking.h"

// Each of these leaves its output as it was if the field is absent.

static bool read_switch(const Field *field, ThinkingSwitch *mode) {
    if (json_is(field->value, JSON_BOOL)) {
        *mode = field->value->boolean ? THINKING_ON : THINKING_OFF;
    }
    return field_allow(field, JSON_BOOL);
}

static bool read_effort(const Field *field, Thinking *thinking) {
    if (json_is(field->value, JSON_STRING) && !json_is_text(field->value, "default") &&
        !json_is_text(field->value, "auto")) {
        bool is_known = effort_find(field->value->text, &thinking->effort);
        thinking->unknown_effort = is_known ? NULL : field->value;
    }
    return field_allow(field, JSON_STRING);
}

static bool read_budget(const Field *object, const char *key, Thinking *thinking) {
    Field field = field_get(object, key);
    int64_t tokens;
    if (!field.value) {
        return true;
    }
    if (!json_to_int(field.value, &tokens) || tokens < -1) {
        object->failure->code = "invalid_thinking_budget";
        return field_invalid(&field, "must be a number of tokens, or -1 for no limit");
    }
    thinking->has_budget = true;
    thinking->budget = tokens < 0 ? SIZE_MAX : (size_t)tokens;
    return true;
}

// OpenRouter's `reasoning`, Anthropic's and DeepSeek's `thinking`, and Ollama's `think`.
static bool read_borrowed(const Field *body, const char *key, Thinking *thinking) {
    Field field = field_get(body, key);
    if (json_is(field.value, JSON_BOOL)) {
        return read_switch(&field, &thinking->mode);
    }
    if (json_is(field.value, JSON_STRING)) {
        effort_find(field.value->text, &thinking->effort);
        return true;
    }
    const Json *type = json_get(field.value, "type");
    if (json_is(type, JSON_STRING)) {
        thinking->mode = json_is_text(type, "disabled") ? THINKING_OFF : THINKING_ON;
    }
    Field enabled = field_get(&field, "enabled");
    Field effort = field_get(&field, "effort");
    return read_switch(&enabled, &thinking->mode) && read_effort(&effort, thinking) &&
           read_budget(&field, "budget_tokens", thinking) &&
           read_budget(&field, "max_tokens", thinking);
}

// Later fields beat earlier ones.
bool openai_read_thinking(const Field *body, Thinking *thinking) {
    Field enabled = field_get(body, "enable_thinking");
    Field effort = field_get(body, "reasoning_effort");
    return read_borrowed(body, "think", thinking) && read_borrowed(body, "reasoning", thinking) &&
           read_borrowed(body, "thinking", thinking) && read_switch(&enabled, &thinking->mode) &&
           read_effort(&effort, thinking) && read_budget(body, "thinking_token_budget", thinking) &&
           read_budget(body, "thinking_budget", thinking);
}
