// Tags. Several are spelled in terms of others: a macro is an assignment, a call block is a call
// with a `caller` argument, and a filter block is the output of a captured body.
#include "text/jinja/parser.h"
#include "text/jinja/text.h"

static Node *parse_statements(Parser *parser);

static void end_tag(Parser *parser) {
    parser_expect_kind(parser, LEXEME_TAG_END, "'%}'");
}

// Leaves the parser at the name of the tag that stopped it.
static Node *parse_body(Parser *parser) {
    parser_accept(parser, ":");
    end_tag(parser);
    return parse_statements(parser);
}

static Node *parse_body_until(Parser *parser, Node *node, const char *end) {
    node->body = parse_body(parser);
    parser_expect(parser, end);
    return node;
}

static void check_target(Parser *parser, const Node *target) {
    vm_check_stack(parser->vm);
    if (target->kind != NODE_NAME && target->kind != NODE_TUPLE) {
        vm_fail(parser->vm, "only names can be assigned to");
    }
    for (const Node *item = target->items; item; item = item->next) {
        check_target(parser, item);
    }
}

static Node *parse_target(Parser *parser) {
    Node *target = parse_primary(parser);
    check_target(parser, target);
    return target;
}

static Node *parse_name_target(Parser *parser) {
    if (parser->current.kind != LEXEME_NAME) {
        parser_reject(parser, "a name");
    }
    return parse_target(parser);
}

static Node *parse_set_target(Parser *parser) {
    Node *target = parse_target(parser);
    if (target->kind == NODE_NAME && parser_accept(parser, ".")) {
        target = node_new(parser, NODE_ATTRIBUTE, target);
        target->value = parser_expect_kind(parser, LEXEME_NAME, "an attribute's name");
    }
    return target;
}

static Node *parse_filtered_body(Parser *parser, bool begins_with_filter, const char *end) {
    Node *capture = node_new(parser, NODE_CAPTURE, NULL);
    Node *node = begins_with_filter ? parse_filter(parser, capture) : capture;
    while (parser_accept(parser, "|")) {
        node = parse_filter(parser, node);
    }
    parse_body_until(parser, capture, end);
    return node;
}

static Node *parse_set(Parser *parser) {
    Node *node = node_new(parser, NODE_SET, NULL);
    node->target = parse_tuple(parser, parse_set_target);
    node->subject = parser_accept(parser, "=") ? parse_tuple(parser, parse_expression)
                                               : parse_filtered_body(parser, false, "endset");
    return node;
}

static Node *parse_filter_block(Parser *parser) {
    Node *node = node_new(parser, NODE_OUTPUT, NULL);
    node->subject = parse_filtered_body(parser, true, "endfilter");
    return node;
}

static Node *parse_if(Parser *parser) {
    Node *first = NULL;
    Node **link = &first;
    do {
        Node *node = node_new(parser, NODE_IF, NULL);
        node->condition = parse_tuple(parser, parse_or);
        node->body = parse_body(parser);
        *link = node;
        link = &node->otherwise;
    } while (parser_accept(parser, "elif"));
    if (parser_accept(parser, "else")) {
        *link = parse_body(parser);
    }
    parser_expect(parser, "endif");
    return first;
}

static Node *copy_target(Parser *parser, const Node *target) {
    vm_check_stack(parser->vm);
    Node *copy = node_new(parser, target->kind, NULL);
    copy->value = target->value;
    Node **link = &copy->items;
    for (const Node *item = target->items; item; item = item->next) {
        *link = copy_target(parser, item);
        link = &(*link)->next;
    }
    return copy;
}

static Node *parse_for(Parser *parser) {
    Node *node = node_new(parser, NODE_FOR, NULL);
    node->target = parse_tuple(parser, parse_target);
    parser_expect(parser, "in");
    node->subject = parse_tuple(parser, parse_or);
    if (parser_accept(parser, "if")) {
        // The filter has its own variables, because `loop.last` runs it ahead of the body.
        node->operand = node_new(parser, NODE_SELECTOR, NULL);
        node->operand->target = copy_target(parser, node->target);
        node->operand->condition = parse_expression(parser);
    }
    node->is_recursive = parser_accept(parser, "recursive");
    node->body = parse_body(parser);
    if (parser_accept(parser, "else")) {
        node->otherwise = node_new(parser, NODE_BLOCK, NULL);
        node->otherwise->body = parse_body(parser);
    }
    parser_expect(parser, "endfor");
    return node;
}

static Node *parse_with(Parser *parser) {
    Node *node = node_new(parser, NODE_BLOCK, NULL);
    for (Node **link = &node->items; parser->current.kind != LEXEME_TAG_END;) {
        if (node->items) {
            parser_expect(parser, ",");
        }
        *link = node_new(parser, NODE_PARAMETER, NULL);
        (*link)->target = parse_tuple(parser, parse_target);
        parser_expect(parser, "=");
        (*link)->subject = parse_expression(parser);
        link = &(*link)->next;
    }
    return parse_body_until(parser, node, "endwith");
}

// From just after the opening parenthesis.
static void parse_parameters(Parser *parser, Node *macro) {
    bool has_defaults = false;
    for (Node **link = &macro->items; parser_has_item(parser, ")", !macro->items);) {
        *link = node_new(parser, NODE_PARAMETER, NULL);
        (*link)->target = parse_name_target(parser);
        if (parser_accept(parser, "=")) {
            (*link)->subject = parse_expression(parser);
            has_defaults = true;
        } else if (has_defaults) {
            vm_fail(parser->vm, "a parameter without a default follows one with a default");
        }
        link = &(*link)->next;
    }
}

static Node *parse_macro(Parser *parser) {
    Node *node = node_new(parser, NODE_SET, node_new(parser, NODE_MACRO, NULL));
    node->target = parse_name_target(parser);
    node->subject->value = node->target->value;
    parser_expect(parser, "(");
    parse_parameters(parser, node->subject);
    parse_body_until(parser, node->subject, "endmacro");
    return node;
}

static Node *new_caller(Parser *parser) {
    Node *caller = node_new(parser, NODE_MACRO, NULL);
    caller->value = string_literal(parser->vm, "caller");
    return caller;
}

static Node *parse_call_block(Parser *parser) {
    Node *caller = new_caller(parser);
    if (parser_accept(parser, "(")) {
        parse_parameters(parser, caller);
    }
    Node *node = node_new(parser, NODE_OUTPUT, parse_expression(parser));
    if (node->subject->kind != NODE_CALL) {
        vm_fail(parser->vm, "'call' needs a call");
    }
    Node **link = &node->subject->items;
    while (*link) {
        link = &(*link)->next;
    }
    *link = node_new(parser, NODE_KEYWORD, caller);
    (*link)->value = caller->value;
    parse_body_until(parser, caller, "endcall");
    return node;
}

// It marks the assistant's text for training. Here it is only a scope.
static Node *parse_generation(Parser *parser) {
    Node *node = node_new(parser, NODE_OUTPUT, node_new(parser, NODE_CALL, new_caller(parser)));
    parse_body_until(parser, node->subject->subject, "endgeneration");
    return node;
}

static Node *parse_print(Parser *parser) {
    Node *node = node_new(parser, NODE_OUTPUT, parse_expression(parser));
    while (parser_accept(parser, ",")) {
        node->subject = node_new(parser, NODE_BINARY, node->subject);
        node->subject->operation = OPERATOR_CONCATENATE;
        node->subject->operand = parse_expression(parser);
    }
    return node;
}

static Node *parse_break(Parser *parser) {
    return node_new(parser, NODE_BREAK, NULL);
}

static Node *parse_continue(Parser *parser) {
    return node_new(parser, NODE_CONTINUE, NULL);
}

// Jinja2 compiles these, and fails only on reaching one, since it was given no files to load.
static Node *parse_load(Parser *parser) {
    Node *node = node_new(parser, NODE_LOAD, NULL);
    while (parser->current.kind != LEXEME_TAG_END && parser->current.kind != LEXEME_END) {
        parser_advance(parser);
    }
    return node;
}

static Node *parse_tag(Parser *parser) {
    static const struct {
        const char *name;
        Node *(*parse)(Parser *parser);
    } tags[] = {
        {"if", parse_if},
        {"set", parse_set},
        {"for", parse_for},
        {"macro", parse_macro},
        {"call", parse_call_block},
        {"filter", parse_filter_block},
        {"with", parse_with},
        {"generation", parse_generation},
        {"print", parse_print},
        {"break", parse_break},
        {"continue", parse_continue},
        {"include", parse_load},
        {"import", parse_load},
        {"from", parse_load},
        {"extends", parse_load},
    };
    for (size_t i = 0; i < COUNT_OF(tags); i++) {
        if (parser_accept(parser, tags[i].name)) {
            Node *node = tags[i].parse(parser);
            end_tag(parser);
            return node;
        }
    }
    parser_reject(parser, "a supported tag");
}

static bool ends_body(const Lexeme *name) {
    return lexeme_is(name, "else") || lexeme_is(name, "elif") ||
           (name->kind == LEXEME_NAME && slice_starts_with(string_slice(name->value), "end"));
}

static Node *parse_statements(Parser *parser) {
    vm_check_stack(parser->vm);
    Node *first = NULL;
    for (Node **link = &first; parser->current.kind != LEXEME_END;) {
        Lexeme lexeme = parser_advance(parser);
        if (lexeme.kind == LEXEME_TEXT && lexeme.value.length == 0) {
            continue;
        }
        if (lexeme.kind == LEXEME_TEXT) {
            *link = node_new(parser, NODE_OUTPUT, node_constant(parser, lexeme.value));
        } else if (lexeme.kind == LEXEME_OUTPUT_BEGIN) {
            *link = node_new(parser, NODE_OUTPUT, parse_tuple(parser, parse_expression));
            parser_expect_kind(parser, LEXEME_OUTPUT_END, "'}}'");
        } else if (ends_body(&parser->current)) {
            break;
        } else {
            *link = parse_tag(parser);
        }
        (*link)->line = lexeme.line;
        link = &(*link)->next;
    }
    return first;
}

Node *parse_template(Vm *vm, Slice source) {
    Parser parser = {.vm = vm, .lexer = lexer_start(vm, source)};
    parser_advance(&parser);
    parser_advance(&parser);
    Node *root = node_new(&parser, NODE_BLOCK, NULL);
    root->body = parse_statements(&parser);
    if (parser.current.kind != LEXEME_END) {
        vm_fail(vm, "'%.*s' closes nothing", SLICE_ARGS(string_slice(parser.current.value)));
    }
    return root;
}
