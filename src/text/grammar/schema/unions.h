// `anyOf` and `oneOf`.
#pragma once

#include "text/grammar/schema/compiler.h"

// A choice among the branches of the terms' first union. A `oneOf` is refused unless what is
// written for one branch surely fails the others.
Rule union_rule(Compiler *compiler, const Terms *terms, Syntax syntax);
