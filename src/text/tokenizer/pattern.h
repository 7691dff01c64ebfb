// What a Split or a Replace looks for: a string, any character of a set, or a regular expression.
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/json.h"
#include "text/tokenizer.h"
#include "text/tokenizer/unicode_tables.h"

typedef struct {
    pcre2_code *code;
    size_t machine_code_size; // Charged to the budget. 0 where the system forbids a JIT.
} Regex;

typedef struct {
    Slice literal;
    const CodeSet *set;
    Regex regex;
    Regex recent_regex; // For text with characters that PCRE2 may not know.
    Budget *budget;
} Pattern;

// Reads the "pattern" of a step. Free it even after a failure.
bool pattern_load(Pattern *pattern, const Json *step, Arena *arena, Error *error);
// A NUL must follow `source`.
bool pattern_compile(Pattern *pattern, Slice source, Budget *budget, Error *error);
void pattern_free(Pattern *pattern);

// One thread's working memory for matching. Start one as `{.budget = budget}`.
typedef struct {
    Budget *budget;
    pcre2_match_data *data;
    pcre2_match_context *context;
} PatternMatcher;

void pattern_matcher_free(PatternMatcher *matcher);

// A walk over the matches in valid UTF-8.
typedef struct {
    const Pattern *pattern;
    const Regex *regex;
    PatternMatcher *matcher;
    Slice text;
    size_t at;
    bool has_matched;
    int failure; // PCRE2's error code, or 0.
} Search;

Search search_start(const Pattern *pattern, PatternMatcher *matcher, Slice text);
// False after the last match or a failure, which search_check tells apart.
bool search_next(Search *search, ByteRange *match);
bool search_check(const Search *search, Error *error);
