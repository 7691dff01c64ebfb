// `enum` and `const`.
#pragma once

#include "text/grammar/schema/compiler.h"

typedef struct {
    const Json *values;
    size_t count;
} Constants;

// The values of the first `const` or `enum`, which other keywords may rule out. False if there is
// none.
bool constants_listed(const Terms *terms, Constants *listed);
bool constants_have(Compiler *compiler, Constants constants, const Json *value);
// Appends a rule for each distinct value that all the terms allow. False if they list none.
bool constants_rules(Compiler *compiler, const Terms *terms, Syntax syntax, Buffer *rules);
// The strings that the terms allow, listed or not.
Language constants_or_strings(Compiler *compiler, const Terms *terms);
