// What the parsers of expressions and of statements share.
#pragma once

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

typedef struct {
    Vm *vm;
    Lexer lexer;
    Lexeme current;
    Lexeme ahead;
} Parser;

Lexeme parser_advance(Parser *parser);
// `text` is a name or a symbol.
bool lexeme_is(const Lexeme *lexeme, const char *text);
bool parser_accept(Parser *parser, const char *text);
void parser_expect(Parser *parser, const char *text);
Value parser_expect_kind(Parser *parser, LexemeKind kind, const char *description);
_Noreturn void parser_reject(Parser *parser, const char *expected);
// In a list with commas that ends with `closer`, moves to the next item or past the end.
bool parser_has_item(Parser *parser, const char *closer, bool is_first);

Node *node_new(Parser *parser, NodeKind kind, Node *subject);
Node *node_constant(Parser *parser, Value value);

Node *parse_primary(Parser *parser);
Node *parse_expression(Parser *parser);
// The same without `a if b else c`.
Node *parse_or(Parser *parser);
// One item, or a tuple if there is a comma.
Node *parse_tuple(Parser *parser, Node *(*parse_item)(Parser *parser));
// The name and arguments after a bar.
Node *parse_filter(Parser *parser, Node *subject);
