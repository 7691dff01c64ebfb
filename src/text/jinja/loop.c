// `for`, and its `loop` variable.
#include "text/jinja/builtins.h"
#include "text/jinja/interpreter.h"

static bool is_selected(Vm *vm, Loop *loop, Value item) {
    const Node *selector = loop->definition->operand;
    if (!selector) {
        return true;
    }
    if (loop->is_drawing) {
        vm_fail(vm, "a loop's filter uses the loop itself");
    }
    loop->is_drawing = true;
    Frame *frame = loop->frame.frame;
    scope_enter(vm, frame, selector->scope);
    assign(vm, frame, selector->target, item);
    bool selected = value_is_true(evaluate(vm, frame, selector->condition));
    loop->is_drawing = false;
    return selected;
}

// The next item of the source that passes the filter, or absent.
static Value draw(Vm *vm, Loop *loop) {
    Value item;
    do {
        item = value_next(vm, loop->source, &loop->position);
    } while (is_present(item) && !is_selected(vm, loop, item));
    return item;
}

static bool draw_ahead(Vm *vm, Loop *loop) {
    Value item = draw(vm, loop);
    if (is_present(item)) {
        list_append(vm, &loop->drawn, item);
    }
    return is_present(item);
}

static Value peek(Vm *vm, Loop *loop) {
    return loop->drawn.length > 0 || draw_ahead(vm, loop) ? list_at(loop->drawn, 0) : ABSENT;
}

static bool advance(Vm *vm, Loop *loop) {
    Value item;
    if (loop->drawn.length > 0) {
        item = list_at(loop->drawn, 0);
        loop->drawn = list_part(loop->drawn, 1, loop->drawn.length);
    } else if (!is_present(item = draw(vm, loop))) {
        return false;
    }
    loop->previous = loop->current;
    loop->current = item;
    loop->index++;
    return true;
}

size_t loop_length(Vm *vm, Loop *loop) {
    if (!loop->definition->operand && loop->source.type != TYPE_ITERATOR) {
        return value_length(vm, loop->source);
    }
    while (draw_ahead(vm, loop)) {
    }
    return loop->index + loop->drawn.length;
}

static Loop *loop_new(Vm *vm, Frame *frame, const Node *definition, Value iterable) {
    Loop *loop = heap_alloc(vm, sizeof *loop, 6);
    loop->frame = value_object(TYPE_INTERNAL, frame);
    loop->source = iterable;
    loop->drawn = EMPTY_LIST;
    loop->definition = definition;
    return loop;
}

void loop_run(Vm *vm, Frame *frame, const Node *definition, Value iterable, int64_t depth) {
    if (definition->is_recursive) {
        frame = frame_new(vm, definition->scope, frame);
    }
    Loop *loop = loop_new(vm, frame, definition, iterable);
    loop->depth = depth;
    size_t pins = heap_pin_mark(vm);
    // In Jinja2, `else` runs unless some pass reached the end of the body.
    bool has_finished_a_pass = false;
    Jump jump = JUMP_NONE;
    for (vm->line = definition->line; jump != JUMP_BREAK && advance(vm, loop);) {
        scope_enter(vm, frame, definition->scope);
        frame->slots[definition->scope->implicit[IMPLICIT_LOOP]->slot] =
            value_object(TYPE_LOOP, loop);
        assign(vm, frame, definition->target, loop->current);
        execute(vm, frame, definition->body);
        jump = vm->jump;
        vm->jump = JUMP_NONE;
        has_finished_a_pass |= jump == JUMP_NONE;
        vm->line = definition->line;
        heap_unpin(vm, pins);
    }
    if (!has_finished_a_pass) {
        execute(vm, frame, definition->otherwise);
    }
}

static Value method_cycle(Vm *vm, const Call *call) {
    Value choices = call->all.positional;
    if (choices.length == 0) {
        vm_fail(vm, "'cycle' needs an argument");
    }
    return list_at(choices, (call->self.loop->index - 1) % choices.length);
}

static Value method_changed(Vm *vm, const Call *call) {
    Loop *loop = call->self.loop;
    bool has_changed = !value_equals(vm, loop->last_change, call->all.positional);
    loop->last_change = call->all.positional;
    return value_bool(has_changed);
}

Value loop_attribute(Vm *vm, Value value, Value name) {
    static const Builtin methods[] = {
        {"cycle", method_cycle, "*", 0, 0},
        {"changed", method_changed, "*", 0, 0},
        {0},
    };
    Loop *loop = value.loop;
    int64_t index = (int64_t)loop->index;
    // Each counter has a twin, such as index0, that is one less.
    bool from_zero = slice_ends_with(string_slice(name), "0");
    Value counter = string_part(name, 0, name.length - from_zero);
    if (string_is(counter, "index")) {
        return value_int(index - from_zero);
    }
    if (string_is(counter, "revindex")) {
        return value_int((int64_t)loop_length(vm, loop) - index + 1 - from_zero);
    }
    if (string_is(counter, "depth")) {
        return value_int(loop->depth - from_zero);
    }
    if (string_is(name, "first")) {
        return value_bool(index == 1);
    }
    if (string_is(name, "last")) {
        return value_bool(!is_present(peek(vm, loop)));
    }
    if (string_is(name, "length")) {
        return value_int((int64_t)loop_length(vm, loop));
    }
    if (string_is(name, "previtem")) {
        return loop->previous;
    }
    if (string_is(name, "nextitem")) {
        return peek(vm, loop);
    }
    const Builtin *method = builtin_search(methods, string_slice(name));
    return method ? function_new(vm, method, value) : ABSENT;
}
