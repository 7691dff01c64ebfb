// What a parser has made of a reply, until it is taken.
#pragma once

#include "base/buffer.h"

typedef enum {
    PIECE_TEXT,
    PIECE_REASONING,
    PIECE_CALL_START, // Its text is the name.
    PIECE_ARGUMENTS,
    PIECE_CALL_END,
    PIECE_CALL_BROKEN, // In place of an end: the arguments are not whole.
} PieceKind;

typedef struct {
    PieceKind kind;
    Slice text;
} Piece;

// Start one with a budget in each buffer.
typedef struct {
    Buffer records;
    Buffer bytes;
    size_t taken;
    size_t confirmed; // Only so many can be taken.
} PieceQueue;

// Text joins the piece before it, if that is of its kind and still there.
void piece_queue_add(PieceQueue *queue, PieceKind kind, Slice text);
// Of all the pieces since the last confirmation.
void piece_queue_confirm(PieceQueue *queue);
void piece_queue_retract(PieceQueue *queue);
// False if there is none. Its text lives until the next piece is added.
bool piece_queue_peek(const PieceQueue *queue, size_t ahead, Piece *piece);
void piece_queue_pop(PieceQueue *queue);
bool piece_queue_check(const PieceQueue *queue, Error *error);
void piece_queue_free(PieceQueue *queue);
