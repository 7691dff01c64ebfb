// Cuts a template into tokens, applying white space control as it goes.
#pragma once

#include "text/jinja/vm.h"

typedef enum {
    LEXEME_END,
    LEXEME_TEXT,
    LEXEME_OUTPUT_BEGIN,
    LEXEME_OUTPUT_END,
    LEXEME_TAG_BEGIN,
    LEXEME_TAG_END,
    LEXEME_NAME,
    LEXEME_SYMBOL,
    LEXEME_STRING,
    LEXEME_NUMBER,
} LexemeKind;

typedef struct {
    LexemeKind kind;
    uint32_t line;
    Value value; // A literal's value; for the others, their text.
} Lexeme;

typedef struct {
    Vm *vm;
    Value source;
    size_t at;
    uint32_t line;
    LexemeKind closer; // What ends the tag that is open, or LEXEME_END outside tags.
    size_t open_brackets;
} Lexer;

Lexer lexer_start(Vm *vm, Slice source);
Lexeme lexer_next(Lexer *lexer);

// Both read the literal that begins `rest`, and set `*size` to its length in the source.
Value literal_read_string(Vm *vm, Value rest, size_t *size);
Value literal_read_number(Vm *vm, Value rest, bool follows_dot, size_t *size);
