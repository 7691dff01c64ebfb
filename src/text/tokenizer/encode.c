// Text to ids: raw added tokens, the normalizer, normalized added tokens, words, BPE.
#include "base/utf8.h"
#include "text/tokenizer/pipeline.h"

typedef struct {
    const Tokenizer *tokenizer;
    TokenList *tokens;
    NormalizerScratch normalizing;
    WordSplitter splitter;
    WordEncoder words;
} Encoder;

typedef bool Stage(Encoder *encoder, MarkedText text, Error *error);

static bool take_word(void *words, Slice word, Error *error) {
    return word_encoder_run(words, word, error);
}

static bool encode_words(Encoder *encoder, MarkedText text, Error *error) {
    size_t opening = 0;
    while (opening < text.text.length && (text.marks[opening] & MARK_OPENING)) {
        opening++;
    }
    encoder->words.no_control = marked_union(text) & MARK_UNTRUSTED;
    return word_splitter_run(&encoder->splitter, text.text, opening, error);
}

// Emits the tokens of `set`, and hands the text between them to the next stage.
static bool encode_around(Encoder *encoder, const AddedTokenSet *set, MarkedText text, Stage *next,
                          Error *error) {
    AddedTokenScan scan = {.set = set, .input = text};
    for (;;) {
        MarkedText before;
        int32_t id = added_tokens_next(&scan, &before);
        if (before.text.length > 0 && !next(encoder, before, error)) {
            return false;
        }
        if (id == NO_TOKEN) {
            return true;
        }
        if (!token_list_append(encoder->tokens, &id, 1, error)) {
            return false;
        }
    }
}

static bool encode_normalized(Encoder *encoder, MarkedText text, Error *error) {
    const Tokenizer *tokenizer = encoder->tokenizer;
    return normalizer_apply(&tokenizer->normalizer, &encoder->normalizing, &text, error) &&
           (text.text.length == 0 ||
            encode_around(encoder, &tokenizer->added.normalized, text, encode_words, error));
}

static bool encode_marked(const Tokenizer *tokenizer, MarkedText text, TokenList *tokens,
                          Error *error) {
    Encoder encoder = {
        .tokenizer = tokenizer,
        .tokens = tokens,
        .normalizing = normalizer_scratch(tokens->budget),
        .splitter = {.pre_tokenizer = &tokenizer->pre_tokenizer,
                     .take_word = take_word,
                     .receiver = &encoder.words,
                     .matcher = {.budget = tokens->budget}},
        .words = {.bpe = &tokenizer->bpe, .tokens = tokens},
    };
    bool ok = encode_around(&encoder, &tokenizer->added.raw, text, encode_normalized, error);
    word_encoder_free(&encoder.words);
    word_splitter_free(&encoder.splitter);
    normalizer_scratch_free(&encoder.normalizing);
    return ok;
}

static bool mark_input(Slice text, EncodeOptions options, uint8_t *marks, Error *error) {
    size_t marked = 0;
    for (size_t i = 0; i < options.untrusted_count; i++) {
        ByteRange range = options.untrusted[i];
        if (range.start < marked || range.end < range.start || range.end > text.length) {
            return error_set(error, ERROR_INVALID,
                             "untrusted range %zu is out of order or outside the text", i);
        }
        memset(marks + range.start, MARK_UNTRUSTED, range.end - range.start);
        marked = range.end;
    }
    size_t opening = 0;
    if (text.length > 0) {
        character_next(text, &opening);
    }
    for (size_t i = 0; i < opening; i++) {
        marks[i] |= MARK_OPENING;
    }
    return true;
}

static bool append_list(TokenList *tokens, const TokenList *more, Error *error) {
    return token_list_append(tokens, more->ids, more->count, error);
}

bool tokenizer_encode(const Tokenizer *tokenizer, Slice text, EncodeOptions options,
                      TokenList *tokens, Error *error) {
    // Everything after this trusts the text to be UTF-8.
    size_t valid = utf8_valid_length(text);
    if (valid < text.length) {
        return error_set(error, ERROR_INVALID, "the text is not valid UTF-8 at byte %zu", valid);
    }
    const PostProcessor *around = &tokenizer->post_processor;
    size_t count_before = tokens->count;
    uint8_t *marks = budget_alloc(tokens->budget, text.length, error);
    bool ok =
        marks && mark_input(text, options, marks, error) &&
        (!options.add_special || append_list(tokens, &around->before, error)) &&
        (text.length == 0 || encode_marked(tokenizer, (MarkedText){text, marks}, tokens, error)) &&
        (!options.add_special || append_list(tokens, &around->after, error));
    budget_free(marks);
    if (!ok) {
        tokens->count = count_before;
    }
    return ok;
}
