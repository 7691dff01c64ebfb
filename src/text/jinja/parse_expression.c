// Expressions, from the tightest binding to the loosest.
#include "text/jinja/parser.h"
#include "text/jinja/text.h"

static Node *parse_name(Parser *parser) {
    Node *node = node_new(parser, NODE_CONSTANT, NULL);
    Value name = parser_advance(parser).value;
    if (string_is(name, "true") || string_is(name, "True")) {
        node->value = value_bool(true);
    } else if (string_is(name, "false") || string_is(name, "False")) {
        node->value = value_bool(false);
    } else if (string_is(name, "none") || string_is(name, "None")) {
        node->value = NONE;
    } else {
        node->kind = NODE_NAME;
        node->value = name;
    }
    return node;
}

static Node *parse_collection(Parser *parser, NodeKind kind, const char *closer) {
    Node *node = node_new(parser, kind, NULL);
    for (Node **link = &node->items; parser_has_item(parser, closer, link == &node->items);) {
        *link = parse_expression(parser);
        link = &(*link)->next;
        if (kind == NODE_DICT) {
            parser_expect(parser, ":");
            *link = parse_expression(parser);
            link = &(*link)->next;
        }
    }
    return node;
}

Node *parse_primary(Parser *parser) {
    vm_check_stack(parser->vm);
    if (parser->current.kind == LEXEME_NAME) {
        return parse_name(parser);
    }
    if (parser->current.kind == LEXEME_NUMBER) {
        return node_constant(parser, parser_advance(parser).value);
    }
    if (parser->current.kind == LEXEME_STRING) {
        Node *node = node_constant(parser, EMPTY_STRING);
        while (parser->current.kind == LEXEME_STRING) {
            string_append(parser->vm, &node->value, parser_advance(parser).value);
        }
        return node;
    }
    if (parser_accept(parser, "[")) {
        return parse_collection(parser, NODE_LIST, "]");
    }
    if (parser_accept(parser, "{")) {
        return parse_collection(parser, NODE_DICT, "}");
    }
    if (!parser_accept(parser, "(")) {
        parser_reject(parser, "an expression");
    }
    Node *node = lexeme_is(&parser->current, ")") ? node_new(parser, NODE_TUPLE, NULL)
                                                  : parse_tuple(parser, parse_expression);
    parser_expect(parser, ")");
    return node;
}

static Node *parse_argument(Parser *parser) {
    if (parser->current.kind == LEXEME_NAME && lexeme_is(&parser->ahead, "=")) {
        Node *node = node_new(parser, NODE_KEYWORD, NULL);
        node->value = parser_advance(parser).value;
        parser_advance(parser);
        node->subject = parse_expression(parser);
        return node;
    }
    if (parser_accept(parser, "*")) {
        return node_new(parser, NODE_SPREAD, parse_expression(parser));
    }
    if (parser_accept(parser, "**")) {
        return node_new(parser, NODE_SPREAD_DICT, parse_expression(parser));
    }
    return parse_expression(parser);
}

// From just after the opening parenthesis.
static Node *parse_arguments(Parser *parser, Node *call) {
    bool positions_ended = false;
    for (Node **link = &call->items; parser_has_item(parser, ")", link == &call->items);) {
        *link = parse_argument(parser);
        bool is_positional = (*link)->kind < NODE_KEYWORD || (*link)->kind > NODE_SPREAD_DICT;
        if (is_positional && positions_ended) {
            vm_fail(parser->vm, "a positional argument follows a keyword argument");
        }
        positions_ended = !is_positional;
        link = &(*link)->next;
    }
    return call;
}

static Node *parse_bound(Parser *parser) {
    bool is_empty = lexeme_is(&parser->current, ":") || lexeme_is(&parser->current, "]");
    return is_empty ? node_constant(parser, NONE) : parse_expression(parser);
}

static Node *parse_subscript(Parser *parser, Node *subject) {
    Node *node = node_new(parser, NODE_ITEM, subject);
    Node *first = parse_bound(parser);
    if (parser_accept(parser, ":")) {
        node->kind = NODE_SLICE;
        node->items = first;
        first->next = parse_bound(parser);
        first->next->next =
            parser_accept(parser, ":") ? parse_bound(parser) : node_constant(parser, NONE);
    } else if (parser_accept(parser, ",")) {
        node->operand = parse_collection(parser, NODE_TUPLE, "]");
        first->next = node->operand->items;
        node->operand->items = first;
        return node;
    } else {
        node->operand = first;
    }
    parser_expect(parser, "]");
    return node;
}

static Node *parse_member(Parser *parser, Node *subject) {
    Node *node = node_new(parser, NODE_ATTRIBUTE, subject);
    if (parser->current.value.type == TYPE_INT) {
        node->kind = NODE_ITEM;
        node->operand = parse_primary(parser);
    } else {
        node->value = parser_expect_kind(parser, LEXEME_NAME, "an attribute's name");
    }
    return node;
}

static Node *parse_postfix(Parser *parser, Node *node) {
    for (;;) {
        if (parser_accept(parser, ".")) {
            node = parse_member(parser, node);
        } else if (parser_accept(parser, "[")) {
            node = parse_subscript(parser, node);
        } else if (parser_accept(parser, "(")) {
            node = parse_arguments(parser, node_new(parser, NODE_CALL, node));
        } else {
            return node;
        }
    }
}

static Node *parse_builtin_name(Parser *parser, NodeKind kind, Node *subject) {
    Node *node = node_new(parser, kind, subject);
    node->value = parser_expect_kind(parser, LEXEME_NAME, "the name of a filter or a test");
    while (lexeme_is(&parser->current, ".")) {
        string_append(parser->vm, &node->value, parser_advance(parser).value);
        string_append(parser->vm, &node->value, parser_expect_kind(parser, LEXEME_NAME, "a name"));
    }
    return node;
}

Node *parse_filter(Parser *parser, Node *subject) {
    Node *node = parse_builtin_name(parser, NODE_FILTER, subject);
    return parser_accept(parser, "(") ? parse_arguments(parser, node) : node;
}

// A test takes one argument without parentheses: `x is divisibleby 3`.
static bool begins_bare_argument(const Lexeme *lexeme) {
    if (lexeme->kind == LEXEME_NAME) {
        return !lexeme_is(lexeme, "else") && !lexeme_is(lexeme, "or") && !lexeme_is(lexeme, "and");
    }
    return lexeme->kind == LEXEME_STRING || lexeme->kind == LEXEME_NUMBER ||
           lexeme_is(lexeme, "[") || lexeme_is(lexeme, "{");
}

static Node *parse_test(Parser *parser, Node *subject) {
    bool is_negated = parser_accept(parser, "not");
    Node *node = parse_builtin_name(parser, NODE_TEST, subject);
    if (parser_accept(parser, "(")) {
        parse_arguments(parser, node);
    } else if (lexeme_is(&parser->current, "is")) {
        vm_fail(parser->vm, "tests cannot be chained with 'is'");
    } else if (begins_bare_argument(&parser->current)) {
        node->items = parse_postfix(parser, parse_primary(parser));
    }
    return is_negated ? node_new(parser, NODE_NOT, node) : node;
}

static bool accept_operator(Parser *parser, Operator first, Operator last, Operator *found) {
    for (*found = first; *found <= last; ++*found) {
        if (parser_accept(parser, operator_symbol(*found))) {
            return true;
        }
    }
    return false;
}

static Node *parse_signed(Parser *parser) {
    vm_check_stack(parser->vm);
    Operator sign;
    if (!accept_operator(parser, OPERATOR_ADD, OPERATOR_SUBTRACT, &sign)) {
        return parse_postfix(parser, parse_primary(parser));
    }
    Node *node = node_new(parser, NODE_SIGN, parse_signed(parser));
    node->operation = sign;
    return node;
}

static Node *parse_filtered(Parser *parser) {
    for (Node *node = parse_signed(parser);;) {
        if (parser_accept(parser, "|")) {
            node = parse_filter(parser, node);
        } else if (parser_accept(parser, "is")) {
            node = parse_test(parser, node);
        } else if (parser_accept(parser, "(")) {
            node = parse_arguments(parser, node_new(parser, NODE_CALL, node));
        } else {
            return node;
        }
    }
}

// Unlike Python's, ** groups from the left and binds more loosely than a sign.
static Node *parse_arithmetic(Parser *parser, size_t level) {
    static const Operator levels[][2] = {
        {OPERATOR_ADD, OPERATOR_SUBTRACT},
        {OPERATOR_CONCATENATE, OPERATOR_CONCATENATE},
        {OPERATOR_MULTIPLY, OPERATOR_MODULO},
        {OPERATOR_POWER, OPERATOR_POWER},
    };
    if (level == COUNT_OF(levels)) {
        return parse_filtered(parser);
    }
    Node *node = parse_arithmetic(parser, level + 1);
    for (Operator found; accept_operator(parser, levels[level][0], levels[level][1], &found);) {
        node = node_new(parser, NODE_BINARY, node);
        node->operation = found;
        node->operand = parse_arithmetic(parser, level + 1);
    }
    return node;
}

static bool accept_relation(Parser *parser, Operator *found) {
    if (lexeme_is(&parser->ahead, "in") && parser_accept(parser, "not")) {
        *found = OPERATOR_NOT_IN;
        return parser_accept(parser, "in");
    }
    return accept_operator(parser, OPERATOR_EQUAL, OPERATOR_IN, found);
}

static Node *parse_comparison(Parser *parser) {
    Node *subject = parse_arithmetic(parser, 0);
    Node *relations = NULL;
    Node **link = &relations;
    for (Operator found; accept_relation(parser, &found); link = &(*link)->next) {
        *link = node_new(parser, NODE_RELATION, NULL);
        (*link)->operation = found;
        (*link)->operand = parse_arithmetic(parser, 0);
    }
    if (!relations) {
        return subject;
    }
    Node *node = node_new(parser, NODE_COMPARISON, subject);
    node->items = relations;
    return node;
}

static Node *parse_not(Parser *parser) {
    vm_check_stack(parser->vm);
    return parser_accept(parser, "not") ? node_new(parser, NODE_NOT, parse_not(parser))
                                        : parse_comparison(parser);
}

static Node *parse_and(Parser *parser) {
    Node *node = parse_not(parser);
    while (parser_accept(parser, "and")) {
        node = node_new(parser, NODE_AND, node);
        node->operand = parse_not(parser);
    }
    return node;
}

Node *parse_or(Parser *parser) {
    Node *node = parse_and(parser);
    while (parser_accept(parser, "or")) {
        node = node_new(parser, NODE_OR, node);
        node->operand = parse_and(parser);
    }
    return node;
}

Node *parse_expression(Parser *parser) {
    Node *node = parse_or(parser);
    while (parser_accept(parser, "if")) {
        node = node_new(parser, NODE_CHOICE, node);
        node->condition = parse_or(parser);
        node->operand = parser_accept(parser, "else") ? parse_expression(parser) : NULL;
    }
    return node;
}

static bool ends_tuple(const Lexeme *lexeme) {
    return lexeme->kind == LEXEME_OUTPUT_END || lexeme->kind == LEXEME_TAG_END ||
           lexeme_is(lexeme, ")");
}

Node *parse_tuple(Parser *parser, Node *(*parse_item)(Parser *parser)) {
    Node *last = parse_item(parser);
    if (!lexeme_is(&parser->current, ",")) {
        return last;
    }
    Node *tuple = node_new(parser, NODE_TUPLE, NULL);
    tuple->items = last;
    while (parser_accept(parser, ",") && !ends_tuple(&parser->current)) {
        last->next = parse_item(parser);
        last = last->next;
    }
    return tuple;
}
