// The tree of a compiled template.
#pragma once

#include "text/jinja/operators.h"

typedef struct Builtin Builtin;
typedef struct Node Node;

// Each is followed by the fields that it uses. Brackets mark what may be NULL.
typedef enum {
    NODE_CONSTANT,    // value
    NODE_NAME,        // value, hops, slot
    NODE_LIST,        // items
    NODE_TUPLE,       // items
    NODE_DICT,        // items, alternately keys and values
    NODE_ATTRIBUTE,   // subject.value
    NODE_ITEM,        // subject[operand]
    NODE_SLICE,       // subject[items], which are always three
    NODE_CALL,        // subject(items)
    NODE_FILTER,      // subject | value(items), builtin
    NODE_TEST,        // subject is value(items), builtin
    NODE_KEYWORD,     // value=subject, among arguments
    NODE_SPREAD,      // *subject, among arguments
    NODE_SPREAD_DICT, // **subject, among arguments
    NODE_NOT,         // subject
    NODE_SIGN,        // operation subject
    NODE_BINARY,      // subject operation operand
    NODE_AND,         // subject and operand
    NODE_OR,          // subject or operand
    NODE_COMPARISON,  // subject items, each of which is a NODE_RELATION
    NODE_RELATION,    // operation operand
    NODE_CHOICE,      // subject if condition [else operand]
    NODE_CAPTURE,     // The output of body, in scope.
    NODE_MACRO,       // value(items) body, in scope. It evaluates to the macro.
    NODE_PARAMETER,   // target [= subject]

    NODE_OUTPUT,   // subject
    NODE_IF,       // condition, body, [otherwise]
    NODE_FOR,      // for target in subject [if operand] body, in scope, [else otherwise]
    NODE_SELECTOR, // A loop's filter: target, condition, in scope.
    NODE_SET,      // target = subject
    NODE_BLOCK,    // with items, which are NODE_PARAMETER; body, in scope
    NODE_BREAK,
    NODE_CONTINUE,
    NODE_LOAD, // A tag that needs another file.
} NodeKind;

typedef enum {
    INITIAL_UNDEFINED,
    INITIAL_GLOBAL, // `source` is the global's number.
    INITIAL_OUTER,  // A copy of the variable at `hops` and `source`.
    INITIAL_PARAMETER,
} Initial;

// A variable, and what it holds when its scope is entered.
typedef struct Variable Variable;
struct Variable {
    Variable *next;
    Value name;
    uint32_t slot;
    Initial initial;
    uint32_t hops;
    uint32_t source;
    // For finding it while compiling.
    const struct Scope *scope;
    Value shadowed;
};

// Names that a scope is given if it reads them.
typedef enum {
    IMPLICIT_LOOP,
    IMPLICIT_CALLER,
    IMPLICIT_VARARGS,
    IMPLICIT_KWARGS,
    IMPLICIT_COUNT,
} Implicit;

// The template, each macro and each recursive loop has a frame of slots. The scopes inside share
// it.
typedef struct Scope Scope;
struct Scope {
    Variable *variables;
    const Variable *implicit[IMPLICIT_COUNT];
    Scope *frame_owner;
    uint32_t frame_depth;
    uint32_t frame_size; // In the owner.
};

#define NODE_CHILD_COUNT 7

struct Node {
    NodeKind kind;
    uint32_t line;
    Node *next; // In a list of statements or items.
    union {
        struct {
            Node *condition;
            Node *target;
            Node *subject;
            Node *operand;
            Node *items;
            Node *body;
            Node *otherwise;
        };
        Node *children[NODE_CHILD_COUNT];
    };
    Value value;
    Operator operation;
    bool is_recursive;
    uint32_t hops; // How many frames out the variable is.
    uint32_t slot;
    const Builtin *builtin;
    Scope *scope;
};

// The `if` that is all of this one's `else`, or NULL. Some templates chain hundreds, so such chains
// are followed without recursion.
static inline Node *node_elif(const Node *node) {
    Node *next = node->otherwise;
    return next && next->kind == NODE_IF && !next->next ? next : NULL;
}

typedef struct {
    Node *root;    // A NODE_BLOCK.
    Value globals; // A dict from each name that the caller may supply to its number.
} Program;

// The tree lives as long as the Vm's heap.
Node *parse_template(Vm *vm, Slice source);
// Gives every name its slot, and every filter and test its function.
Program resolve_names(Vm *vm, Node *root);
