#include "text/jinja/parser.h"

#include "text/jinja/string_tools.h"

Lexeme parser_advance(Parser *parser) {
    Lexeme taken = parser->current;
    parser->current = parser->ahead;
    parser->ahead = lexer_next(&parser->lexer);
    parser->vm->line = parser->current.line;
    return taken;
}

bool lexeme_is(const Lexeme *lexeme, const char *text) {
    return (lexeme->kind == LEXEME_NAME || lexeme->kind == LEXEME_SYMBOL) &&
           string_is(lexeme->value, text);
}

bool parser_accept(Parser *parser, const char *text) {
    bool matches = lexeme_is(&parser->current, text);
    if (matches) {
        parser_advance(parser);
    }
    return matches;
}

static _Noreturn void reject(Parser *parser, const char *expected, const char *quote) {
    const Lexeme *found = &parser->current;
    if (found->kind == LEXEME_END || found->kind == LEXEME_NUMBER) {
        vm_fail(parser->vm, "expected %s%s%s, not %s", quote, expected, quote,
                found->kind == LEXEME_END ? "the end of the template" : "a number");
    }
    Value text = string_strip(parser->vm, found->value, ABSENT, SIDE_RIGHT);
    vm_fail(parser->vm, "expected %s%s%s, not '%.*s'", quote, expected, quote,
            SLICE_ARGS(string_slice(text)));
}

void parser_reject(Parser *parser, const char *expected) {
    reject(parser, expected, "");
}

void parser_expect(Parser *parser, const char *text) {
    if (!parser_accept(parser, text)) {
        reject(parser, text, "'");
    }
}

Value parser_expect_kind(Parser *parser, LexemeKind kind, const char *description) {
    if (parser->current.kind != kind) {
        parser_reject(parser, description);
    }
    return parser_advance(parser).value;
}

bool parser_has_item(Parser *parser, const char *closer, bool is_first) {
    if (is_first || parser_accept(parser, ",")) {
        return !parser_accept(parser, closer);
    }
    parser_expect(parser, closer);
    return false;
}

Node *node_new(Parser *parser, NodeKind kind, Node *subject) {
    Node *node = vm_alloc(parser->vm, sizeof *node);
    node->kind = kind;
    node->line = parser->current.line;
    node->subject = subject;
    return node;
}

Node *node_constant(Parser *parser, Value value) {
    Node *node = node_new(parser, NODE_CONSTANT, NULL);
    node->value = value;
    return node;
}
