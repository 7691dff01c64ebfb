#include "chat/choice_text.h"

#include "chat/characters.h"

bool choice_text_init(ChoiceText *choice, Arena *arena, Detokenizer detokenizer,
                      const StopStrings *stops, Error *error) {
    Buffer empty = {.budget = arena->budget};
    *choice =
        (ChoiceText){.detokenizer = detokenizer, .text = empty, .tokens = empty, .ranges = empty};
    return stop_search_init(&choice->search, arena, stops, error);
}

void choice_text_free(ChoiceText *choice) {
    buffer_free(&choice->text);
    buffer_free(&choice->tokens);
    buffer_free(&choice->ranges);
}

static void search_new_text(ChoiceText *choice, size_t old_length) {
    Slice text = buffer_slice(&choice->text);
    Slice added = {text.bytes + old_length, text.length - old_length};
    choice->characters += characters_from(added, 0);
    stop_search_read(&choice->search, added);
}

void choice_text_push(ChoiceText *choice, ReplyToken token) {
    const Tokenizer *tokenizer = choice->detokenizer.tokenizer;
    int32_t id = token.chosen.token;
    size_t old_length = choice->text.length;
    token.offset = choice->characters;
    detokenizer_push(&choice->detokenizer, id, &choice->text);
    search_new_text(choice, old_length);
    // A control token adds no text, but a caller who names one as a stop string means it.
    if (tokenizer_is_special(tokenizer, id)) {
        stop_search_read_marker(&choice->search, tokenizer_piece(tokenizer, id));
    }

    // A token that ends inside a character waits for it, since it may begin a stop string.
    bool ends_inside = choice->detokenizer.held_length > 0;
    ByteRange range = {choice->text_start + old_length,
                       choice->text_start + choice->text.length + ends_inside};
    buffer_append(&choice->tokens, &token, sizeof token);
    buffer_append(&choice->ranges, &range, sizeof range);
}

void choice_text_add_token(ChoiceText *choice, ReplyToken token, size_t length) {
    size_t start = choice->text_start + choice->text.length;
    token.offset = choice->characters;
    buffer_append(&choice->tokens, &token, sizeof token);
    buffer_append(&choice->ranges, &(ByteRange){start, start + length}, sizeof(ByteRange));
}

void choice_text_add_text(ChoiceText *choice, Slice text) {
    size_t old_length = choice->text.length;
    buffer_append(&choice->text, text.bytes, text.length);
    search_new_text(choice, old_length);
}

void choice_text_finish(ChoiceText *choice) {
    size_t old_length = choice->text.length;
    detokenizer_finish(&choice->detokenizer, &choice->text);
    search_new_text(choice, old_length);
    choice->finished = true;
}

static void drop_lent(ChoiceText *choice) {
    buffer_consume(&choice->text, choice->lent_bytes);
    buffer_consume(&choice->tokens, choice->lent_tokens * sizeof(ReplyToken));
    buffer_consume(&choice->ranges, choice->lent_tokens * sizeof(ByteRange));
    choice->text_start += choice->lent_bytes;
}

static bool is_released(const ChoiceText *choice, ByteRange token) {
    if (choice->search.found) {
        return token.start < choice->search.safe;
    }
    return choice->finished || token.end <= choice->search.safe;
}

bool choice_text_release(ChoiceText *choice, ReplyEvent *event, Error *error) {
    if (!buffer_check(&choice->text, error) || !buffer_check(&choice->tokens, error) ||
        !buffer_check(&choice->ranges, error)) {
        return false;
    }
    drop_lent(choice);
    const ByteRange *ranges = (const ByteRange *)choice->ranges.bytes;
    size_t held = choice->ranges.length / sizeof *ranges;
    size_t count = 0;
    while (count < held && is_released(choice, ranges[count])) {
        count++;
    }
    bool release_all = choice->finished && !choice->search.found;
    choice->lent_bytes =
        release_all ? choice->text.length : choice->search.safe - choice->text_start;
    choice->lent_tokens = count;
    event->text = (Slice){buffer_slice(&choice->text).bytes, choice->lent_bytes};
    event->tokens = (const ReplyToken *)choice->tokens.bytes;
    event->token_count = count;
    return true;
}
