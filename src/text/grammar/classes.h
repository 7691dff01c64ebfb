// The named classes of patterns. ECMAScript and Python disagree on most, so each has a narrow
// reading, which both accept, and a wide one, which holds all that either does.
#pragma once

#include "text/grammar/characters.h"

// For '.', and for 'd', 's' and 'w' in either case.
CharacterSet class_named(GrammarBuilder *builder, char name, bool is_wide);
// A general category, such as "L" or "Nd". Fails if there is none of that name.
CharacterSet class_of_category(GrammarBuilder *builder, Slice name);
