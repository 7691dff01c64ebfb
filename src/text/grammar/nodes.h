// A grammar from the inside: one block without pointers, in which a Rule is the index of a node.
// Counts stay counts, so a `maxLength` of a million costs no more than one of ten.
#pragma once

#include "text/grammar.h"

#define MACHINE_NO_WAY UINT32_MAX
#define MEMBERS_MOST_UNORDERED 64

typedef enum {
    NODE_BYTE,     // One byte of the ByteSet at `data`.
    NODE_TOKEN,    // The token `data`.
    NODE_SEQUENCE, // Of the `count` rules at `data`.
    NODE_CHOICE,   // Likewise.
    NODE_CALL,     // The rule `data`, which may be a later one: that is how grammars recurse.
    NODE_REPEAT,   // The rule `data`, from `least` to `most` times.
    NODE_MACHINE,  // From `least` to `most` steps of a finite automaton with `count` states.
    NODE_MEMBERS,  // From `least` to `most` members, of which `count` are named.
} NodeKind;

typedef struct {
    uint8_t kind;
    bool is_live;    // Some text matches it. Others are never entered, so there are no dead ends.
    bool is_ordered; // For NODE_MEMBERS.
    uint32_t data;   // "At `data`" is a place among the grammar's words.
    uint32_t count;
    uint32_t least;
    uint32_t most;
} Node;

typedef struct {
    uint32_t words[8];
} ByteSet;

// A machine's words are `count + 1` places, between which lie the edges of each state, and then
// `least + 1` rows of `count`: the fewest steps, but no fewer than the row's index, that take each
// state to an end.
typedef struct {
    Rule character;
    uint32_t target;
} MachineEdge;

typedef struct {
    Rule rule;
    uint32_t is_required;
} Member;

typedef struct {
    Rule separator;
    Rule other; // It may come any number of times: in order, after the named.
    Member named[];
} MemberList;

struct Grammar {
    size_t size; // Of the whole block.
    Rule root;
    uint32_t node_count;
    Node nodes[]; // The words follow.
};

static inline const uint32_t *grammar_words(const Grammar *grammar) {
    return (const uint32_t *)(grammar->nodes + grammar->node_count);
}

static inline bool byte_set_has(const ByteSet *set, unsigned byte) {
    return set->words[byte / 32] >> (byte % 32) & 1;
}

static inline void byte_set_add(ByteSet *set, unsigned first, unsigned last) {
    for (unsigned byte = first; byte <= last; byte++) {
        set->words[byte / 32] |= 1U << (byte % 32);
    }
}
