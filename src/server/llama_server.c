#include "server/llama_server.h"

#include "base/utf8.h"
#include "server/chat_call.h"
#include "server/openai_logprobs.h"
#include "server/openai_messages.h"

static void write_token_with_piece(JsonWriter *json, const Tokenizer *tokenizer, int32_t id) {
    Slice piece = tokenizer_piece(tokenizer, id);
    json_begin_object(json, NULL);
    json_write_int(json, "id", id);
    if (utf8_valid_length(piece) == piece.length) {
        json_write_slice(json, "piece", piece);
    } else {
        openai_write_bytes(json, "piece", piece);
    }
    json_end_object(json);
}

static void write_tokens(JsonWriter *json, const Tokenizer *tokenizer, const TokenList *tokens,
                         bool with_pieces) {
    json_begin_object(json, NULL);
    json_begin_array(json, "tokens");
    for (size_t i = 0; i < tokens->count; i++) {
        if (with_pieces) {
            write_token_with_piece(json, tokenizer, tokens->ids[i]);
        } else {
            json_write_int(json, NULL, tokens->ids[i]);
        }
    }
    json_end_array(json);
    json_end_object(json);
}

bool llama_server_tokenize(Call *call) {
    Field content = field_get(&call->body, "content");
    EncodeOptions options = {0};
    bool parse_special = true;
    bool with_pieces = false;
    if (!field_expect(&content, JSON_STRING) ||
        !field_read_bool(&call->body, "add_special", &options.add_special) ||
        !field_read_bool(&call->body, "parse_special", &parse_special) ||
        !field_read_bool(&call->body, "with_pieces", &with_pieces)) {
        return false;
    }
    Slice text = content.value->text;
    ByteRange everything = {0, text.length};
    if (!parse_special && text.length > 0) {
        options.untrusted = &everything;
        options.untrusted_count = 1;
    }
    const Tokenizer *tokenizer = assistant_tokenizer(call->lease.assistant);
    TokenList tokens = {.budget = call->arena->budget};
    bool ok = tokenizer_encode(tokenizer, text, options, &tokens, &call->failure.error);
    if (ok) {
        write_tokens(&call->json, tokenizer, &tokens, with_pieces);
    }
    token_list_free(&tokens);
    return ok || failure_blame(&call->failure, "content");
}

bool llama_server_detokenize(Call *call) {
    const Assistant *assistant = call->lease.assistant;
    Field array = field_get(&call->body, "tokens");
    size_t vocabulary = size_max(assistant_model_info(assistant)->vocabulary,
                                 tokenizer_size(assistant_tokenizer(assistant)));
    const int32_t *tokens;
    if (!field_read_tokens(&array, vocabulary, call->arena, &tokens)) {
        return false;
    }
    Buffer text = {.budget = call->arena->budget};
    bool ok = assistant_decode(assistant, tokens, field_count(&array), &text, &call->failure.error);
    if (ok) {
        json_begin_object(&call->json, NULL);
        json_write_slice(&call->json, "content", buffer_slice(&text));
        json_end_object(&call->json);
    }
    buffer_free(&text);
    return ok || failure_blame(&call->failure, "tokens");
}

bool llama_server_apply_template(Call *call) {
    ChatRequest chat;
    RenderedPrompt prompt;
    if (!openai_read_conversation(call, &chat) ||
        !call_render_chat(call, &chat, "messages", &prompt)) {
        return false;
    }
    json_begin_object(&call->json, NULL);
    json_write_slice(&call->json, "prompt", prompt.text);
    json_end_object(&call->json);
    return true;
}
