#include "text/grammar/schema/compiler.h"

#include "base/checked.h"
#include "text/grammar/liveness.h"
#include "text/grammar/schema/constants.h"
#include "text/grammar/schema/containers.h"
#include "text/grammar/schema/notation.h"
#include "text/grammar/schema/numbers.h"
#include "text/grammar/schema/string_limits.h"
#include "text/grammar/schema/terms.h"
#include "text/grammar/schema/unions.h"

typedef struct {
    Terms terms;
    Syntax syntax;
    Slice property;
    Rule call;
} Task;

static Task *task_at(const Compiler *compiler, size_t index) {
    return (Task *)compiler->tasks.bytes + index;
}

static uint32_t find_task(Compiler *compiler, const Terms *terms, Syntax syntax) {
    uintptr_t key[2 * MOST_TERMS + 1] = {(uintptr_t)terms->excluded << 8 | syntax};
    size_t count = 1;
    for (size_t i = 0; i < terms->schema_count; i++) {
        key[count++] = (uintptr_t)terms->schemas[i];
    }
    for (size_t i = 0; i < terms->union_count; i++) {
        key[count++] = (uintptr_t)terms->unions[i];
    }
    return builder_intern(compiler->builder, &compiler->seen, key, count * sizeof *key);
}

Rule compiler_value(Compiler *compiler, const Terms *terms, Syntax syntax, Slice property) {
    GrammarBuilder *builder = compiler->builder;
    uint32_t index = find_task(compiler, terms, syntax);
    if (index == compiler->tasks.length / sizeof(Task) && builder_spend(builder, sizeof(Task))) {
        Rule call = builder_add_node(builder, (Node){.kind = NODE_CALL, .data = RULE_NEVER});
        buffer_append(&compiler->tasks, &(Task){*terms, syntax, property, call}, sizeof(Task));
    }
    return builder_check(builder, &compiler->tasks) ? task_at(compiler, index)->call : RULE_NEVER;
}

static void add_types(Compiler *compiler, const Terms *terms, Syntax syntax, Buffer *rules) {
    GrammarBuilder *builder = compiler->builder;
    Types types = terms_likely_types(terms);
    if (types & TYPE_NULL) {
        words_push(rules, builder_literal(builder, "null"));
    }
    if (types & TYPE_BOOLEAN) {
        words_push(rules, builder_literal(builder, "true"));
        words_push(rules, builder_literal(builder, "false"));
    }
    if (types & TYPE_INTEGER) { // Fractions never come alone, since 1.0 is an integer.
        words_push(rules, number_rule(compiler, terms, !(types & TYPE_FRACTION)));
    }
    if (types & TYPE_STRING) {
        words_push(rules, notation_string(compiler, syntax, string_language(compiler, terms)));
    }
    if (types & TYPE_ARRAY) {
        words_push(rules, array_rule(compiler, terms, syntax));
    }
    if (types & TYPE_OBJECT) {
        words_push(rules, object_rule(compiler, terms, syntax));
    }
}

static Rule compile(Compiler *compiler, const Terms *terms, Syntax syntax) {
    for (size_t i = 0; i < terms->schema_count; i++) {
        builder_spend(compiler->builder, 32 * terms->schemas[i]->count); // To look up keywords.
    }
    if (terms->excluded == TYPE_ANY || !builder_ok(compiler->builder)) {
        return RULE_NEVER;
    }
    if (terms->union_count > 0) {
        return union_rule(compiler, terms, syntax);
    }
    Buffer rules = {.budget = compiler->builder->budget};
    if (!constants_rules(compiler, terms, syntax, &rules)) {
        add_types(compiler, terms, syntax, &rules);
    }
    return builder_join(compiler->builder, NODE_CHOICE, &rules);
}

static Rule compile_all(Compiler *compiler, SchemaOptions options) {
    static const Syntax SYNTAXES[] = {[NOTATION_JSON] = SYNTAX_JSON,
                                      [NOTATION_GEMMA] = SYNTAX_GEMMA,
                                      [NOTATION_XML] = SYNTAX_XML_PARAMETERS};
    GrammarBuilder *builder = compiler->builder;
    bool is_object = options.is_arguments || options.notation == NOTATION_XML;
    Terms terms = {.excluded = is_object ? TYPE_ANY & ~TYPE_OBJECT : 0};
    terms_add(compiler, &terms, compiler->root);
    Rule root = compiler_value(compiler, &terms, SYNTAXES[options.notation], (Slice){0});
    for (size_t i = 0; i < compiler->seen.count && builder_ok(builder); i++) {
        Task task = *task_at(compiler, i);
        compiler->property = task.property;
        compiler->keyword = NULL;
        Rule rule = compile(compiler, &task.terms, task.syntax);
        builder_node(builder, task.call)->data = rule;
    }
    if (!builder_ok(builder)) {
        return RULE_NEVER;
    }
    compiler->keyword = NULL;
    compiler->property = (Slice){0};
    if (liveness_mark(builder) && !builder_node(builder, root)->is_live) {
        error_format(
            &builder->failure, ERROR_INVALID,
            "no %s satisfies it: check its type, required, enum and bounds, and that each $ref can end",
            is_object ? "object" : "value");
    }
    return root;
}

static void explain(const Compiler *compiler, Error *error) {
    *error = compiler->builder->failure;
    if (error->code == ERROR_MEMORY) {
        return;
    }
    if (compiler->keyword && compiler->property.bytes) {
        error_format_prefix(error, "cannot enforce \"%s\" in the property \"%.*s\"",
                            compiler->keyword, SLICE_ARGS(compiler->property));
    } else if (compiler->keyword) {
        error_format_prefix(error, "cannot enforce \"%s\"", compiler->keyword);
    } else {
        error_format_prefix(error, "cannot enforce the schema");
    }
}

bool grammar_schema(GrammarBuilder *builder, const Json *schema, SchemaOptions options, Rule *rule,
                    Error *error) {
    *rule = RULE_NEVER;
    if (!builder_ok(builder)) {
        *error = builder->failure;
        return false;
    }
    size_t outer_work = builder->work_left;
    size_t work = size_min(WORK_FOR_A_SCHEMA, WORK_FOR_ALL_SCHEMAS - builder->schema_work);
    builder->work_left = work;
    Compiler compiler = {.builder = builder,
                         .root = schema,
                         .any_order = options.is_arguments,
                         .tasks.budget = builder->budget};
    table_init(&compiler.seen, builder->budget);
    Rule root = compile_all(&compiler, options);
    table_free(&compiler.seen);
    buffer_free(&compiler.tasks);
    builder->schema_work += work - builder->work_left;
    builder->work_left = outer_work;
    if (builder_ok(builder)) {
        *rule = root;
        return true;
    }
    explain(&compiler, error);
    if (error->code != ERROR_MEMORY) {
        builder_recover(builder);
    }
    return false;
}
