// Lengths, patterns and formats.
#pragma once

#include "text/grammar/schema/compiler.h"

Language string_language(Compiler *compiler, const Terms *terms);
bool language_has(Compiler *compiler, Language language, Slice text);
