// Runs the tree.
#pragma once

#include "text/jinja/syntax.h"

// A function's variables. It is on the heap because macros can outlive the call that defined them.
struct Frame {
    Object object;
    Value outer;
    Value slots[];
};

struct Macro {
    Object object;
    Value frame;
    const Node *definition;
};

// The `loop` variable. Items are drawn and filtered only as they are needed.
struct Loop {
    Object object;
    Value frame;
    Value source;
    Value drawn; // A list of the items drawn ahead of the current one.
    Value previous;
    Value current;
    Value last_change;
    const Node *definition;
    size_t position; // In `source`.
    size_t index;    // From 1.
    int64_t depth;   // From 1.
    bool is_drawing;
};

typedef struct {
    Value positional; // A tuple.
    Value keywords;   // A dict, or absent.
} Arguments;

Frame *frame_new(Vm *vm, const Scope *scope, Frame *outer);
void scope_enter(Vm *vm, Frame *frame, const Scope *scope);
void assign(Vm *vm, Frame *frame, const Node *target, Value value);

Value evaluate(Vm *vm, Frame *frame, const Node *node);
// Stops early, with `vm->jump` set, at `break` or `continue`.
void execute(Vm *vm, Frame *frame, const Node *statements);

// Output between these two is returned by the second, which takes what the first gave.
Value capture_begin(Vm *vm);
Value capture_end(Vm *vm, Value outer_output);

Value call_value(Vm *vm, Value callee, const Arguments *arguments);

void loop_run(Vm *vm, Frame *frame, const Node *definition, Value iterable, int64_t depth);
size_t loop_length(Vm *vm, Loop *loop);
// Absent if there is none of that name.
Value loop_attribute(Vm *vm, Value value, Value name);
