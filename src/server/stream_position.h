// How far a stream of blocks has come. It begins before the handler does if the model is loading.
#pragma once

#include <stddef.h>

typedef enum {
    BLOCK_NONE,
    BLOCK_REASONING,
    BLOCK_TEXT,
    BLOCK_CALL,
} BlockKind;

typedef struct {
    size_t events; // That were written.
    size_t blocks; // That were opened.
    BlockKind open;
} StreamPosition;
