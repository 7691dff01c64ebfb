// A sequence's state as bytes, in parts that know no family. Each whole page of tokens has a part
// with what grows; it depends on no later token. The tail has the rest: the last, partial page,
// the windows and the recurrent state.
#pragma once

#include "backend/operations.h"
#include "base/digest.h"
#include "models/model.h"

#define SAVED_PAGE_TOKENS KV_PAGE_TOKENS
#define SAVED_TAIL SIZE_MAX

// Some bytes of a part, which is a page's number or SAVED_TAIL.
typedef struct {
    size_t part;
    size_t offset;
    size_t size;
    void *bytes; // Host memory.
} SavedPiece;

// For a sequence of `length` tokens. Safe from any thread.
size_t saved_part_size(const Model *model, KvCoding coding, size_t length, size_t part);

// Not while its recurrent state has drafts to add, since no part tells how many.
bool sequence_can_be_saved(const Sequence *sequence);

// These fail only with ERROR_DEVICE.
bool saved_copy_out(const Sequence *sequence, SavedPiece piece, Error *error);
bool saved_copy_in(Sequence *sequence, SavedPiece piece, Error *error);

// Lengthens a sequence without computing anything. It keeps its whole pages' parts; every other
// part must then be copied in. After a failure, call it again or free the sequence.
bool sequence_skip_to(Sequence *sequence, size_t length, Error *error);

// Of all that decides the bytes of the parts. It runs one short step.
bool saved_identity(Model *model, KvCoding coding, Digest *identity, Error *error);
