// /v1/completions: raw prompts, as text or as token ids.
#include "server/generation.h"
#include "server/openai.h"
#include "server/openai_logprobs.h"
#include "server/openai_response.h"

static void write_text(JsonWriter *json, const ChoiceContext *context, const ReplyEvent *event) {
    (void)context;
    json_write_slice(json, "text", event->text);
}

static const OpenAiKind text_completion = {
    .id_prefix = "cmpl-",
    .object = "text_completion",
    .chunk_object = "text_completion",
    .prompt_field = "prompt",
    .write_text = write_text,
    .write_logprobs = openai_write_legacy_logprobs,
};

static bool encode_text(Call *call, Slice text, ReplyRequest *request) {
    Error *error = &call->failure.error;
    TokenList tokens = {.budget = call->arena->budget};
    if (assistant_encode_prompt(call->lease.assistant, text, &tokens, error)) {
        request->prompt = (const int32_t *)arena_copy(call->arena, (const char *)tokens.ids,
                                                      tokens.count * sizeof *tokens.ids, error);
        request->prompt_length = tokens.count;
        request->prompt_text = text;
    }
    token_list_free(&tokens);
    return request->prompt || failure_blame(&call->failure, "prompt");
}

static bool read_prompt(Call *call, const Field *prompt, ReplyRequest *request) {
    bool ok;
    if (json_is(prompt->value, JSON_STRING)) {
        ok = encode_text(call, prompt->value->text, request);
    } else if (json_is(prompt->value, JSON_ARRAY)) {
        size_t vocabulary = assistant_model_info(call->lease.assistant)->vocabulary;
        request->prompt_length = field_count(prompt);
        ok = field_read_tokens(prompt, vocabulary, call->arena, &request->prompt);
    } else {
        ok = field_mismatch(prompt, "a string or an array of token ids");
    }
    return ok && (request->prompt_length > 0 || field_invalid(prompt, "must not be empty"));
}

static bool is_batch(const Field *prompt) {
    return json_is(prompt->value, JSON_ARRAY) && field_count(prompt) > 0 &&
           !json_is(&prompt->value->items[0], JSON_NUMBER);
}

// A count here, though some clients send chat's form.
static bool read_logprobs(const Field *body, ReplyRequest *request) {
    const Json *value = field_get(body, "logprobs").value;
    if (!value || json_is(value, JSON_BOOL)) {
        return openai_read_logprobs(body, request);
    }
    request->logprobs = true;
    return field_read_size(body, "logprobs", 0, ENGINE_MAX_TOP_LOGPROBS, &request->top_logprobs);
}

static bool read_options(Call *call, OpenAiOptions *options) {
    Field suffix = field_get(&call->body, "suffix");
    if (suffix.value && !json_is_text(suffix.value, "")) {
        return field_unsupported(&suffix, "is not supported");
    }
    ReplyRequest *request = &options->request;
    if (!openai_read_options(call, options) || !read_logprobs(&call->body, request) ||
        !field_read_bool(&call->body, "echo", &request->echo)) {
        return false;
    }
    request->raw = true;
    // lm-eval scores a prompt by asking for one more token and dropping the last logprob. Were
    // that token an unlisted end of text, it would drop one of the prompt's.
    request->ignore_eos |=
        request->echo && request->logprobs && settings_max_tokens(&request->settings) == 1;
    return true;
}

static bool refuse_format(const Field *body) {
    Field format = field_get(body, "response_format");
    return field_allow(&format, JSON_OBJECT) &&
           (field_count(&format) == 0 || json_is_text(json_get(format.value, "type"), "text") ||
            field_unsupported(&format, "is supported only in chat completions"));
}

bool openai_complete(Call *call) {
    OpenAiOptions options;
    if (!read_options(call, &options) || !refuse_format(&call->body)) {
        return false;
    }
    Field prompt = field_get(&call->body, "prompt");
    size_t count = is_batch(&prompt) ? field_count(&prompt) : 1;
    if (count * options.request.choices > GENERATION_MAX_CHOICES) {
        return field_invalid(&prompt, "with n asks for %zu choices, and the limit is %d",
                             count * options.request.choices, GENERATION_MAX_CHOICES);
    }
    ReplyRequest *requests =
        arena_alloc(call->arena, count * sizeof *requests, &call->failure.error);
    if (!requests) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        Field one = is_batch(&prompt) ? field_item(&prompt, i) : prompt;
        requests[i] = options.request;
        if (!read_prompt(call, &one, &requests[i])) {
            return false;
        }
    }
    return openai_respond(call, &text_completion, &options, requests, count);
}

void openai_keep_completion_alive(Call *call, Buffer *out) {
    openai_keep_alive(call, &text_completion, out);
}
