// Arrays and objects.
#pragma once

#include "text/grammar/schema/compiler.h"

Rule array_rule(Compiler *compiler, const Terms *terms, Syntax syntax);
Rule object_rule(Compiler *compiler, const Terms *terms, Syntax syntax);
