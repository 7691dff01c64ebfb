// A random walk through a schema's grammar meets no dead end, and what it writes is JSON.
#include "byte_tokenizer.h"
#include "fuzz.h"
#include "text/matcher.h"

#define LONGEST_WALK 48

static const Lexicon *lexicon(Error *error) {
    static const Lexicon *kept;
    const Tokenizer *tokenizer = byte_tokenizer();
    if (!kept) {
        kept = lexicon_create(fuzz_lasting_budget(), tokenizer, tokenizer_size(tokenizer),
                              &(int32_t){BYTE_TOKENIZER_STOP}, 1, error);
    }
    REQUIRE(kept);
    return kept;
}

static const Grammar *compile(Trial *trial, const Json *schema, SchemaOptions options) {
    GrammarBuilder *builder =
        grammar_builder_create(trial->arena->budget, byte_tokenizer(), trial->error);
    REQUIRE(builder);
    Rule rule;
    const Grammar *grammar = grammar_schema(builder, schema, options, &rule, trial->error)
                                 ? grammar_finish(builder, rule, trial->arena, trial->error)
                                 : NULL;
    grammar_builder_free(builder);
    return grammar;
}

static bool has(const uint64_t *mask, size_t token) {
    return mask[token / 64] >> token % 64 & 1;
}

// Often one that closes something, so that walks end.
static int32_t choose(const uint64_t *mask, Random *random) {
    static const int32_t closing[] = {BYTE_TOKENIZER_STOP, '"', ']', '}'};
    for (size_t i = 0; i < COUNT_OF(closing); i++) {
        if (has(mask, closing[i]) && random_below(random, 3) == 0) {
            return closing[i];
        }
    }
    size_t size = tokenizer_size(byte_tokenizer());
    size_t start = random_below(random, size);
    size_t passed = 0;
    while (passed < size && !has(mask, (start + passed) % size)) {
        passed++;
    }
    REQUIRE(passed < size);
    return (int32_t)((start + passed) % size);
}

// False if it does not reach the end.
static bool walk(Trial *trial, Matcher *matcher, Buffer *text) {
    for (size_t length = 0; length < LONGEST_WALK; length++) {
        const uint64_t *mask = matcher_mask(matcher, trial->error);
        if (!mask) {
            fuzz_check_refusal(trial->error);
            return false;
        }
        int32_t token = choose(mask, &trial->random);
        if (token == BYTE_TOKENIZER_STOP) {
            return true;
        }
        int32_t other = (int32_t)random_below(&trial->random, BYTE_TOKENIZER_STOP);
        bool is_in_mask = has(mask, other);
        bool is_allowed;
        REQUIRE(matcher_allows(matcher, other, &is_allowed, trial->error));
        REQUIRE(is_allowed == is_in_mask);
        REQUIRE(matcher_accept(matcher, token, trial->error));
        Slice piece = tokenizer_piece(byte_tokenizer(), token);
        buffer_append(text, piece.bytes, piece.length);
    }
    return false;
}

void fuzz_schema(Trial *trial) {
    static const SchemaOptions ways[] = {{NOTATION_JSON, false},
                                         {NOTATION_JSON, false},
                                         {NOTATION_JSON, true},
                                         {NOTATION_GEMMA, true},
                                         {NOTATION_XML, true}};
    SchemaOptions options = ways[random_below(&trial->random, COUNT_OF(ways))];
    const Json *schema = fuzz_parse(trial, trial->input);
    const Grammar *grammar = schema ? compile(trial, schema, options) : NULL;
    if (!grammar) {
        fuzz_check_refusal(trial->error);
        return;
    }
    Buffer text = {.budget = trial->arena->budget};
    Matcher *matcher = matcher_create(text.budget, grammar, lexicon(trial->error), trial->error);
    REQUIRE(matcher);
    if (walk(trial, matcher, &text)) {
        REQUIRE(fuzz_is_utf8(buffer_slice(&text)));
        REQUIRE(options.notation != NOTATION_JSON || fuzz_parse(trial, buffer_slice(&text)));
    }
    matcher_free(matcher);
    buffer_free(&text);
}
