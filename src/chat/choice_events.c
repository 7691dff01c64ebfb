#include "chat/choice_events.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/system.h"

bool choice_events_init(ChoiceEvents *choice, Arena *arena, Detokenizer detokenizer,
                        const StopStrings *stops, const ReplySyntax *syntax, Error *error) {
    Buffer empty = {.budget = arena->budget};
    *choice = (ChoiceEvents){.syntax = syntax, .decoded = empty, .call_name = empty};
    choice->parser = syntax ? reply_parser_create(arena->budget, syntax, error) : NULL;
    return (!syntax || choice->parser) &&
           choice_text_init(&choice->text, arena, detokenizer, stops, error);
}

void choice_events_free(ChoiceEvents *choice) {
    choice_text_free(&choice->text);
    reply_parser_free(choice->parser);
    buffer_free(&choice->decoded);
    buffer_free(&choice->call_name);
}

static bool parse_decoded(ChoiceEvents *choice, Error *error) {
    bool ok = buffer_check(&choice->decoded, error) &&
              reply_parser_read(choice->parser, buffer_slice(&choice->decoded), error);
    buffer_truncate(&choice->decoded, 0);
    return ok;
}

static size_t waiting_text(ChoiceEvents *choice) {
    size_t length = 0;
    Piece piece;
    for (size_t i = 0; piece_queue_peek(reply_parser_pieces(choice->parser), i, &piece); i++) {
        length += piece.kind == PIECE_TEXT ? piece.text.length : 0;
    }
    return length;
}

bool choice_events_push(ChoiceEvents *choice, ReplyToken token, Error *error) {
    if (!choice->parser) {
        choice_text_push(&choice->text, token);
        return true;
    }
    Detokenizer *detokenizer = &choice->text.detokenizer;
    int32_t id = token.chosen.token;
    Slice piece = tokenizer_piece(detokenizer->tokenizer, id);
    bool is_control = tokenizer_is_special(detokenizer->tokenizer, id);
    // A file that the model writes may quote a control token, and must not lose it.
    detokenizer->skip_special = !is_control || !(syntax_reads_control(choice->syntax, piece) ||
                                                 reply_parser_is_in_string(choice->parser));
    detokenizer_push(detokenizer, id, &choice->decoded);
    bool was_thinking = reply_parser_is_thinking(choice->parser);
    if (!parse_decoded(choice, error)) {
        return false;
    }
    choice->reasoning_tokens += was_thinking || reply_parser_is_thinking(choice->parser);
    if (is_control && stop_strings_find(choice->text.search.stops, piece, &choice->stop_index)) {
        return choice_events_end(choice, FINISH_STOP_STRING, error);
    }
    choice_text_add_token(&choice->text, token, waiting_text(choice));
    return true;
}

bool choice_events_end(ChoiceEvents *choice, FinishReason reason, Error *error) {
    choice->is_over = true;
    choice->reason = reason;
    if (!choice->parser) {
        return true;
    }
    detokenizer_finish(&choice->text.detokenizer, &choice->decoded);
    return parse_decoded(choice, error) &&
           reply_parser_finish(choice->parser, reason != FINISH_LENGTH, error);
}

static void begin_call(ChoiceEvents *choice, Slice name) {
    ReplyCall *call = &choice->call;
    buffer_truncate(&choice->call_name, 0);
    buffer_append(&choice->call_name, name.bytes, name.length);
    *call = (ReplyCall){.index = choice->call_count++, .name = buffer_slice(&choice->call_name)};
    snprintf(call->id, sizeof call->id, "%016" PRIx64 "%08" PRIx32, system_entropy(),
             (uint32_t)system_entropy());
}

static void translate(ChoiceEvents *choice, Piece piece, ReplyEvent *event) {
    static const ReplyEventKind kinds[] = {[PIECE_REASONING] = REPLY_REASONING,
                                           [PIECE_CALL_START] = REPLY_CALL_START,
                                           [PIECE_ARGUMENTS] = REPLY_CALL_ARGUMENTS,
                                           [PIECE_CALL_END] = REPLY_CALL_END,
                                           [PIECE_CALL_BROKEN] = REPLY_CALL_END};
    event->kind = kinds[piece.kind];
    if (piece.kind == PIECE_CALL_START) {
        begin_call(choice, piece.text);
    } else {
        event->text = piece.text;
    }
    event->call = choice->call;
    if (piece.kind == PIECE_CALL_END && choice->syntax->single_call) {
        choice->is_over = true;
        choice->is_muted = true;
        choice->reason = FINISH_STOP_TOKEN;
    }
}

// Hands the parser's text on, up to a piece of another kind. False if there is none.
static bool find_other_piece(ChoiceEvents *choice, Piece *piece) {
    PieceQueue *pieces = choice->parser ? reply_parser_pieces(choice->parser) : NULL;
    while (pieces && !choice->is_muted && !choice->text.search.found &&
           piece_queue_peek(pieces, 0, piece)) {
        if (piece->kind != PIECE_TEXT) {
            return true;
        }
        choice_text_add_text(&choice->text, piece->text);
        piece_queue_pop(pieces);
    }
    return false;
}

static void finish(ChoiceEvents *choice, ReplyEvent *event) {
    const StopSearch *search = &choice->text.search;
    choice->has_finished = true;
    event->kind = REPLY_FINISH;
    event->finish = search->found ? FINISH_STOP_STRING : choice->reason;
    event->stop_index = search->found ? search->found_index : choice->stop_index;
    if (choice->call_count > 0 && event->finish != FINISH_LENGTH) {
        event->finish = FINISH_TOOL_CALLS;
    }
}

bool choice_events_next(ChoiceEvents *choice, ReplyEvent *event, Error *error) {
    Piece piece;
    bool has_piece = find_other_piece(choice, &piece);
    if (has_piece) {
        stop_search_interrupt(&choice->text.search);
    } else if (choice->is_over && !choice->text.finished) {
        choice_text_finish(&choice->text);
    }
    choice->is_over |= choice->text.search.found;
    *event = (ReplyEvent){.kind = REPLY_WAITING};
    if (!choice_text_release(&choice->text, event, error)) {
        return false;
    }
    if (has_piece && event->text.length == 0) {
        translate(choice, piece, event);
        piece_queue_pop(reply_parser_pieces(choice->parser));
    } else if (event->text.length > 0 || event->token_count > 0) {
        event->kind = REPLY_TEXT;
    } else if (choice->is_over && !choice->has_finished) {
        finish(choice, event);
    }
    return buffer_check(&choice->call_name, error);
}
