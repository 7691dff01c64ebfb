// Sets schemas' grammars beside the `jsonschema` package: grammar_driver TOKENIZER STOP_TOKEN.
// Each line of input is {"schema", "notation", "arguments", "seed", "walks", "texts"}. Its answer
// is
// {"error"}, or {"walks": the random replies that ended, "accepted": a bool for each text}.
// With a text to "starve", it adds how many limits on memory were "failures".
// It exits with an error at a dead end, or if masks and single checks disagree.
#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/json_writer.h"
#include "base/random.h"
#include "text/matcher.h"

#define LONGEST_WALK 600
#define CHECKED_TOKENS 256

typedef struct {
    Budget budget;
    Tokenizer *tokenizer;
    Lexicon *lexicon;
    size_t size;
    int32_t stop;
    int32_t *allowed; // [size]
    Random random;
} Rig;

static Error error;

static void require(bool holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "%s: %s\n", what, error.message);
        exit(1);
    }
}

static bool allows(Matcher *matcher, int32_t token) {
    bool allowed;
    require(matcher_allows(matcher, token, &allowed, &error), "allows");
    return allowed;
}

static size_t list_allowed(Rig *rig, Matcher *matcher) {
    const uint64_t *mask = matcher_mask(matcher, &error);
    require(mask, "mask");
    size_t count = 0;
    for (int32_t token = 0; (size_t)token < rig->size; token++) {
        rig->allowed[count] = token;
        count += mask[token / 64] >> (token % 64) & 1;
    }
    require(count > 0, "a dead end");
    size_t first = random_below(&rig->random, rig->size);
    size_t place = 0;
    for (size_t token = first; token < size_min(first + CHECKED_TOKENS, rig->size); token++) {
        while (place < count && (size_t)rig->allowed[place] < token) {
            place++;
        }
        bool is_listed = place < count && (size_t)rig->allowed[place] == token;
        require(is_listed == allows(matcher, (int32_t)token), "the mask and a single check differ");
    }
    return count;
}

// Any allowed token, but more and more often one that closes something, so that walks end.
static int32_t choose(Rig *rig, size_t count, size_t length) {
    size_t start = random_below(&rig->random, count);
    if (random_below(&rig->random, 16) == 0) {
        return rig->allowed[count - 1]; // The vocabulary may end with a whole terminator.
    }
    if (random_below(&rig->random, 60) < 10 + length) {
        for (size_t i = 0; i < count; i++) {
            int32_t token = rig->allowed[(start + i) % count];
            Slice piece = tokenizer_piece(rig->tokenizer, token);
            if (token == rig->stop || (piece.length > 0 && strchr("\"]}<>/", piece.bytes[0]))) {
                return token;
            }
        }
    }
    return rig->allowed[start];
}

static void walk(Rig *rig, Matcher *matcher, JsonWriter *writer) {
    Buffer text = {.budget = &rig->budget};
    for (size_t length = 0; length < LONGEST_WALK; length++) {
        size_t count = list_allowed(rig, matcher);
        int32_t token = choose(rig, count, length);
        if (token == rig->stop) {
            json_write_slice(writer, NULL, buffer_slice(&text));
            break;
        }
        require(matcher_accept(matcher, token, &error), "accept");
        Slice piece = tokenizer_piece(rig->tokenizer, token);
        buffer_append(&text, piece.bytes, piece.length);
    }
    buffer_free(&text);
}

static bool accepts(Rig *rig, Matcher *matcher, Slice text) {
    TokenList tokens = {.budget = &rig->budget};
    require(tokenizer_encode(rig->tokenizer, text, (EncodeOptions){0}, &tokens, &error), "encode");
    size_t done = 0;
    for (; done < tokens.count && allows(matcher, tokens.ids[done]); done++) {
        require(matcher_accept(matcher, tokens.ids[done], &error), "accept");
    }
    bool is_whole = done == tokens.count && allows(matcher, rig->stop);
    token_list_free(&tokens);
    return is_whole;
}

static int64_t number_in(const Json *request, const char *key) {
    int64_t value = 0;
    json_to_int(json_get(request, key), &value);
    return value;
}

static const Grammar *compile(Rig *rig, const Json *request, Arena *arena) {
    GrammarBuilder *builder = grammar_builder_create(&rig->budget, rig->tokenizer, &error);
    if (!builder) {
        return NULL;
    }
    SchemaOptions options = {.notation = (Notation)number_in(request, "notation"),
                             .is_arguments = json_is_true(json_get(request, "arguments"))};
    Rule rule;
    const Grammar *grammar =
        grammar_schema(builder, json_get(request, "schema"), options, &rule, &error)
            ? grammar_finish(builder, rule, arena, &error)
            : NULL;
    grammar_builder_free(builder);
    return grammar;
}

static Matcher *start(Rig *rig, const Grammar *grammar) {
    Matcher *matcher = matcher_create(&rig->budget, grammar, rig->lexicon, &error);
    require(matcher, "matcher");
    return matcher;
}

static bool follow(Rig *rig, const Json *request, Arena *arena, const TokenList *tokens) {
    const Grammar *grammar = compile(rig, request, arena);
    Matcher *matcher = grammar ? matcher_create(&rig->budget, grammar, rig->lexicon, &error) : NULL;
    bool ok = matcher != NULL;
    for (size_t i = 0; ok && i < tokens->count; i++) {
        ok = matcher_mask(matcher, &error) && matcher_accept(matcher, tokens->ids[i], &error);
        matcher_shrink(matcher);
    }
    matcher_free(matcher);
    return ok;
}

// Follows a text under ever larger limits on memory, and returns how many were too small.
static int64_t starve(Rig *rig, const Json *request, Slice text) {
    TokenList tokens = {.budget = &rig->budget};
    require(tokenizer_encode(rig->tokenizer, text, (EncodeOptions){0}, &tokens, &error), "encode");
    size_t limit = rig->budget.limit;
    size_t used = atomic_load(&rig->budget.used);
    int64_t failures = -1;
    bool ok = false;
    for (size_t room = KIB; !ok; room += room / 24, failures++) {
        Arena arena = {.budget = &rig->budget};
        rig->budget.limit = used + room;
        ok = follow(rig, request, &arena, &tokens);
        arena_free(&arena);
        require(ok || error.code == ERROR_MEMORY,
                "a want of memory was reported as something else");
        require(atomic_load(&rig->budget.used) == used, "memory was not given back");
    }
    rig->budget.limit = limit;
    token_list_free(&tokens);
    return failures;
}

static void answer(Rig *rig, const Json *request, Arena *arena, JsonWriter *writer) {
    const Grammar *grammar = compile(rig, request, arena);
    if (!grammar) {
        json_write_text(writer, "error", error.message);
        return;
    }
    if (json_get(request, "starve")) {
        json_write_int(writer, "failures", starve(rig, request, json_get(request, "starve")->text));
    }
    rig->random = (Random){.seed = (uint64_t)number_in(request, "seed")};
    json_begin_array(writer, "walks");
    for (int64_t i = 0; i < number_in(request, "walks"); i++) {
        Matcher *matcher = start(rig, grammar);
        walk(rig, matcher, writer);
        matcher_free(matcher);
    }
    json_end_array(writer);
    json_begin_array(writer, "accepted");
    const Json *texts = json_get(request, "texts");
    for (size_t i = 0; texts && i < texts->count; i++) {
        Matcher *matcher = start(rig, grammar);
        json_write_bool(writer, NULL, accepts(rig, matcher, texts->items[i].text));
        matcher_free(matcher);
    }
    json_end_array(writer);
}

static void answer_line(Rig *rig, const char *line) {
    size_t used = atomic_load(&rig->budget.used);
    Arena arena = {.budget = &rig->budget};
    Buffer out = {.budget = &rig->budget};
    JsonWriter writer = {.out = &out};
    const Json *request = json_parse(&arena, slice_of(line), (JsonOptions){0}, &error);
    require(request, "request");
    json_begin_object(&writer, NULL);
    answer(rig, request, &arena, &writer);
    json_end_object(&writer);
    puts(out.bytes);
    buffer_free(&out);
    arena_free(&arena);
    require(atomic_load(&rig->budget.used) == used, "memory was not given back");
}

int main(int argc, char **argv) {
    static Rig rig;
    require(argc == 3, "usage: grammar_driver TOKENIZER STOP_TOKEN");
    budget_init(&rig.budget, 384 * MIB);
    rig.tokenizer = tokenizer_load(&rig.budget, argv[1], &error);
    require(rig.tokenizer, "tokenizer");
    rig.size = tokenizer_size(rig.tokenizer);
    rig.stop = tokenizer_find(rig.tokenizer, slice_of(argv[2]));
    rig.lexicon = lexicon_create(&rig.budget, rig.tokenizer, rig.size, &rig.stop, 1, &error);
    rig.allowed = budget_alloc(&rig.budget, (rig.size + 1) * sizeof *rig.allowed, &error);
    require(rig.lexicon && rig.allowed, "lexicon");
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
        answer_line(&rig, line);
    }
    free(line);
    budget_free(rig.allowed);
    lexicon_free(rig.lexicon);
    tokenizer_free(rig.tokenizer);
    return 0;
}
