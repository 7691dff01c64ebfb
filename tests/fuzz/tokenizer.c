// Any tokenizer.json on a text of its own, and any text with a tokenizer that loses nothing.
#include "byte_tokenizer.h"
#include "fuzz.h"

static void decode(const Tokenizer *tokenizer, const TokenList *tokens, Buffer *text) {
    Detokenizer detokenizer = {.tokenizer = tokenizer, .starts_text = true};
    for (size_t i = 0; i < tokens->count; i++) {
        REQUIRE(tokens->ids[i] >= 0 && (size_t)tokens->ids[i] < tokenizer_size(tokenizer));
        size_t start = text->length;
        detokenizer_push(&detokenizer, tokens->ids[i], text);
        REQUIRE(fuzz_is_utf8((Slice){buffer_slice(text).bytes + start, text->length - start}));
    }
    detokenizer_finish(&detokenizer, text);
    REQUIRE(fuzz_is_utf8(buffer_slice(text)));
}

// The text is the member "text", which the loader passes over.
void fuzz_tokenizer(Trial *trial) {
    Budget *budget = trial->arena->budget;
    const char *path = fuzz_write("tokenizer.json", trial->input);
    Tokenizer *tokenizer = tokenizer_load(budget, path, trial->error);
    if (!tokenizer) {
        fuzz_check_refusal(trial->error);
        return;
    }
    const Json *given = json_get(fuzz_parse(trial, trial->input), "text");
    Slice text = json_is(given, JSON_STRING) ? given->text : slice_of("ab <s> é");
    TokenList tokens = {.budget = budget};
    Buffer decoded = {.budget = budget};
    for (size_t untrusted = 0; untrusted <= 1; untrusted++) {
        EncodeOptions options = {true, &(ByteRange){0, text.length}, untrusted};
        if (!tokenizer_encode(tokenizer, text, options, &tokens, trial->error)) {
            fuzz_check_refusal(trial->error);
        }
    }
    decode(tokenizer, &tokens, &decoded);
    buffer_free(&decoded);
    token_list_free(&tokens);
    tokenizer_free(tokenizer);
}

void fuzz_text(Trial *trial) {
    if (!fuzz_is_utf8(trial->input)) {
        return;
    }
    const Tokenizer *tokenizer = byte_tokenizer();
    for (size_t untrusted = 0; untrusted <= 1; untrusted++) {
        TokenList tokens = {.budget = trial->arena->budget};
        Buffer decoded = {.budget = trial->arena->budget};
        EncodeOptions options = {false, &(ByteRange){0, trial->input.length}, untrusted};
        REQUIRE(tokenizer_encode(tokenizer, trial->input, options, &tokens, trial->error));
        decode(tokenizer, &tokens, &decoded);
        REQUIRE(slice_equal(buffer_slice(&decoded), trial->input));
        for (size_t i = 0; untrusted && i < tokens.count; i++) {
            REQUIRE(tokens.ids[i] != BYTE_TOKENIZER_STOP);
        }
        buffer_free(&decoded);
        token_list_free(&tokens);
    }
}
