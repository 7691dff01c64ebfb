#include "chat/parse/reply_parser.h"

#include "chat/parse/call_reader.h"

// A step that still cannot decide after so many bytes decides on what it has.
#define LONGEST_LOOKAHEAD 1024
#define FENCE_LENGTH 3

typedef enum {
    IN_PROSE,
    IN_CALL,
    AFTER_TENTATIVE_CALL,
} Place;

struct ReplyParser {
    const ReplySyntax *syntax;
    PieceQueue pieces;
    Buffer input; // From the first byte that may still have to become text.
    size_t at;
    bool has_ended;
    bool ends_turn;
    Place place;

    bool in_thought;
    bool has_answered; // With text or a call.
    bool has_prose[2]; // Outside thinking, and within it.
    bool trims;        // The spaces after a marker are dropped.
    Buffer spaces;     // Held back, since those before a marker are dropped too.
    size_t backticks;
    bool begins_line;
    bool in_fence;

    CallReader call;
    size_t call_start;
    // A call within thinking or Markdown's code is real only if the turn ends with it. Until then
    // its pieces are unconfirmed, and `input` keeps its text.
    bool is_tentative;
    bool is_announced;
    Buffer arguments; // Those that have not been sent.
    Nesting nestings[VALUE_MAX_DEPTH];
};

ReplyParser *reply_parser_create(Budget *budget, const ReplySyntax *syntax, Error *error) {
    ReplyParser *parser = budget_alloc(budget, sizeof *parser, error);
    if (parser) {
        Buffer empty = {.budget = budget};
        *parser = (ReplyParser){.syntax = syntax,
                                .pieces = {empty, empty, 0, 0},
                                .input = empty,
                                .spaces = empty,
                                .arguments = empty,
                                .in_thought = syntax->starts_in_thought,
                                .trims = syntax->starts_in_thought,
                                .begins_line = true};
    }
    return parser;
}

void reply_parser_free(ReplyParser *parser) {
    if (parser) {
        piece_queue_free(&parser->pieces);
        buffer_free(&parser->input);
        buffer_free(&parser->spaces);
        buffer_free(&parser->arguments);
        budget_free(parser);
    }
}

static Cursor cursor_of(const ReplyParser *parser) {
    return (Cursor){buffer_slice(&parser->input), parser->at, parser->ends_turn, false};
}

static bool must_wait(const ReplyParser *parser, const Cursor *cursor) {
    return cursor->starved && !parser->has_ended &&
           parser->input.length - parser->at < LONGEST_LOOKAHEAD;
}

static void send(ReplyParser *parser, PieceKind kind, Slice text) {
    piece_queue_add(&parser->pieces, kind, text);
    if (kind == PIECE_REASONING || kind == PIECE_TEXT || !parser->is_tentative) {
        piece_queue_confirm(&parser->pieces);
    }
}

// After a marker, only the indentation of a new line is kept. Clients join the text on either side
// of a call or a thought, so a line break keeps it apart.
static void send_prose(ReplyParser *parser, Slice text) {
    PieceKind kind = parser->in_thought ? PIECE_REASONING : PIECE_TEXT;
    Slice spaces = buffer_slice(&parser->spaces);
    bool *has_prose = &parser->has_prose[parser->in_thought];
    if (parser->trims) {
        send(parser, kind, slice_of(*has_prose && text.length > 0 ? "\n" : ""));
        const char *newline = memrchr(spaces.bytes, '\n', spaces.length);
        spaces = newline && text.length > 0 ? slice_of(newline + 1) : slice_of("");
    }
    send(parser, kind, spaces);
    send(parser, kind, text);
    buffer_truncate(&parser->spaces, 0);
    *has_prose = true;
    parser->trims = false;
    parser->begins_line = false;
    parser->has_answered |= !parser->in_thought;
}

static void pass_marker(ReplyParser *parser) {
    buffer_truncate(&parser->spaces, 0);
    parser->trims = true;
    parser->begins_line = true;
}

static void resume_prose(ReplyParser *parser, size_t at) {
    buffer_consume(&parser->input, at);
    parser->at = 0;
    parser->place = IN_PROSE;
}

// What was taken for calls, up to `end`, is prose after all.
static void give_up_calls(ReplyParser *parser, size_t end) {
    piece_queue_retract(&parser->pieces);
    send_prose(parser, (Slice){parser->input.bytes, end});
    resume_prose(parser, end);
}

static void begin_call(ReplyParser *parser, size_t at) {
    parser->call = (CallReader){.syntax = parser->syntax,
                                .nestings = parser->nestings,
                                .must_be_declared = parser->is_tentative};
    parser->place = IN_CALL;
    parser->call_start = at;
    parser->at = at;
    parser->is_announced = false;
    buffer_truncate(&parser->arguments, 0);
}

// Tags are ordinary text, so within an answer they are only being quoted.
static bool take_thought_marker(const ReplyParser *parser, Cursor *cursor, bool *opens) {
    ThoughtSyntax syntax = parser->syntax->thoughts;
    Markers markers = thought_markers(syntax);
    if (syntax == THOUGHTS_NONE ||
        (syntax == THOUGHTS_TAGS && parser->has_answered && !parser->in_thought)) {
        return false;
    }
    *opens = (!parser->in_thought || parser->trims) && cursor_take(cursor, markers.open);
    if (*opens && syntax == THOUGHTS_CHANNEL) {
        cursor_take(cursor, "thought");
    }
    return *opens || cursor_take(cursor, markers.close);
}

static bool sees_call(const ReplyParser *parser, Cursor *cursor) {
    return parser->syntax->tool_count > 0 &&
           call_reader_sees_call(parser->syntax->calls, cursor,
                                 parser->begins_line && !parser->in_fence);
}

static void read_prose_character(ReplyParser *parser, Slice character) {
    char byte = *character.bytes;
    parser->backticks = byte == '`' ? parser->backticks + 1 : 0;
    parser->in_fence ^= parser->backticks == FENCE_LENGTH;
    bool marker_may_follow =
        parser->in_thought || !parser->has_answered || parser->syntax->tool_count > 0;
    if (is_space(byte) && (marker_may_follow || parser->trims)) {
        buffer_append_byte(&parser->spaces, byte);
        parser->begins_line |= byte == '\n';
    } else {
        send_prose(parser, character);
    }
}

// This and the other steps are false if they need more text.
static bool step_prose(ReplyParser *parser) {
    Cursor cursor = cursor_of(parser);
    bool opens = false;
    bool is_marker = take_thought_marker(parser, &cursor, &opens);
    bool is_call = !is_marker && sees_call(parser, &cursor);
    if (parser->input.length == 0 || must_wait(parser, &cursor)) {
        return false;
    }
    if (is_call) {
        parser->is_tentative = parser->in_thought || parser->in_fence || parser->backticks > 0;
        parser->backticks = 0;
        begin_call(parser, 0);
        return true;
    }
    if (!is_marker) {
        read_prose_character(parser, cursor_take_character(&cursor));
    } else if (opens || parser->in_thought || !parser->has_answered) {
        pass_marker(parser);
        parser->in_thought = opens;
        parser->in_fence = false;
    }
    resume_prose(parser, cursor.at);
    return true;
}

static void send_arguments(ReplyParser *parser) {
    if (!parser->is_announced) {
        const CallReader *call = &parser->call;
        send(parser, PIECE_CALL_START,
             (Slice){parser->input.bytes + call->name_start, call->name_length});
        parser->is_announced = true;
    }
    send(parser, PIECE_ARGUMENTS, buffer_slice(&parser->arguments));
    buffer_truncate(&parser->arguments, 0);
}

static void end_call(ReplyParser *parser, PieceKind ending) {
    send_arguments(parser);
    send(parser, ending, slice_of(""));
    if (parser->is_tentative) {
        parser->place = AFTER_TENTATIVE_CALL;
        return;
    }
    parser->has_answered = true;
    pass_marker(parser);
    resume_prose(parser, parser->at);
}

static bool can_stream(const ReplyParser *parser) {
    const CallReader *call = &parser->call;
    return !parser->is_tentative && call->name_length > 0 && call->arguments_start > 0 &&
           !call->is_quoted;
}

// A call that has been announced cannot be taken back. It ends with arguments that are no JSON, so
// that no client runs half of it, and what could not be read follows as text.
static void fail_call(ReplyParser *parser, bool is_cut_short) {
    if (parser->is_announced || (is_cut_short && can_stream(parser))) {
        bool is_whole = parser->call.phase == CALL_ENVELOPE;
        if (parser->call.phase == CALL_XML && parser->call.xml.phase == XML_UNDECIDED) {
            parser->at = parser->call.xml.value_start;
        }
        if (is_cut_short && !is_whole) {
            buffer_append(&parser->arguments, parser->input.bytes + parser->at,
                          parser->input.length - parser->at);
        }
        parser->at = is_cut_short ? parser->input.length : parser->at;
        end_call(parser, is_whole ? PIECE_CALL_END : PIECE_CALL_BROKEN);
        return;
    }
    Cursor cursor = cursor_of(parser);
    if (parser->at == parser->call_start) {
        cursor_take_character(&cursor);
    }
    give_up_calls(parser, cursor.at);
}

// A call that is only sketched must not swallow the end of the thought, or a real call.
static bool leave_sketch(ReplyParser *parser) {
    const char *markers[] = {thought_markers(parser->syntax->thoughts).close,
                             call_markers(parser->syntax->calls).open};
    size_t start = parser->call_start + 1;
    Slice call = {parser->input.bytes + start, parser->input.length - start};
    for (size_t i = 0; i < 2; i++) {
        if (*markers[i] && slice_ends_with(call, markers[i])) {
            Slice sketch = {parser->input.bytes, parser->input.length - strlen(markers[i])};
            give_up_calls(parser, trim_space(sketch).length);
            return true;
        }
    }
    return false;
}

static bool step_call(ReplyParser *parser) {
    Cursor cursor = cursor_of(parser);
    CallReader call = parser->call;
    size_t written = parser->arguments.length;
    bool ok = call_reader_step(&call, &cursor, &parser->arguments);
    if (must_wait(parser, &cursor)) {
        buffer_truncate(&parser->arguments, written);
        return parser->is_tentative && leave_sketch(parser);
    }
    if (!ok || (call.phase == CALL_DONE && !call_reader_finish(&call, &parser->arguments))) {
        buffer_truncate(&parser->arguments, written);
        fail_call(parser, cursor.starved && parser->has_ended && !parser->ends_turn);
        return true;
    }
    parser->call = call;
    parser->at = cursor.at;
    if (call.phase == CALL_DONE) {
        end_call(parser, PIECE_CALL_END);
    } else if (can_stream(parser) &&
               (parser->is_announced || cursor.at - call.arguments_start > PARSER_HELD_ARGUMENTS)) {
        send_arguments(parser);
    }
    return true;
}

static bool step_after_tentative_call(ReplyParser *parser) {
    Cursor cursor = cursor_of(parser);
    cursor_skip_space(&cursor);
    bool is_call = sees_call(parser, &cursor);
    if (!is_call && parser->in_thought) {
        cursor_take(&cursor, thought_markers(parser->syntax->thoughts).close);
        cursor_skip_space(&cursor);
    }
    bool is_real = !is_call && cursor_at_end_of_turn(&cursor);
    if (must_wait(parser, &cursor)) {
        return false;
    }
    if (is_call) {
        begin_call(parser, cursor.at);
    } else if (is_real) {
        piece_queue_confirm(&parser->pieces);
        pass_marker(parser);
        resume_prose(parser, cursor.at);
    } else {
        give_up_calls(parser, parser->at);
    }
    return true;
}

static bool advance(ReplyParser *parser, Error *error) {
    static bool (*const steps[])(ReplyParser * parser) = {[IN_PROSE] = step_prose,
                                                          [IN_CALL] = step_call,
                                                          [AFTER_TENTATIVE_CALL] =
                                                              step_after_tentative_call};
    do {
        if (!buffer_check(&parser->input, error) || !buffer_check(&parser->spaces, error) ||
            !buffer_check(&parser->arguments, error) ||
            !piece_queue_check(&parser->pieces, error)) {
            return false;
        }
    } while (steps[parser->place](parser));
    return true;
}

bool reply_parser_read(ReplyParser *parser, Slice text, Error *error) {
    for (Cursor cursor = {.text = text}; cursor.at < text.length;) {
        Slice character = cursor_take_character(&cursor);
        buffer_append(&parser->input, character.bytes, character.length);
        if (!advance(parser, error)) {
            return false;
        }
    }
    return true;
}

bool reply_parser_finish(ReplyParser *parser, bool ends_turn, Error *error) {
    parser->has_ended = true;
    parser->ends_turn = ends_turn;
    if (!advance(parser, error)) {
        return false;
    }
    if (!parser->in_thought) {
        send_prose(parser, slice_of(""));
    }
    return piece_queue_check(&parser->pieces, error);
}

PieceQueue *reply_parser_pieces(ReplyParser *parser) {
    return &parser->pieces;
}

bool reply_parser_is_thinking(const ReplyParser *parser) {
    bool awaits_channel_name =
        parser->syntax->thoughts == THOUGHTS_CHANNEL &&
        slice_starts_with(buffer_slice(&parser->input), thought_markers(THOUGHTS_CHANNEL).open);
    return parser->in_thought || awaits_channel_name;
}

bool reply_parser_is_in_string(const ReplyParser *parser) {
    const CallReader *call = &parser->call;
    return parser->place == IN_CALL &&
           ((call->phase == CALL_VALUE && call->value.phase == VALUE_STRING) ||
            (call->phase == CALL_XML && call->xml.phase != XML_BETWEEN));
}
