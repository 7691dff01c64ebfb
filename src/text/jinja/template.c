// The public calls.
#include "text/jinja.h"

#include "text/jinja/builtins.h"
#include "text/jinja/interpreter.h"

struct JinjaTemplate {
    Vm owner; // Its frozen heap holds the tree and the constants.
    Program program;
};

typedef struct {
    Slice source;
    Program *program;
} Compilation;

typedef struct {
    const Program *program;
    const JinjaInput *input;
} Rendering;

static void compile(Vm *vm, void *context) {
    const Compilation *compilation = context;
    *compilation->program = resolve_names(vm, parse_template(vm, compilation->source));
    heap_freeze(vm);
}

JinjaTemplate *jinja_compile(Budget *budget, Slice source, Error *error) {
    if (source.length > JINJA_MAX_SOURCE) {
        error_format(error, ERROR_INVALID, "a template can have at most %zu KiB",
                     JINJA_MAX_SOURCE / KIB);
        return NULL;
    }
    JinjaTemplate *template = budget_alloc(budget, sizeof *template, error);
    if (!template) {
        return NULL;
    }
    vm_init(&template->owner, budget, JINJA_DEFAULT_LIMITS);
    if (!vm_protect(&template->owner, compile, &(Compilation){source, &template->program}, error)) {
        jinja_free(template);
        return NULL;
    }
    return template;
}

void jinja_free(JinjaTemplate *template) {
    if (template) {
        vm_free(&template->owner);
        budget_free(template);
    }
}

static Value find_global(Vm *vm, const JinjaInput *input, Slice name) {
    for (size_t i = input->variable_count; i-- > 0;) {
        if (slice_equal(input->variables[i].name, name)) {
            return value_from_variable(vm, &input->variables[i]);
        }
    }
    const Builtin *function = builtin_search(GLOBAL_FUNCTIONS, name);
    return function ? function_new(vm, function, ABSENT) : ABSENT;
}

static void render(Vm *vm, void *context) {
    const Rendering *rendering = context;
    Value names = rendering->program->globals;
    vm->now = rendering->input->now;
    vm->globals = EMPTY_LIST;
    for (size_t i = 0; i < dict_count(names); i++) {
        list_append(vm, &vm->globals,
                    find_global(vm, rendering->input, string_slice(dict_key(names, i))));
    }
    heap_freeze(vm);
    const Node *root = rendering->program->root;
    execute(vm, frame_new(vm, root->scope, NULL), root);
}

// Returns how many there are. `spans` may be NULL.
static size_t list_spans(Value text, JinjaSpan *spans) {
    size_t count = 0;
    for (JinjaSpan span = {0}; span.end < text.length;) {
        span = string_span_at(text, span.end);
        if (span.origin != JINJA_FROM_TEMPLATE && spans) {
            spans[count] = span;
        }
        count += span.origin != JINJA_FROM_TEMPLATE;
    }
    return count;
}

static bool export_output(Value text, Arena *arena, JinjaOutput *output, Error *error) {
    char *bytes = arena_copy(arena, string_slice(text).bytes, text.length, error);
    JinjaSpan *spans =
        bytes ? arena_alloc(arena, list_spans(text, NULL) * sizeof *spans, error) : NULL;
    if (!spans) {
        return false;
    }
    *output = (JinjaOutput){{bytes, text.length}, spans, list_spans(text, spans)};
    return true;
}

bool jinja_render(const JinjaTemplate *template, const JinjaInput *input, Arena *arena,
                  JinjaOutput *output, Error *error) {
    Vm vm;
    vm_init(&vm, arena->budget, input->limits);
    bool ok = vm_protect(&vm, render, &(Rendering){&template->program, input}, error) &&
              export_output(vm.output, arena, output, error);
    vm_free(&vm);
    return ok;
}
