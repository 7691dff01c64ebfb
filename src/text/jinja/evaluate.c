// Variables and expressions.
#include "text/jinja/builtins.h"
#include "text/jinja/interpreter.h"

Frame *frame_new(Vm *vm, const Scope *scope, Frame *outer) {
    size_t slots = scope->frame_owner->frame_size;
    Frame *frame = heap_alloc(vm, sizeof *frame + slots * sizeof(Value), 1 + slots);
    frame->outer = value_object(TYPE_INTERNAL, outer);
    return frame;
}

static Value read_slot(const Frame *frame, size_t hops, size_t slot) {
    for (; hops > 0; hops--) {
        frame = frame->outer.frame;
    }
    return frame->slots[slot];
}

void scope_enter(Vm *vm, Frame *frame, const Scope *scope) {
    for (const Variable *variable = scope->variables; variable; variable = variable->next) {
        Value *slot = &frame->slots[variable->slot];
        if (variable->initial == INITIAL_GLOBAL) {
            *slot = list_at(vm->globals, variable->source);
        } else if (variable->initial == INITIAL_OUTER) {
            *slot = read_slot(frame, variable->hops, variable->source);
        } else {
            *slot = ABSENT;
        }
        vm->steps++;
    }
}

static Value evaluate_collection(Vm *vm, Frame *frame, const Node *node) {
    if (node->kind == NODE_DICT) {
        Value dict = dict_new(vm);
        for (const Node *key = node->items; key; key = key->next->next) {
            Value name = evaluate(vm, frame, key);
            dict_set(vm, dict, name, evaluate(vm, frame, key->next));
        }
        return dict;
    }
    Value list = node->kind == NODE_TUPLE ? EMPTY_TUPLE : EMPTY_LIST;
    for (const Node *item = node->items; item; item = item->next) {
        list_append(vm, &list, evaluate(vm, frame, item));
    }
    return list;
}

static void add_keyword(Vm *vm, Arguments *arguments, Value name, Value value) {
    if (is_present(dict_get(vm, arguments->keywords, expect_string(vm, name)))) {
        vm_fail(vm, "the argument '%.*s' is given twice", SLICE_ARGS(string_slice(name)));
    }
    if (!is_present(arguments->keywords)) {
        arguments->keywords = dict_new(vm);
    }
    dict_set(vm, arguments->keywords, name, value);
}

static void add_argument(Vm *vm, Frame *frame, const Node *node, Arguments *arguments) {
    if (node->kind == NODE_KEYWORD) {
        add_keyword(vm, arguments, node->value, evaluate(vm, frame, node->subject));
    } else if (node->kind == NODE_SPREAD) {
        list_extend(vm, &arguments->positional, list_of(vm, evaluate(vm, frame, node->subject)));
    } else if (node->kind == NODE_SPREAD_DICT) {
        Value dict = evaluate(vm, frame, node->subject);
        if (dict.type != TYPE_DICT) {
            value_reject(vm, dict, "expected a dict after **");
        }
        for (size_t i = 0; i < dict_count(dict); i++) {
            add_keyword(vm, arguments, dict_key(dict, i), dict_value(dict, i));
        }
    } else {
        list_append(vm, &arguments->positional, evaluate(vm, frame, node));
    }
}

static Value evaluate_call(Vm *vm, Frame *frame, const Node *node) {
    Value subject = evaluate(vm, frame, node->subject);
    if (vm->jump != JUMP_NONE) {
        return subject; // It is a captured body that was left early, so its filters do not run.
    }
    Arguments arguments = {.positional = EMPTY_TUPLE};
    for (const Node *argument = node->items; argument; argument = argument->next) {
        add_argument(vm, frame, argument, &arguments);
    }
    vm->line = node->line;
    if (node->kind == NODE_CALL) {
        return call_value(vm, subject, &arguments);
    }
    BuiltinKind kind = node->kind == NODE_FILTER ? BUILTIN_FILTER : BUILTIN_TEST;
    return builtin_call(vm, node->builtin ? node->builtin : builtin_require(vm, kind, node->value),
                        subject, &arguments);
}

static Value evaluate_comparison(Vm *vm, Frame *frame, const Node *node) {
    Value left = evaluate(vm, frame, node->subject);
    for (const Node *relation = node->items; relation; relation = relation->next) {
        Value right = evaluate(vm, frame, relation->operand);
        vm->line = relation->line;
        if (!value_compare(vm, relation->operation, left, right)) {
            return value_bool(false);
        }
        left = right;
    }
    return value_bool(true);
}

static Value evaluate_slice(Vm *vm, Frame *frame, const Node *node) {
    Value subject = evaluate(vm, frame, node->subject);
    Value bounds = evaluate_collection(vm, frame, node);
    vm->line = node->line;
    return value_slice(vm, subject, list_at(bounds, 0), list_at(bounds, 1), list_at(bounds, 2));
}

static Value evaluate_operation(Vm *vm, Frame *frame, const Node *node) {
    Value subject = evaluate(vm, frame, node->subject);
    Value operand = node->operand ? evaluate(vm, frame, node->operand) : node->value;
    vm->line = node->line;
    switch (node->kind) {
    case NODE_ATTRIBUTE:
        return value_attribute(vm, subject, operand);
    case NODE_ITEM:
        return value_item(vm, subject, operand);
    case NODE_BINARY:
        return value_combine(vm, node->operation, subject, operand);
    default:
        subject = value_negate(vm, subject);
        return node->operation == OPERATOR_SUBTRACT ? subject : value_negate(vm, subject);
    }
}

static Value evaluate_logic(Vm *vm, Frame *frame, const Node *node) {
    Value first = evaluate(vm, frame, node->condition ? node->condition : node->subject);
    bool truth = value_is_true(first);
    if (node->kind == NODE_NOT) {
        return value_bool(!truth);
    }
    if (node->kind != NODE_CHOICE && truth == (node->kind == NODE_OR)) {
        return first;
    }
    const Node *chosen = node->kind == NODE_CHOICE && truth ? node->subject : node->operand;
    return chosen ? evaluate(vm, frame, chosen) : UNDEFINED;
}

static Value evaluate_body(Vm *vm, Frame *frame, const Node *node) {
    if (node->kind == NODE_MACRO) {
        Macro *macro = heap_alloc(vm, sizeof *macro, 1);
        macro->frame = value_object(TYPE_INTERNAL, frame);
        macro->definition = node;
        return value_object(TYPE_MACRO, macro);
    }
    Value outer_output = capture_begin(vm);
    scope_enter(vm, frame, node->scope);
    execute(vm, frame, node->body);
    return capture_end(vm, outer_output);
}

static Value evaluate_leaf(Vm *vm, Frame *frame, const Node *node) {
    (void)vm;
    if (node->kind == NODE_CONSTANT) {
        return node->value;
    }
    Value value = read_slot(frame, node->hops, node->slot);
    return is_present(value) ? value : value_undefined(node->value, FLAVOR_PLAIN);
}

Value evaluate(Vm *vm, Frame *frame, const Node *node) {
    static Value (*const evaluators[])(Vm *, Frame *, const Node *) = {
        [NODE_CONSTANT] = evaluate_leaf,    [NODE_NAME] = evaluate_leaf,
        [NODE_LIST] = evaluate_collection,  [NODE_TUPLE] = evaluate_collection,
        [NODE_DICT] = evaluate_collection,  [NODE_ATTRIBUTE] = evaluate_operation,
        [NODE_ITEM] = evaluate_operation,   [NODE_SIGN] = evaluate_operation,
        [NODE_BINARY] = evaluate_operation, [NODE_SLICE] = evaluate_slice,
        [NODE_CALL] = evaluate_call,        [NODE_FILTER] = evaluate_call,
        [NODE_TEST] = evaluate_call,        [NODE_NOT] = evaluate_logic,
        [NODE_AND] = evaluate_logic,        [NODE_OR] = evaluate_logic,
        [NODE_CHOICE] = evaluate_logic,     [NODE_COMPARISON] = evaluate_comparison,
        [NODE_CAPTURE] = evaluate_body,     [NODE_MACRO] = evaluate_body,
    };
    vm_spend(vm, 1);
    vm_check_stack(vm);
    return evaluators[node->kind](vm, frame, node);
}
