// Rearranges messages into ones that a template renders well. A message changes only with those
// next to it, so the start of a growing conversation stays the same, and stays cached.
#pragma once

#include "chat/template_traits.h"

// Replaces the request's messages with ones in `arena`. With the generic syntax they also declare
// the tools, which the request then lacks.
bool history_adapt(const TemplateTraits *traits, ChatRequest *chat, Arena *arena, Error *error);
