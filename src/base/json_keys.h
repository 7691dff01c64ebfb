// Merging an object's repeated keys, for the parser.
#pragma once

#include "base/json.h"

// Compacts `members` so that each key keeps its first place and last value. The expected time is
// linear whatever the keys are.
bool json_merge_repeated_keys(Budget *budget, JsonMember *members, size_t *count, Error *error);
