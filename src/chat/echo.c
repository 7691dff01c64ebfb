#include "chat/echo.h"

#include "base/checked.h"
#include "base/utf8.h"
#include "chat/characters.h"

// Whether the tokenizer added this control token, as it does a BOS, to the text that it was given.
static bool was_added(const Tokenizer *tokenizer, int32_t id, Slice text, size_t at) {
    if (!text.bytes || !tokenizer_is_special(tokenizer, id)) {
        return false;
    }
    Slice piece = tokenizer_piece(tokenizer, id);
    return at + piece.length > text.length ||
           !slice_equal(piece, (Slice){text.bytes + at, piece.length});
}

bool echo_init(Echo *echo, Budget *budget, const Tokenizer *tokenizer, const ReplyRequest *request,
               Error *error) {
    *echo = (Echo){.text = {.budget = budget}, .token_count = request->prompt_length};
    echo->tokens = budget_alloc(budget, size_mul(echo->token_count, sizeof(ReplyToken)), error);
    if (!echo->tokens) {
        return false;
    }
    Slice given = request->prompt_text;
    size_t last_offset = given.bytes ? characters_from(given, 0) : SIZE_MAX;
    Detokenizer detokenizer = {.tokenizer = tokenizer, .starts_text = true};
    size_t characters = 0;
    for (size_t i = 0; i < echo->token_count; i++) {
        int32_t id = request->prompt[i];
        size_t old_length = echo->text.length;
        echo->tokens[i].chosen.token = id;
        echo->tokens[i].offset = size_min(characters, last_offset);
        if (!was_added(tokenizer, id, given, old_length)) {
            detokenizer_push(&detokenizer, id, &echo->text);
            characters += characters_from(buffer_slice(&echo->text), old_length);
        }
    }
    detokenizer_finish(&detokenizer, &echo->text);
    // A normalizer may have changed the text, and the caller expects its own back.
    if (given.bytes) {
        buffer_truncate(&echo->text, 0);
        utf8_append_repaired(&echo->text, given, false);
    }
    return buffer_check(&echo->text, error);
}

void echo_free(Echo *echo) {
    buffer_free(&echo->text);
    budget_free(echo->tokens);
}
