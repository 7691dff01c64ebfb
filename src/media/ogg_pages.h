// libsndfile passes over damaged pages of an Ogg file in silence, and leaks if one is a header.
#pragma once

#include "base/slice.h"

// What is wrong with the pages of the file's first stream, or NULL.
const char *ogg_pages_fault(Slice file);
