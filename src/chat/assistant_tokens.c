// Text to an assistant's tokens, and back.
#include "base/checked.h"
#include "base/utf8.h"
#include "chat/assistant.h"

// Real text has about 4 bytes a token. Up to these a prompt that is too long gets its exact count.
#define MOST_BYTES_A_TOKEN 32
#define TEXT_ALWAYS_COUNTED (4 * MIB)

static bool encode(const Assistant *assistant, Slice text, EncodeOptions options, TokenList *tokens,
                   Error *error) {
    size_t valid = utf8_valid_length(text);
    if (valid < text.length) {
        return error_set(error, ERROR_INVALID, "the text is not UTF-8 at byte %zu", valid);
    }
    return tokenizer_encode(assistant_tokenizer(assistant), text, options, tokens, error);
}

// Tokenizing it would take seconds, or fail for memory and so invite the client to try again.
static bool check_prompt_size(const Assistant *assistant, Slice text, Error *error) {
    size_t context = assistant_model_info(assistant)->context;
    size_t most = size_max(context * MOST_BYTES_A_TOKEN, TEXT_ALWAYS_COUNTED);
    return text.length <= most ||
           error_set(
               error, ERROR_CONTEXT_FULL,
               "prompt is too long: %zu bytes > %zu; the maximum context length is %zu tokens",
               text.length, most, context);
}

bool assistant_encode_prompt(const Assistant *assistant, Slice text, TokenList *tokens,
                             Error *error) {
    return check_prompt_size(assistant, text, error) &&
           assistant_encode_text(assistant, text, true, tokens, error);
}

bool assistant_encode_rendered(const Assistant *assistant, const RenderedPrompt *prompt,
                               TokenList *tokens, Error *error) {
    // A template writes its own BOS.
    EncodeOptions options = {.untrusted = prompt->untrusted,
                             .untrusted_count = prompt->untrusted_count};
    return check_prompt_size(assistant, prompt->text, error) &&
           encode(assistant, prompt->text, options, tokens, error);
}

bool assistant_encode_chat(const Assistant *assistant, const Conversation *conversation,
                           TokenList *tokens, Error *error) {
    Arena arena = {.budget = tokens->budget};
    RenderedPrompt prompt;
    bool ok = assistant_render(assistant, conversation, &arena, &prompt, error) &&
              assistant_encode_rendered(assistant, &prompt, tokens, error);
    arena_free(&arena);
    return ok;
}

bool assistant_encode_text(const Assistant *assistant, Slice text, bool add_special,
                           TokenList *tokens, Error *error) {
    return encode(assistant, text, (EncodeOptions){.add_special = add_special}, tokens, error);
}

bool assistant_decode(const Assistant *assistant, const int32_t *tokens, size_t count, Buffer *out,
                      Error *error) {
    const Tokenizer *tokenizer = assistant_tokenizer(assistant);
    size_t id_count =
        size_max(tokenizer_size(tokenizer), assistant_model_info(assistant)->vocabulary);
    Detokenizer detokenizer = {.tokenizer = tokenizer, .starts_text = true};
    for (size_t i = 0; i < count; i++) {
        if (tokens[i] < 0 || (size_t)tokens[i] >= id_count) {
            return error_set(error, ERROR_INVALID, "tokens has %d, but ids run from 0 to %zu",
                             tokens[i], id_count - 1);
        }
        detokenizer_push(&detokenizer, tokens[i], out);
    }
    detokenizer_finish(&detokenizer, out);
    return buffer_check(out, error);
}
