// Parses replies for the Python tests. Each line of standard input is an object with "syntax",
// "in_thought", "tools" (names and schemas), "parts" and "ends_turn". Each line of standard output
// lists what the parser gave, as [kind, text].
#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/json_writer.h"
#include "chat/parse/reply_parser.h"

static bool read_syntax(const Json *request, Arena *arena, ReplySyntax *syntax, Error *error) {
    static const char *const names[] = {"generic", "json", "xml", "gemma", "llama"};
    static const ThoughtSyntax thoughts[] = {THOUGHTS_NONE, THOUGHTS_TAGS, THOUGHTS_TAGS,
                                             THOUGHTS_CHANNEL, THOUGHTS_NONE};
    const Json *declared = json_get(request, "tools");
    Tool *tools = arena_alloc(arena, declared->count * sizeof *tools, error);
    for (size_t i = 0; tools && i < declared->count; i++) {
        tools[i] = (Tool){declared->members[i].key, .parameters = &declared->members[i].value};
    }
    *syntax = (ReplySyntax){.starts_in_thought = json_is_true(json_get(request, "in_thought")),
                            .tools = tools,
                            .tool_count = declared->count};
    for (CallSyntax calls = 0; calls < COUNT_OF(names); calls++) {
        if (json_is_text(json_get(request, "syntax"), names[calls])) {
            syntax->calls = calls;
            syntax->thoughts = thoughts[calls];
        }
    }
    return tools != NULL;
}

static void write_pieces(PieceQueue *pieces, JsonWriter *json) {
    static const char *const kinds[] = {"text", "reasoning", "start", "arguments", "end", "broken"};
    for (Piece piece; piece_queue_peek(pieces, 0, &piece); piece_queue_pop(pieces)) {
        json_begin_array(json, NULL);
        json_write_text(json, NULL, kinds[piece.kind]);
        json_write_slice(json, NULL, piece.text);
        json_end_array(json);
    }
}

static bool parse(const Json *request, Arena *arena, JsonWriter *json, Error *error) {
    ReplySyntax syntax;
    ReplyParser *parser = read_syntax(request, arena, &syntax, error)
                              ? reply_parser_create(arena->budget, &syntax, error)
                              : NULL;
    const Json *parts = json_get(request, "parts");
    bool ends_turn = json_is_true(json_get(request, "ends_turn"));
    bool ok = parser != NULL;
    json_begin_array(json, NULL);
    for (size_t i = 0; ok && i <= parts->count; i++) {
        ok = i < parts->count ? reply_parser_read(parser, parts->items[i].text, error)
                              : reply_parser_finish(parser, ends_turn, error);
        write_pieces(reply_parser_pieces(parser), json);
    }
    json_end_array(json);
    reply_parser_free(parser);
    return ok && buffer_check(json->out, error);
}

int main(void) {
    Budget budget;
    budget_init(&budget, GIB);
    char *line = NULL;
    size_t capacity = 0;
    bool ok = true;
    while (ok && getline(&line, &capacity, stdin) > 0) {
        Arena arena = {.budget = &budget};
        Buffer out = {.budget = &budget};
        Error error;
        const Json *request = json_parse(&arena, slice_of(line), (JsonOptions){0}, &error);
        ok = request && parse(request, &arena, &(JsonWriter){.out = &out}, &error);
        puts(ok ? out.bytes : error.message);
        fflush(stdout);
        buffer_free(&out);
        arena_free(&arena);
    }
    free(line);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
