// Numbers within bounds, and multiples of whole numbers.
#pragma once

#include "text/grammar/schema/compiler.h"

Rule number_rule(Compiler *compiler, const Terms *terms, bool is_integer);
bool number_is_allowed(Compiler *compiler, const Terms *terms, const Json *number);
// Negative, zero or positive. Exact for two integers of 64 bits.
int number_compare(const Json *a, const Json *b);
