// How each syntax writes strings, keys, containers and constants.
#pragma once

#include "text/grammar/schema/compiler.h"

// That of the values inside an array or an object.
Syntax notation_within(Syntax syntax);

Rule notation_string(Compiler *compiler, Syntax syntax, Language language);
// A member with this key, or with any key of a language.
Rule notation_member(Compiler *compiler, Syntax syntax, Slice key, Rule value);
Rule notation_any_member(Compiler *compiler, Syntax syntax, Language keys, Rule value);
Rule notation_separator(Compiler *compiler, Syntax syntax);
// `contents` is at least one item or member.
Rule notation_container(Compiler *compiler, Syntax syntax, JsonType type, Rule contents,
                        bool may_be_empty);
Rule notation_constant(Compiler *compiler, Syntax syntax, const Json *value);
