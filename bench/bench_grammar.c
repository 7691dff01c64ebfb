// Times token masks and the compiling of tools, in CPU time: bench_grammar TOKENIZER_JSON.
// Each reply has a new matcher and asks for a mask at every token, which is the worst case.
#include <math.h>
#include <stdio.h>
#include <time.h>

#include "base/checked.h"
#include "text/matcher.h"

#define TOOL_COUNT 100

#define SENTENCES                                                                             \
    "Swifts feed, drink and sleep on the wing, and a young bird may not land for two years. " \
    "Mauersegler überwintern südlich des Äquators. アマツバメは飛びながら眠ります。"
#define PARAGRAPH SENTENCES " " SENTENCES " " SENTENCES
#define TEXT_SCHEMA(limits) \
    "{\"properties\": {\"text\": {\"type\": \"string\"" limits "}}, \"required\": [\"text\"]}"
#define BIRD                                                                          \
    "{\"name\": \"Common swift\", \"ring\": \"AB-10472\", \"seen\": \"2024-06-21\", " \
    "\"grams\": 42, \"status\": \"breeding\", \"notes\": [\"under the eaves\", \"two eggs\"]}"
#define BIRD_PROPERTIES(n)                                                         \
    "\"name" n "\": {\"type\": \"string\", \"minLength\": 1, \"maxLength\": 24},"  \
    "\"ring" n "\": {\"type\": \"string\", \"pattern\": \"^[A-Z]{2}-\\\\d{5}$\"}," \
    "\"seen" n "\": {\"type\": \"string\", \"format\": \"date\"},"                 \
    "\"grams" n "\": {\"type\": \"integer\", \"minimum\": 1, \"maximum\": 500},"   \
    "\"status" n "\": {\"enum\": [\"breeding\", \"passing\", \"unknown\"]},"       \
    "\"notes" n                                                                    \
    "\": {\"type\": \"array\", \"items\": {\"type\": \"string\", \"maxLength\": 524288}}"

typedef struct {
    const char *name;
    Notation notation;
    const char *schema;
    const char *reply;
} Case;

static const Case CASES[] = {
    {"any JSON", NOTATION_JSON, "{}", "[" BIRD ", " BIRD "]"},
    {"records", NOTATION_JSON, "{\"items\": {\"properties\": {" BIRD_PROPERTIES("") "}}}",
     "[" BIRD ", " BIRD "]"},
    {"a string", NOTATION_JSON, TEXT_SCHEMA(""), "{\"text\": \"" PARAGRAPH "\"}"},
    {"maxLength 524288", NOTATION_JSON, TEXT_SCHEMA(", \"maxLength\": 524288"),
     "{\"text\": \"" PARAGRAPH "\"}"},
    {"a pattern of words", NOTATION_JSON, TEXT_SCHEMA(", \"pattern\": \"^[A-Za-z ,]+$\""),
     "{\"text\": \"Swifts feed, drink and sleep on the wing, and may not land for two years\"}"},
    {"the same, counted", NOTATION_JSON, TEXT_SCHEMA(", \"pattern\": \"^[A-Za-z ,]{1,200}$\""),
     "{\"text\": \"Swifts feed, drink and sleep on the wing, and may not land for two years\"}"},
    {"Gemma's notation", NOTATION_GEMMA, TEXT_SCHEMA(""), "{text:<|\"|>" PARAGRAPH "<|\"|>}"},
    {"XML parameters", NOTATION_XML, TEXT_SCHEMA(""),
     "<parameter=text>\n" PARAGRAPH "\n</parameter>\n"},
};

typedef struct {
    Budget budget;
    Arena arena;
    Tokenizer *tokenizer;
    Lexicon *lexicon;
    double seconds; // Of all masks.
    size_t masks;
} Bench;

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

// A choice among `count` calls that each have this schema, compiled anew.
static Matcher *start(Bench *bench, Slice text, Notation notation, size_t count, Error *error) {
    const Json *schema = json_parse(&bench->arena, text, (JsonOptions){0}, error);
    GrammarBuilder *builder =
        schema ? grammar_builder_create(&bench->budget, bench->tokenizer, error) : NULL;
    Rule rules[TOOL_COUNT];
    bool ok = builder != NULL;
    for (size_t i = 0; ok && i < count; i++) {
        ok =
            grammar_schema(builder, schema, (SchemaOptions){notation, count > 1}, &rules[i], error);
    }
    const Grammar *grammar =
        ok ? grammar_finish(builder, grammar_choice(builder, rules, count), &bench->arena, error)
           : NULL;
    grammar_builder_free(builder);
    return grammar ? matcher_create(&bench->budget, grammar, bench->lexicon, error) : NULL;
}

static bool time_masks(Bench *bench, const Case *subject, Error *error) {
    TokenList tokens = {.budget = &bench->budget};
    Matcher *matcher = start(bench, slice_of(subject->schema), subject->notation, 1, error);
    bool ok = matcher && tokenizer_encode(bench->tokenizer, slice_of(subject->reply),
                                          (EncodeOptions){0}, &tokens, error);
    double total = 0;
    double worst = 0;
    for (size_t i = 0; ok && i < tokens.count; i++) {
        double before = cpu_seconds();
        ok = matcher_mask(matcher, error) && matcher_accept(matcher, tokens.ids[i], error);
        double seconds = cpu_seconds() - before;
        total += seconds;
        worst = fmax(worst, seconds);
    }
    if (ok) {
        printf("%-20s %4zu tokens, %.3f ms each, %.2f ms at worst\n", subject->name, tokens.count,
               total * 1e3 / (double)tokens.count, worst * 1e3);
    }
    bench->seconds += total;
    bench->masks += tokens.count;
    matcher_free(matcher);
    token_list_free(&tokens);
    return ok;
}

static bool time_tools(Bench *bench, Notation notation, const char *name, Error *error) {
    Slice schema = slice_of("{\"properties\": {" BIRD_PROPERTIES("1") "," BIRD_PROPERTIES(
        "2") "," BIRD_PROPERTIES("3") "}}");
    double before = cpu_seconds();
    Matcher *matcher = start(bench, schema, notation, TOOL_COUNT, error);
    bool ok = matcher && matcher_mask(matcher, error);
    if (ok) {
        printf("%d strict tools of 18 properties, in %s: %.0f ms to the first mask\n", TOOL_COUNT,
               name, (cpu_seconds() - before) * 1e3);
    }
    matcher_free(matcher);
    return ok;
}

static bool run(Bench *bench, Error *error) {
    size_t size = tokenizer_size(bench->tokenizer);
    size_t used = atomic_load(&bench->budget.used);
    double before = cpu_seconds();
    bench->lexicon = lexicon_create(&bench->budget, bench->tokenizer, size, NULL, 0, error);
    if (!bench->lexicon) {
        return false;
    }
    printf("%zu words, arranged once in %.0f ms and %zu MiB\n", size,
           (cpu_seconds() - before) * 1e3,
           size_div_up(atomic_load(&bench->budget.used) - used, MIB));
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        if (!time_masks(bench, &CASES[i], error)) {
            return error_prefix(error, "%s", CASES[i].name);
        }
    }
    printf("%-20s %4zu tokens, %.3f ms each\n", "all", bench->masks,
           bench->seconds * 1e3 / (double)bench->masks);
    return time_tools(bench, NOTATION_JSON, "JSON", error) &&
           time_tools(bench, NOTATION_GEMMA, "Gemma's notation", error) &&
           time_tools(bench, NOTATION_XML, "XML", error);
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: bench_grammar TOKENIZER_JSON\n");
        return 2;
    }
    Bench bench = {.arena.budget = &bench.budget};
    budget_init(&bench.budget, GIB);
    Error error;
    bench.tokenizer = tokenizer_load(&bench.budget, argv[1], &error);
    bool ok = bench.tokenizer && run(&bench, &error);
    if (!ok) {
        fprintf(stderr, "%s\n", error.message);
    }
    arena_free(&bench.arena);
    lexicon_free(bench.lexicon);
    tokenizer_free(bench.tokenizer);
    return ok ? 0 : 1;
}
