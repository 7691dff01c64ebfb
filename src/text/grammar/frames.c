#include "text/grammar/frames.h"

#include <stdlib.h>

#include "base/checked.h"

#define MOST_FRAMES 1000000

void frames_init(Frames *frames, Budget *budget, const Grammar *grammar) {
    *frames = (Frames){.grammar = grammar,
                       .visits.budget = budget,
                       .pending.budget = budget,
                       .calls.budget = budget,
                       .threads.budget = budget,
                       .work_left = SIZE_MAX};
    table_init(&frames->table, budget);
    frames_add(frames, (Frame){.node = RULE_NEVER}); // FRAME_END
}

void frames_free(Frames *frames) {
    table_free(&frames->table);
    buffer_free(&frames->visits);
    buffer_free(&frames->pending);
    buffer_free(&frames->calls);
    buffer_free(&frames->threads);
}

bool frames_give_up(Frames *frames, size_t limit, const char *unit) {
    return frames_ok(frames) &&
           error_set(&frames->failure, ERROR_UNSUPPORTED,
                     "the reply's format has too many ways to go on from here: the limit is %zu %s",
                     limit, unit);
}

bool frames_spend(Frames *frames, size_t work) {
    if (work > frames->work_left) {
        return frames_give_up(frames, WORK_FOR_A_TOKEN, "steps a token");
    }
    if (frames->table.count > MOST_FRAMES) {
        return frames_give_up(frames, MOST_FRAMES, "positions");
    }
    frames->work_left -= work;
    return frames_ok(frames);
}

bool frames_check(Frames *frames, const Buffer *buffer) {
    return frames_ok(frames) && buffer_check(buffer, &frames->failure);
}

uint32_t frames_add(Frames *frames, Frame frame) {
    if (!frames_spend(frames, 8)) {
        return FRAME_END;
    }
    uint32_t id = table_add(&frames->table, &frame, sizeof frame, &frames->failure);
    if (id == words_count(&frames->visits)) {
        words_push(&frames->visits, 0);
    }
    return frames_check(frames, &frames->visits) ? id : FRAME_END;
}

static bool is_live(const Frames *frames, Rule rule) {
    return frames->grammar->nodes[rule].is_live;
}

static void resume(Frames *frames, uint32_t id) {
    words_push(&frames->pending, id);
}

static void enter(Frames *frames, Rule rule, uint32_t parent) {
    if (is_live(frames, rule)) {
        resume(frames, frames_add(frames, (Frame){.node = rule, .parent = parent}));
    }
}

// Counting stops where it can no longer matter, so that a loop comes back to the same frame.
static uint32_t count_one_more(const Node *node, uint32_t count, uint32_t needed) {
    return count + (node->most != GRAMMAR_UNBOUNDED || count < needed);
}

static void expand_sequence(Frames *frames, Frame frame, const Node *node) {
    if (node->count == 0) {
        resume(frames, frame.parent);
        return;
    }
    Rule part = grammar_words(frames->grammar)[node->data + frame.count++];
    enter(frames, part, frame.count == node->count ? frame.parent : frames_add(frames, frame));
}

static void expand_repeat(Frames *frames, Frame frame, const Node *node) {
    if (frame.count >= node->least) {
        resume(frames, frame.parent);
    }
    if (frame.count < node->most) {
        frame.count = count_one_more(node, frame.count, node->least);
        enter(frames, node->data, frames_add(frames, frame));
    }
}

static void expand_machine(Frames *frames, Frame frame, const Node *node) {
    const uint32_t *words = grammar_words(frames->grammar);
    const uint32_t *places = words + node->data;
    const uint32_t *shortest = places + node->count + 1;
    if (frame.count >= node->least && shortest[frame.place] == 0) {
        resume(frames, frame.parent);
    }
    const MachineEdge *edge = (const MachineEdge *)(words + places[frame.place]);
    const MachineEdge *end = (const MachineEdge *)(words + places[frame.place + 1]);
    frame.count = count_one_more(node, frame.count, node->least);
    shortest += (size_t)node->count * (node->least - size_min(node->least, frame.count));
    for (; edge < end; edge++) {
        uint32_t steps = shortest[edge->target];
        if (steps != MACHINE_NO_WAY && (size_t)frame.count + steps <= node->most) {
            frame.place = edge->target;
            enter(frames, edge->character, frames_add(frames, frame));
        }
    }
}

// Members

// Of the named members that may still come.
typedef struct {
    size_t required;
    size_t live;
} Remaining;

static const MemberList *member_list(const Frames *frames, const Node *node) {
    return (const MemberList *)(grammar_words(frames->grammar) + node->data);
}

static bool may_still_come(const Frames *frames, Frame frame, const Node *node, uint32_t index) {
    return (node->is_ordered ? index >= frame.place : !(frame.place >> index & 1)) &&
           is_live(frames, member_list(frames, node)->named[index].rule);
}

static Remaining count_remaining(const Frames *frames, Frame frame, const Node *node) {
    Remaining remaining = {0};
    for (uint32_t i = 0; i < node->count; i++) {
        if (may_still_come(frames, frame, node, i)) {
            remaining.required += member_list(frames, node)->named[i].is_required;
            remaining.live++;
        }
    }
    return remaining;
}

// Takes a member if the counts can still be met after it. A separator comes first, once for all.
static void offer_member(Frames *frames, Frame frame, Rule rule, uint64_t place, Remaining after) {
    const Node *node = &frames->grammar->nodes[frame.node];
    const MemberList *list = member_list(frames, node);
    size_t count = (size_t)frame.count + 1;
    if (!is_live(frames, rule) || count + after.required > node->most ||
        (count + after.live < node->least && !is_live(frames, list->other))) {
        return;
    }
    if (frame.count > 0 && !frame.is_separated) {
        frame.is_separated = true;
        enter(frames, list->separator, frames_add(frames, frame));
        return;
    }
    frame.count = count_one_more(node, frame.count, node->least > 0 ? node->least : 1);
    frame.is_separated = false;
    frame.place = place;
    enter(frames, rule, frames_add(frames, frame));
}

static void expand_members(Frames *frames, Frame frame, const Node *node) {
    const MemberList *list = member_list(frames, node);
    Remaining remaining = count_remaining(frames, frame, node);
    frames_spend(frames, node->count);
    if (remaining.required == 0 && frame.count >= node->least && !frame.is_separated) {
        resume(frames, frame.parent);
    }
    for (uint32_t i = 0; i < node->count; i++) {
        if (!may_still_come(frames, frame, node, i)) {
            continue;
        }
        Member member = list->named[i];
        Remaining after = {remaining.required - member.is_required, remaining.live - 1};
        uint64_t place = node->is_ordered ? i + 1 : frame.place | (uint64_t)1 << i;
        offer_member(frames, frame, member.rule, place, after);
        if (node->is_ordered && member.is_required) {
            return;
        }
        remaining.live -= node->is_ordered;
    }
    offer_member(frames, frame, list->other, node->is_ordered ? node->count : frame.place,
                 remaining);
}

// Expansion

typedef struct {
    Rule node;
    uint32_t parent;
} Call;

static void expand_frame(Frames *frames, uint32_t id) {
    Frame frame = frames_get(frames, id);
    if (frame.node == FRAME_FORK) {
        resume(frames, frame.parent);
        resume(frames, (uint32_t)frame.place);
        return;
    }
    const Node *node = &frames->grammar->nodes[frame.node];
    switch (id == FRAME_END ? NODE_TOKEN : node->kind) {
    case NODE_SEQUENCE:
        expand_sequence(frames, frame, node);
        break;
    case NODE_CHOICE:
        for (uint32_t i = 0; i < node->count; i++) {
            enter(frames, grammar_words(frames->grammar)[node->data + i], frame.parent);
        }
        break;
    case NODE_CALL:
        buffer_append(&frames->calls, &(Call){frame.node, frame.parent}, sizeof(Call));
        break;
    case NODE_REPEAT:
        expand_repeat(frames, frame, node);
        break;
    case NODE_MACHINE:
        expand_machine(frames, frame, node);
        break;
    case NODE_MEMBERS:
        expand_members(frames, frame, node);
        break;
    default:
        words_push(&frames->threads, id);
    }
}

static int compare_calls(const void *left, const void *right) {
    return memcmp(left, right, sizeof(Call));
}

// Calls of one rule at one place in the text share a stack, which forks below it. Otherwise
// recursive alternatives that begin alike would double the threads at each level.
static void make_calls(Frames *frames) {
    Call *calls = (Call *)frames->calls.bytes;
    size_t count = frames->calls.length / sizeof *calls;
    qsort(calls, count, sizeof *calls, compare_calls);
    for (size_t i = 0; i < count;) {
        Call call = calls[i++];
        for (; i < count && calls[i].node == call.node; i++) {
            Frame fork = {.node = FRAME_FORK, .parent = call.parent, .place = calls[i].parent};
            call.parent = frames_add(frames, fork);
        }
        enter(frames, frames->grammar->nodes[call.node].data, call.parent);
    }
    buffer_truncate(&frames->calls, 0);
}

bool frames_expand(Frames *frames) {
    frames->expansion++;
    buffer_truncate(&frames->threads, 0);
    while (frames->pending.length > 0 && frames_spend(frames, 1)) {
        uint32_t id = words_pop(&frames->pending);
        if (words_of(&frames->visits)[id] != frames->expansion) {
            words_of(&frames->visits)[id] = frames->expansion;
            expand_frame(frames, id);
        }
        if (frames->pending.length == 0 && frames->calls.length > 0) {
            make_calls(frames);
        }
    }
    words_sort(&frames->threads);
    return frames_check(frames, &frames->pending) && frames_check(frames, &frames->calls) &&
           frames_check(frames, &frames->threads);
}
