// Gathers the schemas that a value must satisfy, and reads their keywords.
#pragma once

#include "text/grammar/schema/compiler.h"

// Adds a schema and all that it refers to, and checks their keywords. NULL adds nothing.
void terms_add(Compiler *compiler, Terms *terms, const Json *schema);

// The keyword of one term. NULL if it is absent or null.
const Json *term_get(const Terms *terms, size_t index, const char *keyword);
// That of the first term which has it.
const Json *terms_find(const Terms *terms, const char *keyword);
// The strictest of a count such as "minItems", or of one such as "maxItems".
uint32_t terms_least(const Terms *terms, const char *keyword);
uint32_t terms_most(const Terms *terms, const char *keyword);

// The types to write. Without a `type`, those that the keywords speak of, if there are any.
Types terms_likely_types(const Terms *terms);
Types type_of(const Json *value);

// As json_get, but the key may hold NUL, and the search is paid for.
const Json *member_find(Compiler *compiler, const Json *object, Slice key);
