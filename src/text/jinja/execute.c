// Statements.
#include "text/jinja/builtins.h"
#include "text/jinja/interpreter.h"

Value capture_begin(Vm *vm) {
    Value outer_output = heap_pin(vm, vm->output);
    vm->output = EMPTY_STRING;
    return outer_output;
}

Value capture_end(Vm *vm, Value outer_output) {
    Value captured = heap_pin(vm, vm->output);
    vm->output = outer_output;
    return captured;
}

void assign(Vm *vm, Frame *frame, const Node *target, Value value) {
    vm_check_stack(vm);
    if (target->kind == NODE_NAME) {
        frame->slots[target->slot] = value;
    } else if (target->kind == NODE_ATTRIBUTE) {
        namespace_set(vm, evaluate(vm, frame, target->subject), target->value, value);
    } else {
        size_t count = 0;
        for (const Node *item = target->items; item; item = item->next) {
            count++;
        }
        Value values = list_unpack(vm, value, count);
        count = 0;
        for (const Node *item = target->items; item; item = item->next) {
            assign(vm, frame, item, list_at(values, count++));
        }
    }
}

static void execute_output(Vm *vm, Frame *frame, const Node *node) {
    Value value = evaluate(vm, frame, node->subject);
    if (vm->jump == JUMP_NONE) {
        // Printing can run a loop's filter, which must not find the output half written.
        value = value_to_string(vm, value);
        string_append(vm, &vm->output, value);
    }
}

static void execute_set(Vm *vm, Frame *frame, const Node *node) {
    Value value = evaluate(vm, frame, node->subject);
    if (vm->jump == JUMP_NONE) {
        vm->line = node->line;
        assign(vm, frame, node->target, value);
    }
}

static void execute_if(Vm *vm, Frame *frame, const Node *node) {
    while (!value_is_true(evaluate(vm, frame, node->condition))) {
        if (!node_elif(node)) {
            execute(vm, frame, node->otherwise);
            return;
        }
        node = node_elif(node);
    }
    execute(vm, frame, node->body);
}

static void execute_for(Vm *vm, Frame *frame, const Node *node) {
    loop_run(vm, frame, node, evaluate(vm, frame, node->subject), 1);
}

static void execute_block(Vm *vm, Frame *frame, const Node *node) {
    scope_enter(vm, frame, node->scope);
    for (const Node *parameter = node->items; parameter; parameter = parameter->next) {
        execute_set(vm, frame, parameter);
    }
    execute(vm, frame, node->body);
}

static void execute_control(Vm *vm, Frame *frame, const Node *node) {
    (void)frame;
    if (node->kind == NODE_LOAD) {
        vm_fail(vm, "a template cannot load other files");
    }
    vm->jump = node->kind == NODE_BREAK ? JUMP_BREAK : JUMP_CONTINUE;
}

void execute(Vm *vm, Frame *frame, const Node *statements) {
    static void (*const executors[])(Vm *, Frame *, const Node *) = {
        [NODE_OUTPUT] = execute_output,
        [NODE_SET] = execute_set,
        [NODE_IF] = execute_if,
        [NODE_FOR] = execute_for,
        [NODE_BLOCK] = execute_block,
        [NODE_BREAK] = execute_control,
        [NODE_CONTINUE] = execute_control,
        [NODE_LOAD] = execute_control,
    };
    vm_check_stack(vm);
    size_t pins = heap_pin_mark(vm);
    for (const Node *node = statements; node && vm->jump == JUMP_NONE; node = node->next) {
        vm->line = node->line;
        vm_spend(vm, 1);
        executors[node->kind](vm, frame, node);
        heap_unpin(vm, pins);
    }
}
