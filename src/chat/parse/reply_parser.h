// Tells a reply's thinking and tool calls from its text, as it arrives. It reads a character at a
// time, so the result cannot depend on how the reply was tokenized or cut into pieces.
#pragma once

#include "chat/parse/piece_queue.h"
#include "chat/syntax.h"

// A call is held back until it is whole or its arguments are longer than this, so that a short one
// which turns out to be malformed can still become text.
#define PARSER_HELD_ARGUMENTS 64

typedef struct ReplyParser ReplyParser;

// It borrows the syntax.
ReplyParser *reply_parser_create(Budget *budget, const ReplySyntax *syntax, Error *error);
// NULL is accepted.
void reply_parser_free(ReplyParser *parser);

// `text` is whole characters. These two fail only for want of memory.
bool reply_parser_read(ReplyParser *parser, Slice text, Error *error);
// `ends_turn` is false if a limit has cut the reply short.
bool reply_parser_finish(ReplyParser *parser, bool ends_turn, Error *error);

// The results. Take them before reading more.
PieceQueue *reply_parser_pieces(ReplyParser *parser);
bool reply_parser_is_thinking(const ReplyParser *parser);
// Whether it is within a call's argument that is, or may be, a string.
bool reply_parser_is_in_string(const ReplyParser *parser);
