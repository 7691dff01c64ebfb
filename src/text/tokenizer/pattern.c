#include "text/tokenizer/pattern.h"

#include "base/checked.h"
#include "text/tokenizer/characters.h"
#include "text/tokenizer/fields.h"
#include "text/tokenizer/regex_dialect.h"

// Published patterns take a few steps a byte to match a long run. One that takes many more is
// backtracking without end.
#define STEPS_PER_MATCH 10000000
#define STEPS_PER_BYTE 64

static void *allocate(size_t size, void *budget) {
    Error ignored;
    return budget_alloc(budget, size, &ignored);
}

static void release(void *block, void *budget) {
    (void)budget;
    budget_free(block);
}

static bool report(int failure, const char *what, Error *error) {
    PCRE2_UCHAR reason[256];
    pcre2_get_error_message(failure, reason, sizeof reason);
    bool no_memory = failure == PCRE2_ERROR_NOMEMORY || failure == PCRE2_ERROR_HEAP_FAILED;
    return error_set(error, no_memory ? ERROR_MEMORY : ERROR_INVALID, "%s: %s", what, reason);
}

static bool compile(Regex *regex, Slice source, Budget *budget, Error *error) {
    pcre2_general_context *memory = pcre2_general_context_create(allocate, release, budget);
    pcre2_compile_context *context = memory ? pcre2_compile_context_create(memory) : NULL;
    int failure = PCRE2_ERROR_NOMEMORY;
    if (context) {
        size_t offset;
        pcre2_set_newline(context, PCRE2_NEWLINE_LF);
        regex->code = pcre2_compile((PCRE2_SPTR)source.bytes, source.length,
                                    PCRE2_UTF | PCRE2_MULTILINE | PCRE2_NO_AUTO_CAPTURE, &failure,
                                    &offset, context);
    }
    pcre2_compile_context_free(context);
    pcre2_general_context_free(memory);
    if (!regex->code) {
        return report(failure, "cannot be compiled", error);
    }
    size_t size = 0;
    if (pcre2_jit_compile(regex->code, PCRE2_JIT_COMPLETE) == 0) {
        pcre2_pattern_info(regex->code, PCRE2_INFO_JITSIZE, &size);
    }
    if (!budget_charge(budget, size, error)) {
        return false;
    }
    regex->machine_code_size = size;
    return true;
}

static bool translate_and_compile(Regex *regex, Slice source, bool recent, Budget *budget,
                                  Error *error) {
    Buffer translated = {.budget = budget};
    bool ok = regex_translate(source, recent, &translated, error) &&
              compile(regex, buffer_slice(&translated), budget, error);
    buffer_free(&translated);
    return ok;
}

bool pattern_compile(Pattern *pattern, Slice source, Budget *budget, Error *error) {
    pattern->budget = budget;
    return translate_and_compile(&pattern->regex, source, false, budget, error) &&
           translate_and_compile(&pattern->recent_regex, source, true, budget, error);
}

static bool load_source(Pattern *pattern, const Json *source, Arena *arena, Error *error) {
    if (json_get(source, "Regex")) {
        const Json *regex = field_require(source, "Regex", JSON_STRING, error);
        return regex && pattern_compile(pattern, regex->text, arena->budget, error);
    }
    if (!field_text(source, "String", arena, &pattern->literal, error)) {
        return false;
    }
    return pattern->literal.length > 0 ||
           error_set(error, ERROR_UNSUPPORTED, "an empty string is not supported");
}

bool pattern_load(Pattern *pattern, const Json *step, Arena *arena, Error *error) {
    return load_source(pattern, json_get(step, "pattern"), arena, error) ||
           error_prefix(error, "pattern");
}

void pattern_free(Pattern *pattern) {
    if (pattern->budget) {
        pcre2_code_free(pattern->regex.code);
        pcre2_code_free(pattern->recent_regex.code);
        budget_refund(pattern->budget,
                      pattern->regex.machine_code_size + pattern->recent_regex.machine_code_size);
    }
}

static bool pattern_matcher_prepare(PatternMatcher *matcher) {
    if (!matcher->data && !matcher->context) {
        pcre2_general_context *memory =
            pcre2_general_context_create(allocate, release, matcher->budget);
        matcher->data = memory ? pcre2_match_data_create(1, memory) : NULL;
        matcher->context = memory ? pcre2_match_context_create(memory) : NULL;
        pcre2_general_context_free(memory);
    }
    return matcher->data && matcher->context;
}

void pattern_matcher_free(PatternMatcher *matcher) {
    pcre2_match_data_free(matcher->data);
    pcre2_match_context_free(matcher->context);
}

Search search_start(const Pattern *pattern, PatternMatcher *matcher, Slice text) {
    Search search = {.pattern = pattern, .matcher = matcher, .text = text};
    if (pattern->regex.code) {
        search.regex = text_has_recent_character(text) ? &pattern->recent_regex : &pattern->regex;
        search.failure = pattern_matcher_prepare(matcher) ? 0 : PCRE2_ERROR_NOMEMORY;
    }
    return search;
}

static bool find_regex(Search *search, ByteRange *match) {
    const PatternMatcher *matcher = search->matcher;
    const Regex *regex = search->regex;
    PCRE2_SPTR subject = (PCRE2_SPTR)search->text.bytes;
    size_t length = search->text.length;
    size_t limit = size_add(STEPS_PER_MATCH, size_mul(STEPS_PER_BYTE, length));
    pcre2_set_match_limit(matcher->context, (uint32_t)size_min(limit, UINT32_MAX));

    int result = PCRE2_ERROR_JIT_STACKLIMIT;
    if (regex->machine_code_size > 0) {
        result = pcre2_jit_match(regex->code, subject, length, search->at, 0, matcher->data,
                                 matcher->context);
    }
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) {
        // The interpreter's stack grows within the budget. Left to check the UTF-8, it would read
        // the rest of the text for every match.
        result = pcre2_match(regex->code, subject, length, search->at,
                             PCRE2_NO_JIT | PCRE2_NO_UTF_CHECK, matcher->data, matcher->context);
    }
    if (result < 0) {
        search->failure = result == PCRE2_ERROR_NOMATCH ? 0 : result;
        return false;
    }
    const size_t *offsets = pcre2_get_ovector_pointer(matcher->data);
    *match = (ByteRange){offsets[0], offsets[1]};
    return true;
}

// An empty match does not count where the one before it ended.
static bool find_fresh_regex(Search *search, ByteRange *match) {
    if (!find_regex(search, match)) {
        return false;
    }
    if (match->end > search->at || !search->has_matched) {
        return true;
    }
    if (search->at == search->text.length) {
        return false;
    }
    character_next(search->text, &search->at);
    return find_regex(search, match);
}

static bool find_in_set(const Search *search, ByteRange *match) {
    for (size_t at = search->at; at < search->text.length;) {
        size_t start = at;
        if (character_is_in(search->pattern->set, character_next(search->text, &at))) {
            *match = (ByteRange){start, at};
            return true;
        }
    }
    return false;
}

static bool find_literal(const Search *search, ByteRange *match) {
    Slice literal = search->pattern->literal;
    Slice text = search->text;
    for (size_t at = search->at; literal.length <= text.length - at; at++) {
        if (text.bytes[at] == literal.bytes[0] &&
            slice_equal(text_between(text, at, at + literal.length), literal)) {
            *match = (ByteRange){at, at + literal.length};
            return true;
        }
    }
    return false;
}

bool search_next(Search *search, ByteRange *match) {
    if (search->failure || search->text.length == 0) {
        return false;
    }
    bool found = search->regex          ? find_fresh_regex(search, match)
                 : search->pattern->set ? find_in_set(search, match)
                                        : find_literal(search, match);
    if (found) {
        search->at = match->end;
        search->has_matched = true;
    }
    return found;
}

bool search_check(const Search *search, Error *error) {
    return !search->failure || report(search->failure, "the tokenizer's pattern failed", error);
}
