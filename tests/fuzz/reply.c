// In every syntax, a reply gives the same events whole and in pieces. Calls do not overlap, and one
// that ends well has an object for its arguments.
#include "chat/parse/reply_parser.h"
#include "fuzz.h"

#define KIND_MARK '\xFF' // No UTF-8 has it.

static const char SCHEMA[] =
    "{\"properties\": {\"s\": {\"type\": \"string\"}, \"n\": {\"type\": \"integer\"},"
    " \"l\": {\"type\": \"array\", \"items\": {\"type\": \"boolean\"}}, \"o\": {\"type\": \"object\"},"
    " \"u\": {\"type\": [\"string\", \"number\", \"null\"]}}}";

typedef struct {
    Buffer events; // Each kind and its text, with neighbours of one kind joined.
    Buffer arguments;
    int last_kind;
    bool is_in_call;
} Record;

static void check_order(Trial *trial, Record *record, Piece piece) {
    REQUIRE(record->is_in_call == (piece.kind >= PIECE_ARGUMENTS));
    record->is_in_call = piece.kind == PIECE_CALL_START || piece.kind == PIECE_ARGUMENTS;
    if (piece.kind == PIECE_CALL_START) {
        buffer_truncate(&record->arguments, 0);
    } else if (piece.kind == PIECE_ARGUMENTS) {
        buffer_append(&record->arguments, piece.text.bytes, piece.text.length);
    } else if (piece.kind == PIECE_CALL_END) {
        REQUIRE(json_is(fuzz_parse(trial, buffer_slice(&record->arguments)), JSON_OBJECT));
    }
}

static void take_pieces(Trial *trial, ReplyParser *parser, Record *record) {
    PieceQueue *pieces = reply_parser_pieces(parser);
    for (Piece piece; piece_queue_peek(pieces, 0, &piece); piece_queue_pop(pieces)) {
        REQUIRE(fuzz_is_utf8(piece.text));
        check_order(trial, record, piece);
        if ((int)piece.kind != record->last_kind) {
            buffer_append(&record->events, (char[]){KIND_MARK, (char)piece.kind}, 2);
        }
        record->last_kind = (int)piece.kind;
        buffer_append(&record->events, piece.text.bytes, piece.text.length);
    }
}

static Buffer parse(Trial *trial, const ReplySyntax *syntax, bool ends_turn, bool in_pieces) {
    Budget *budget = trial->arena->budget;
    Record record = {.events.budget = budget, .arguments.budget = budget, .last_kind = -1};
    ReplyParser *parser = reply_parser_create(budget, syntax, trial->error);
    REQUIRE(parser);
    for (Slice rest = trial->input; in_pieces && rest.length > 0;) {
        REQUIRE(reply_parser_read(parser, fuzz_take_piece(trial, &rest), trial->error));
        take_pieces(trial, parser, &record);
    }
    if (!in_pieces) {
        REQUIRE(reply_parser_read(parser, trial->input, trial->error));
        take_pieces(trial, parser, &record);
    }
    REQUIRE(reply_parser_finish(parser, ends_turn, trial->error));
    take_pieces(trial, parser, &record);
    REQUIRE(!record.is_in_call);
    reply_parser_free(parser);
    buffer_free(&record.arguments);
    return record.events;
}

void fuzz_reply(Trial *trial) {
    if (!fuzz_is_utf8(trial->input)) {
        return;
    }
    Tool tools[] = {{slice_of("f"), .parameters = fuzz_parse(trial, slice_of(SCHEMA))},
                    {.name = slice_of("g")}};
    for (CallSyntax calls = CALLS_JSON; calls <= CALLS_LLAMA; calls++) {
        uint64_t bits = random_next(&trial->random);
        ThoughtSyntax thoughts = calls == CALLS_GEMMA ? THOUGHTS_CHANNEL : THOUGHTS_TAGS;
        ReplySyntax syntax = {.calls = calls,
                              .thoughts = calls == CALLS_LLAMA ? THOUGHTS_NONE : thoughts,
                              .starts_in_thought = calls != CALLS_LLAMA && (bits & 7) == 0,
                              .tools = tools,
                              .tool_count = COUNT_OF(tools),
                              .single_call = (bits & 24) == 0};
        Buffer whole = parse(trial, &syntax, bits & 32, false);
        Buffer streamed = parse(trial, &syntax, bits & 32, true);
        REQUIRE(slice_equal(buffer_slice(&whole), buffer_slice(&streamed)));
        buffer_free(&whole);
        buffer_free(&streamed);
    }
}
