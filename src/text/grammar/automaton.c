#include "text/grammar/automaton.h"

#define ROW_SIZE (256 * sizeof(State))
#define MOST_THREADS ((size_t)4 << 20) // In all states together.

typedef struct {
    const uint32_t *ids;
    size_t count;
} Threads;

static Threads threads_of(const Automaton *automaton, State state) {
    Slice key = table_key(&automaton->states, state);
    return (Threads){(const uint32_t *)key.bytes, key.length / sizeof(uint32_t)};
}

static const Node *node_of(const Automaton *automaton, uint32_t thread) {
    return &automaton->frames.grammar->nodes[frames_get(&automaton->frames, thread).node];
}

// The state of the frames' `threads`.
static State add_state(Automaton *automaton) {
    Frames *frames = &automaton->frames;
    if (automaton->states.count == STATE_UNKNOWN) {
        frames_give_up(frames, STATE_UNKNOWN, "states");
    }
    if (automaton->states.keys.length > MOST_THREADS * sizeof(uint32_t)) {
        frames_give_up(frames, MOST_THREADS, "alternatives in all states");
    }
    if (!frames_check(frames, &frames->threads) ||
        !buffer_reserve(&automaton->steps, ROW_SIZE, &frames->failure)) {
        return STATE_DEAD;
    }
    Slice key = buffer_slice(&frames->threads);
    uint32_t id = table_add(&automaton->states, key.bytes, key.length, &frames->failure);
    if (id == automaton->steps.length / ROW_SIZE) {
        memset(buffer_extend(&automaton->steps, ROW_SIZE), 0xFF, ROW_SIZE);
    }
    return id == TABLE_FAILED ? STATE_DEAD : (State)id;
}

void automaton_init(Automaton *automaton, Budget *budget, const Grammar *grammar) {
    *automaton = (Automaton){.steps.budget = budget, .expansions.budget = budget};
    frames_init(&automaton->frames, budget, grammar);
    table_init(&automaton->states, budget);
    add_state(automaton); // STATE_DEAD
}

void automaton_free(Automaton *automaton) {
    frames_free(&automaton->frames);
    table_free(&automaton->states);
    buffer_free(&automaton->steps);
    buffer_free(&automaton->expansions);
}

size_t automaton_size(const Automaton *automaton) {
    return table_size(&automaton->frames.table) + table_size(&automaton->states) +
           automaton->steps.capacity;
}

// The many ways to spell a character all end in one frame, so its state is worth remembering.
static State expand_pending(Automaton *automaton) {
    Frames *frames = &automaton->frames;
    Buffer *known = &automaton->expansions;
    if (words_count(&frames->pending) != 1) {
        return frames_expand(frames) ? add_state(automaton) : STATE_DEAD;
    }
    uint32_t only = words_of(&frames->pending)[0];
    while (words_count(known) <= only && frames_check(frames, known)) {
        words_push(known, STATE_DEAD);
    }
    if (!frames_ok(frames)) {
        return STATE_DEAD;
    }
    if (words_of(known)[only] == STATE_DEAD && frames_expand(frames)) {
        words_of(known)[only] = add_state(automaton);
    }
    buffer_truncate(&frames->pending, 0);
    return (State)words_of(known)[only];
}

State automaton_start(Automaton *automaton) {
    Frames *frames = &automaton->frames;
    words_push(&frames->pending, frames_add(frames, (Frame){.node = frames->grammar->root}));
    return expand_pending(automaton);
}

// It also fills in every byte that the same threads take.
State automaton_find_step(Automaton *automaton, State state, uint8_t byte) {
    Frames *frames = &automaton->frames;
    Threads threads = threads_of(automaton, state);
    if (!frames_spend(frames, 32 + threads.count)) {
        return STATE_DEAD;
    }
    ByteSet alike;
    memset(&alike, 0xFF, sizeof alike);
    for (size_t i = 0; i < threads.count; i++) {
        const Node *node = node_of(automaton, threads.ids[i]);
        if (node->kind != NODE_BYTE) {
            continue;
        }
        const ByteSet *set = (const ByteSet *)(grammar_words(frames->grammar) + node->data);
        bool takes = byte_set_has(set, byte);
        for (size_t w = 0; w < 8; w++) {
            alike.words[w] &= takes ? set->words[w] : ~set->words[w];
        }
        if (takes) {
            words_push(&frames->pending, frames_get(frames, threads.ids[i]).parent);
        }
    }
    State next = expand_pending(automaton);
    State *row = (State *)(automaton->steps.bytes + state * ROW_SIZE);
    for (size_t w = 0; w < 8; w++) {
        for (uint32_t bits = alike.words[w]; bits; bits &= bits - 1) {
            row[w * 32 + (size_t)__builtin_ctz(bits)] = next;
        }
    }
    return next;
}

State automaton_step_token(Automaton *automaton, State state, int32_t token) {
    Frames *frames = &automaton->frames;
    Threads threads = threads_of(automaton, state);
    for (size_t i = 0; i < threads.count; i++) {
        const Node *node = node_of(automaton, threads.ids[i]);
        if (node->kind == NODE_TOKEN && node->data == (uint32_t)token) {
            words_push(&frames->pending, frames_get(frames, threads.ids[i]).parent);
        }
    }
    return expand_pending(automaton);
}

bool automaton_may_end(const Automaton *automaton, State state) {
    Threads threads = threads_of(automaton, state);
    return threads.count > 0 && threads.ids[0] == FRAME_END;
}

void automaton_mark_tokens(const Automaton *automaton, State state, uint64_t *mask, size_t size) {
    Threads threads = threads_of(automaton, state);
    for (size_t i = 0; i < threads.count; i++) {
        const Node *node = node_of(automaton, threads.ids[i]);
        if (node->kind == NODE_TOKEN && node->data < size) {
            mask[node->data / 64] |= (uint64_t)1 << (node->data % 64);
        }
    }
}

// `moved` marks frames, and gets their new ids. A frame only refers to earlier ones, so one pass
// down marks all that are needed, and one pass up copies them in their order.
static void copy_frames(const Frames *from, Frames *to, uint32_t *moved) {
    for (uint32_t id = from->table.count - 1; id > FRAME_END; id--) {
        Frame frame = frames_get(from, id);
        moved[frame.parent] |= moved[id];
        if (frame.node == FRAME_FORK) {
            moved[frame.place] |= moved[id];
        }
    }
    moved[FRAME_END] = FRAME_END;
    for (uint32_t id = FRAME_END + 1; id < from->table.count; id++) {
        if (moved[id]) {
            Frame frame = frames_get(from, id);
            frame.parent = moved[frame.parent];
            frame.place = frame.node == FRAME_FORK ? moved[frame.place] : frame.place;
            moved[id] = frames_add(to, frame);
        }
    }
}

bool automaton_keep_only(Automaton *automaton, State *state) {
    Frames *frames = &automaton->frames;
    Budget *budget = automaton->steps.budget;
    buffer_free(&automaton->steps); // First, to make room.
    uint32_t *moved = budget_alloc(budget, frames->table.count * sizeof *moved, &frames->failure);
    if (!moved) {
        return false;
    }
    Threads threads = threads_of(automaton, *state);
    for (size_t i = 0; i < threads.count; i++) {
        moved[threads.ids[i]] = true;
    }
    Automaton kept;
    automaton_init(&kept, budget, frames->grammar);
    copy_frames(frames, &kept.frames, moved);
    buffer_truncate(&kept.frames.threads, 0);
    for (size_t i = 0; i < threads.count; i++) {
        words_push(&kept.frames.threads, moved[threads.ids[i]]);
    }
    *state = add_state(&kept);
    budget_free(moved);
    kept.frames.work_left = frames->work_left;
    automaton_free(automaton);
    *automaton = kept;
    return frames_ok(frames);
}
