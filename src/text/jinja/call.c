// Calls of macros, recursive loops and built-in functions.
#include "text/jinja/builtins.h"
#include "text/jinja/interpreter.h"

// Whether a keyword was taken by a parameter, those given by position aside.
static bool names_parameter(Vm *vm, const Node *macro, size_t positional_count, Value keyword) {
    size_t index = 0;
    for (const Node *parameter = macro->items; parameter; parameter = parameter->next) {
        if (index++ >= positional_count && value_equals(vm, parameter->target->value, keyword)) {
            return true;
        }
    }
    return false;
}

static void bind_other_keywords(Vm *vm, Frame *frame, const Node *macro,
                                const Arguments *arguments) {
    const Variable *caller = macro->scope->implicit[IMPLICIT_CALLER];
    const Variable *kwargs = macro->scope->implicit[IMPLICIT_KWARGS];
    if (kwargs) {
        frame->slots[kwargs->slot] = dict_new(vm);
    }
    for (size_t i = 0; i < dict_count(arguments->keywords); i++) {
        Value name = dict_key(arguments->keywords, i);
        Value value = dict_value(arguments->keywords, i);
        if (names_parameter(vm, macro, arguments->positional.length, name)) {
            continue;
        }
        if (caller && string_is(name, "caller")) {
            frame->slots[caller->slot] = value;
        } else if (kwargs) {
            dict_set(vm, frame->slots[kwargs->slot], name, value);
        } else {
            vm_fail(vm, "the macro '%.*s' takes no argument '%.*s' here",
                    SLICE_ARGS(string_slice(macro->value)), SLICE_ARGS(string_slice(name)));
        }
    }
}

static void bind_arguments(Vm *vm, Frame *frame, const Node *macro, const Arguments *arguments) {
    Value positional = arguments->positional;
    size_t count = 0;
    for (const Node *parameter = macro->items; parameter; parameter = parameter->next, count++) {
        frame->slots[parameter->target->slot] =
            count < positional.length ? list_at(positional, count)
                                      : dict_get(vm, arguments->keywords, parameter->target->value);
    }
    const Variable *varargs = macro->scope->implicit[IMPLICIT_VARARGS];
    if (varargs) {
        frame->slots[varargs->slot] =
            list_part(positional, size_min(count, positional.length), positional.length);
    } else if (positional.length > count) {
        vm_fail(vm, "the macro '%.*s' takes at most %zu arguments",
                SLICE_ARGS(string_slice(macro->value)), count);
    }
    bind_other_keywords(vm, frame, macro, arguments);
    for (const Node *parameter = macro->items; parameter; parameter = parameter->next) {
        Value *slot = &frame->slots[parameter->target->slot];
        if (!is_present(*slot) && parameter->subject) {
            *slot = evaluate(vm, frame, parameter->subject);
        }
    }
}

static void run_macro(Vm *vm, const Macro *macro, const Arguments *arguments) {
    const Node *definition = macro->definition;
    Frame *frame = frame_new(vm, definition->scope, macro->frame.frame);
    scope_enter(vm, frame, definition->scope);
    bind_arguments(vm, frame, definition, arguments);
    execute(vm, frame, definition->body);
}

static void run_loop_again(Vm *vm, const Loop *loop, const Arguments *arguments) {
    if (!loop->definition->is_recursive) {
        vm_fail(vm, "only a loop marked 'recursive' can be called");
    }
    if (arguments->positional.length != 1 || is_present(arguments->keywords)) {
        vm_fail(vm, "'loop' takes one argument");
    }
    loop_run(vm, loop->frame.frame->outer.frame, loop->definition,
             list_at(arguments->positional, 0), loop->depth + 1);
}

Value call_value(Vm *vm, Value callee, const Arguments *arguments) {
    if (callee.type == TYPE_FUNCTION) {
        return builtin_call(vm, callee.function->builtin, callee.function->self, arguments);
    }
    if (callee.type != TYPE_MACRO && callee.type != TYPE_LOOP) {
        value_reject(vm, callee, "expected something to call");
    }
    if (++vm->call_depth > JINJA_MAX_CALL_DEPTH) {
        vm_fail(vm, "calls are nested more than %d deep", JINJA_MAX_CALL_DEPTH);
    }
    uint32_t line = vm->line;
    Value outer_output = capture_begin(vm);
    if (callee.type == TYPE_MACRO) {
        run_macro(vm, callee.macro, arguments);
    } else {
        run_loop_again(vm, callee.loop, arguments);
    }
    vm->line = line;
    vm->call_depth--;
    return capture_end(vm, outer_output);
}
