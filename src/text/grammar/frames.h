// Stacks of unfinished nodes, and how they go on. Equal stacks have equal ids, and share their
// tails.
#pragma once

#include "text/grammar/nodes.h"
#include "text/grammar/table.h"

// Each token earns work, and only so much can be saved up: other replies wait while it is done.
#define WORK_FOR_A_TOKEN ((size_t)2 << 20)
#define MOST_WORK_SAVED ((size_t)24 << 20)

#define FRAME_END 0           // The empty stack: the grammar is matched.
#define FRAME_FORK UINT32_MAX // As a node: go on with both `parent` and the frame in `place`.

typedef struct {
    Rule node;
    uint32_t parent; // What follows the node. Always a smaller id.
    uint32_t count;  // Parts, repeats, steps or members so far.
    uint32_t is_separated;
    uint64_t place; // A machine's state; the next of ordered members; the bits of others so far.
} Frame;

// Its first failure sticks.
typedef struct {
    const Grammar *grammar;
    Table table;
    Buffer visits; // For each frame, the latest expansion that met it.
    uint32_t expansion;
    Buffer pending;
    Buffer calls;
    Buffer threads;
    size_t work_left;
    Error failure;
} Frames;

void frames_init(Frames *frames, Budget *budget, const Grammar *grammar);
void frames_free(Frames *frames);

static inline bool frames_ok(const Frames *frames) {
    return frames->failure.code == ERROR_NONE;
}

// At a limit of work or of size. False, to be returned.
bool frames_give_up(Frames *frames, size_t limit, const char *unit);
bool frames_spend(Frames *frames, size_t work);
bool frames_check(Frames *frames, const Buffer *buffer);
uint32_t frames_add(Frames *frames, Frame frame);

static inline Frame frames_get(const Frames *frames, uint32_t id) {
    return ((const Frame *)frames->table.keys.bytes)[id];
}

// Follows the frames in `pending` until each waits for a byte or a token, or is FRAME_END. It
// leaves those, sorted, in `threads`.
bool frames_expand(Frames *frames);
