// Jinja's scoping, which is decided when compiling. A scope is a loop's body, a macro or a block;
// `if` makes none. A name assigned anywhere in a scope is its own throughout. It starts as a copy
// of the outer variable; failing that as the global, if it is read first or assigned under an `if`;
// and otherwise undefined. So each scope takes two passes: one declares, and the next binds.
#include "text/jinja/builtins.h"
#include "text/jinja/syntax.h"

typedef struct {
    Vm *vm;
    Value visible; // A dict from a name to its innermost Variable, or to none.
    Value globals;
} Resolver;

// Where in the template a node stands.
typedef struct {
    Scope *scope;
    bool is_conditional; // Under an `if` of this scope.
    bool can_break;
    bool is_in_loop;
} Place;

static const char *const IMPLICIT_NAMES[] = {"loop", "caller", "varargs", "kwargs"};

static Variable *find_variable(Resolver *resolver, Value name) {
    Value found = dict_get(resolver->vm, resolver->visible, name);
    return is_set(found) ? (Variable *)found.object : NULL;
}

static uint32_t global_number(Resolver *resolver, Value name) {
    Value number = value_or(dict_get(resolver->vm, resolver->globals, name),
                            value_int((int64_t)dict_count(resolver->globals)));
    dict_set(resolver->vm, resolver->globals, name, number);
    return (uint32_t)number.integer;
}

static Variable *declare(Resolver *resolver, Scope *scope, Value name, Initial initial) {
    Variable *outer = find_variable(resolver, name);
    if (outer && outer->scope == scope) {
        return outer;
    }
    Variable *variable = vm_alloc(resolver->vm, sizeof *variable);
    *variable = (Variable){
        .next = scope->variables,
        .name = name,
        .slot = scope->frame_owner->frame_size++,
        .initial = initial,
        .scope = scope,
        .shadowed = outer ? value_object(TYPE_INTERNAL, outer) : NONE,
    };
    if (outer && initial != INITIAL_PARAMETER) {
        variable->initial = INITIAL_OUTER;
        variable->hops = scope->frame_depth - outer->scope->frame_depth;
        variable->source = outer->slot;
    } else if (initial == INITIAL_GLOBAL) {
        variable->source = global_number(resolver, name);
    }
    scope->variables = variable;
    dict_set(resolver->vm, resolver->visible, name, value_object(TYPE_INTERNAL, variable));
    return variable;
}

static void declare_uses(Resolver *resolver, Place place, const Node *list);

static void declare_target(Resolver *resolver, Place place, const Node *target, Initial initial) {
    vm_check_stack(resolver->vm);
    if (target->kind == NODE_NAME) {
        if (place.is_in_loop && string_is(target->value, "loop")) {
            resolver->vm->line = target->line;
            vm_fail(resolver->vm, "'loop' cannot be assigned inside a loop");
        }
        declare(resolver, place.scope, target->value, initial);
    }
    declare_uses(resolver, place, target->subject);
    for (const Node *item = target->items; item; item = item->next) {
        declare_target(resolver, place, item, initial);
    }
}

static void declare_branches(Resolver *resolver, Place place, const Node *node) {
    place.is_conditional = true;
    for (; node; node = node_elif(node)) {
        declare_uses(resolver, place, node->condition);
        declare_uses(resolver, place, node->body);
        declare_uses(resolver, place, node_elif(node) ? NULL : node->otherwise);
    }
}

// Declares what a list of nodes reads and assigns, outside the scopes that they open.
static void declare_uses(Resolver *resolver, Place place, const Node *list) {
    vm_check_stack(resolver->vm);
    for (const Node *node = list; node; node = node->next) {
        resolver->vm->line = node->line;
        if (node->kind == NODE_NAME && !find_variable(resolver, node->value)) {
            declare(resolver, place.scope, node->value, INITIAL_GLOBAL);
        } else if (node->kind == NODE_IF) {
            declare_branches(resolver, place, node);
        } else if (node->kind == NODE_FOR) {
            declare_uses(resolver, place, node->subject);
        } else if (node->kind != NODE_MACRO && node->kind != NODE_CAPTURE) {
            declare_uses(resolver, place, node->condition);
            declare_uses(resolver, place, node->subject);
            declare_uses(resolver, place, node->operand);
            declare_uses(resolver, place, node->items);
        }
        if (node->kind == NODE_SET) {
            declare_target(resolver, place, node->target,
                           place.is_conditional ? INITIAL_GLOBAL : INITIAL_UNDEFINED);
        }
    }
}

typedef enum {
    USE_NONE,
    USE_READ,
    USE_ASSIGNED,
} Use;

// How a name first appears, inner scopes included.
static Use first_use(Vm *vm, const Node *list, const char *name, Use use) {
    vm_check_stack(vm);
    for (const Node *node = list; node; node = node->next) {
        vm_spend(vm, 1);
        if (node->kind == NODE_NAME && string_is(node->value, name)) {
            return use;
        }
        for (size_t i = 0; i < NODE_CHILD_COUNT; i++) {
            const Node *child = node->children[i];
            Use found = child
                            ? first_use(vm, child, name, child == node->target ? USE_ASSIGNED : use)
                            : USE_NONE;
            if (found != USE_NONE) {
                return found;
            }
        }
    }
    return USE_NONE;
}

static void declare_implicit(Resolver *resolver, Scope *scope, Implicit which) {
    Value name = string_literal(resolver->vm, IMPLICIT_NAMES[which]);
    const Variable *explicit = find_variable(resolver, name);
    if (!explicit || explicit->scope != scope) {
        scope->implicit[which] = declare(resolver, scope, name, INITIAL_PARAMETER);
    }
}

static Scope *new_scope(Resolver *resolver, Scope *outer, bool owns_frame) {
    Scope *scope = vm_alloc(resolver->vm, sizeof *scope);
    scope->frame_owner = owns_frame ? scope : outer->frame_owner;
    scope->frame_depth = outer->frame_depth + owns_frame;
    return scope;
}

static void bind(Resolver *resolver, Place place, Node *list);

// `node->scope` is new, and `place` is inside it.
static void bind_scope(Resolver *resolver, Place place, Node *node) {
    place.scope = node->scope;
    place.is_conditional = false;
    if (node->target) {
        declare_target(resolver, place, node->target, INITIAL_PARAMETER);
    }
    for (const Node *parameter = node->items; parameter; parameter = parameter->next) {
        declare_target(resolver, (Place){.scope = node->scope}, parameter->target,
                       INITIAL_PARAMETER);
    }
    if (node->kind == NODE_FOR) {
        declare_implicit(resolver, node->scope, IMPLICIT_LOOP);
    }
    for (Implicit i = IMPLICIT_CALLER; node->kind == NODE_MACRO && i < IMPLICIT_COUNT; i++) {
        if (first_use(resolver->vm, node->body, IMPLICIT_NAMES[i], USE_READ) == USE_READ) {
            declare_implicit(resolver, node->scope, i);
        }
    }
    declare_uses(resolver, place, node->kind == NODE_MACRO ? node->items : node->condition);
    declare_uses(resolver, place, node->body);

    for (Node *parameter = node->items; parameter; parameter = parameter->next) {
        bind(resolver, place, parameter->target);
        bind(resolver, place, node->kind == NODE_MACRO ? parameter->subject : NULL);
    }
    bind(resolver, place, node->target);
    bind(resolver, place, node->condition);
    bind(resolver, place, node->body);
    for (const Variable *variable = node->scope->variables; variable; variable = variable->next) {
        dict_set(resolver->vm, resolver->visible, variable->name, variable->shadowed);
    }
}

static void bind_loop(Resolver *resolver, Place place, Node *node) {
    bind(resolver, place, node->subject);
    place.is_in_loop = true;
    if (node->is_recursive) {
        place.scope = new_scope(resolver, place.scope, true);
        place.can_break = false;
    }
    bind(resolver, place, node->operand);
    bind(resolver, place, node->otherwise);
    node->scope = new_scope(resolver, place.scope, false);
    place.can_break = true;
    bind_scope(resolver, place, node);
}

static void bind_block(Resolver *resolver, Place place, Node *node) {
    for (Node *item = node->items; item && node->kind == NODE_BLOCK; item = item->next) {
        bind(resolver, place, item->subject);
    }
    node->scope = new_scope(resolver, place.scope, node->kind == NODE_MACRO);
    place.can_break &= node->kind != NODE_MACRO;
    bind_scope(resolver, place, node);
}

static void bind_branches(Resolver *resolver, Place place, Node *node) {
    place.is_conditional = true;
    for (; node; node = node_elif(node)) {
        bind(resolver, place, node->condition);
        bind(resolver, place, node->body);
        bind(resolver, place, node_elif(node) ? NULL : node->otherwise);
    }
}

static void bind_plain(Resolver *resolver, Place place, Node *node) {
    Vm *vm = resolver->vm;
    if (node->kind == NODE_NAME) {
        const Variable *variable = find_variable(resolver, node->value);
        node->hops = place.scope->frame_depth - variable->scope->frame_depth;
        node->slot = variable->slot;
    } else if (node->kind == NODE_FILTER || node->kind == NODE_TEST) {
        // Under a condition, an unknown name fails only if it is reached.
        BuiltinKind kind = node->kind == NODE_FILTER ? BUILTIN_FILTER : BUILTIN_TEST;
        node->builtin = place.is_conditional ? builtin_find(kind, string_slice(node->value))
                                             : builtin_require(vm, kind, node->value);
    } else if ((node->kind == NODE_BREAK || node->kind == NODE_CONTINUE) && !place.can_break) {
        vm_fail(vm, "'%s' is outside a loop", node->kind == NODE_BREAK ? "break" : "continue");
    }
    place.is_conditional |= node->kind == NODE_CHOICE;
    for (size_t i = 0; i < NODE_CHILD_COUNT; i++) {
        bind(resolver, place, node->children[i]);
    }
}

static void bind(Resolver *resolver, Place place, Node *list) {
    vm_check_stack(resolver->vm);
    for (Node *node = list; node; node = node->next) {
        resolver->vm->line = node->line;
        switch (node->kind) {
        case NODE_FOR:
            bind_loop(resolver, place, node);
            break;
        case NODE_IF:
            bind_branches(resolver, place, node);
            break;
        case NODE_MACRO:
        case NODE_CAPTURE:
        case NODE_SELECTOR:
        case NODE_BLOCK:
            bind_block(resolver, place, node);
            break;
        default:
            bind_plain(resolver, place, node);
        }
    }
}

Program resolve_names(Vm *vm, Node *root) {
    Resolver resolver = {.vm = vm, .visible = dict_new(vm), .globals = dict_new(vm)};
    root->scope = new_scope(&resolver, &(Scope){0}, true);
    bind_scope(&resolver, (Place){0}, root);
    return (Program){root, resolver.globals};
}
