// Every pre-tokenizer is loaded as one to three of four simple steps.
#include "text/tokenizer/pre_tokenizer.h"

#include "base/checked.h"
#include "text/tokenizer/characters.h"

typedef enum {
    STEP_SPLIT,
    STEP_PREFIX,      // Puts `text` before a word that does not start with it.
    STEP_MARK_SPACES, // Writes `text` for each space.
    STEP_SPELL_BYTES, // Writes each byte in the byte-level alphabet.
} StepType;

// What a split does with its matches.
typedef enum {
    REMOVED,
    ISOLATED,
    MERGED_WITH_PREVIOUS,
    MERGED_WITH_NEXT,
    CONTIGUOUS,
} Behavior;

struct PreTokenizerStep {
    StepType type;
    Pattern pattern;
    Behavior behavior;
    bool invert;
    Slice text;
    bool only_opening; // The prefix is only for the word that opens the input.
};

// GPT-2's, which ByteLevel implies.
static const char byte_level_regex[] =
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";

static PreTokenizerStep *add_step(PreTokenizer *owner, PreTokenizerStep value, Error *error) {
    PreTokenizerStep *step = arena_alloc(owner->arena, sizeof *step, error);
    if (step) {
        *step = value;
        owner->steps[owner->count++] = step;
    }
    return step;
}

static PreTokenizerStep *add_split(PreTokenizer *owner, Pattern pattern, Behavior behavior,
                                   Error *error) {
    PreTokenizerStep step = {.type = STEP_SPLIT, .pattern = pattern, .behavior = behavior};
    return add_step(owner, step, error);
}

static bool read_behavior(PreTokenizerStep *step, const Json *json, Error *error) {
    static const char *const names[] = {"Removed",        "Isolated",   "MergedWithPrevious",
                                        "MergedWithNext", "Contiguous", NULL};
    int behavior = field_choice(json, "behavior", names, error);
    step->behavior = (Behavior)behavior;
    return behavior >= 0;
}

static bool read_split(PreTokenizer *owner, const Json *json, Error *error) {
    PreTokenizerStep *step = add_split(owner, (Pattern){0}, ISOLATED, error);
    return step && pattern_load(&step->pattern, json, owner->arena, error) &&
           read_behavior(step, json, error) && field_flag(json, "invert", &step->invert, error);
}

static bool read_byte_level(PreTokenizer *owner, const Json *json, Error *error) {
    const Json *add_prefix_space = field_require(json, "add_prefix_space", JSON_BOOL, error);
    bool use_regex = true;
    if (!add_prefix_space || !field_flag(json, "use_regex", &use_regex, error)) {
        return false;
    }
    PreTokenizerStep prefix = {.type = STEP_PREFIX, .text = slice_of(" ")};
    if (add_prefix_space->boolean && !add_step(owner, prefix, error)) {
        return false;
    }
    if (use_regex) {
        PreTokenizerStep *split = add_split(owner, (Pattern){0}, ISOLATED, error);
        if (!split || !pattern_compile(&split->pattern, slice_of(byte_level_regex),
                                       owner->arena->budget, error)) {
            return false;
        }
    }
    return add_step(owner, (PreTokenizerStep){.type = STEP_SPELL_BYTES}, error);
}

static bool read_metaspace(PreTokenizer *owner, const Json *json, Error *error) {
    Slice mark;
    PrependScheme scheme;
    bool split = true;
    if (!field_metaspace(json, owner->arena, &mark, &scheme, error) ||
        !field_flag(json, "split", &split, error)) {
        return false;
    }
    PreTokenizerStep prefix = {STEP_PREFIX, .text = mark, .only_opening = scheme == PREPEND_FIRST};
    return add_step(owner, (PreTokenizerStep){STEP_MARK_SPACES, .text = mark}, error) &&
           (scheme == PREPEND_NEVER || add_step(owner, prefix, error)) &&
           (!split || add_split(owner, (Pattern){.literal = mark}, MERGED_WITH_NEXT, error));
}

static bool read_digits(PreTokenizer *owner, const Json *json, Error *error) {
    const Json *individual = field_require(json, "individual_digits", JSON_BOOL, error);
    return individual && add_split(owner, (Pattern){.set = &unicode_numerals},
                                   individual->boolean ? ISOLATED : CONTIGUOUS, error);
}

static bool read_punctuation(PreTokenizer *owner, const Json *json, Error *error) {
    PreTokenizerStep *step =
        add_split(owner, (Pattern){.set = &unicode_punctuation}, ISOLATED, error);
    return step && (!json_get(json, "behavior") || read_behavior(step, json, error));
}

static bool read_whitespace_split(PreTokenizer *owner, const Json *json, Error *error) {
    (void)json;
    return add_split(owner, (Pattern){.set = &unicode_spaces}, REMOVED, error);
}

static bool read_step(void *owner, const Json *json, Error *error) {
    static const char *const names[] = {"Split",       "ByteLevel",       "Metaspace", "Digits",
                                        "Punctuation", "WhitespaceSplit", NULL};
    static bool (*const readers[])(PreTokenizer *, const Json *, Error *) = {
        read_split,  read_byte_level,  read_metaspace,
        read_digits, read_punctuation, read_whitespace_split};
    PreTokenizer *pre_tokenizer = owner;
    if (++pre_tokenizer->listed_count > MAX_STEPS) {
        return error_set(error, ERROR_UNSUPPORTED, "there are more than %d steps", MAX_STEPS);
    }
    int type = field_choice(json, "type", names, error);
    return type >= 0 && readers[type](pre_tokenizer, json, error);
}

bool pre_tokenizer_load(PreTokenizer *pre_tokenizer, const Json *root, Arena *arena, Error *error) {
    pre_tokenizer->arena = arena;
    return field_steps(root, "pre_tokenizer", "pretokenizers", read_step, pre_tokenizer, error);
}

void pre_tokenizer_free(PreTokenizer *pre_tokenizer) {
    for (size_t i = 0; i < pre_tokenizer->count; i++) {
        pattern_free(&pre_tokenizer->steps[i]->pattern);
    }
}

// Each step calls the next, so MAX_SIMPLE_STEPS bounds the recursion.
static bool run_from(WordSplitter *splitter, size_t index, Slice text, size_t opening,
                     Error *error);

// A split sees its text as spans that match or don't, and joins neighbours into words.
typedef struct {
    WordSplitter *splitter;
    size_t index;
    Slice text;
    size_t opening;
    ByteRange word;
    bool last_matched;
} Split;

static bool joins(Behavior behavior, bool left_matched, bool right_matched) {
    switch (behavior) {
    case MERGED_WITH_PREVIOUS:
        return !left_matched && right_matched;
    case MERGED_WITH_NEXT:
        return left_matched && !right_matched;
    case CONTIGUOUS:
        return left_matched == right_matched;
    default:
        return false;
    }
}

static bool end_word(Split *split, Error *error) {
    ByteRange word = split->word;
    split->word.start = word.end;
    return run_from(split->splitter, split->index + 1,
                    text_between(split->text, word.start, word.end),
                    split->opening - size_min(split->opening, word.start), error);
}

static bool add_span(Split *split, size_t end, bool matched, Error *error) {
    const PreTokenizerStep *step = split->splitter->pre_tokenizer->steps[split->index];
    matched = matched != step->invert;
    if (!joins(step->behavior, split->last_matched, matched) && !end_word(split, error)) {
        return false;
    }
    split->last_matched = matched;
    split->word.end = end;
    if (matched && step->behavior == REMOVED) {
        split->word.start = end;
    }
    return true;
}

static bool run_split(Split split, const Pattern *pattern, Error *error) {
    Search search = search_start(pattern, &split.splitter->matcher, split.text);
    ByteRange match;
    while (search_next(&search, &match)) {
        if ((match.start > split.word.end && !add_span(&split, match.start, false, error)) ||
            !add_span(&split, match.end, true, error)) {
            return false;
        }
    }
    size_t length = split.text.length;
    return search_check(&search, error) &&
           (split.word.end == length || add_span(&split, length, false, error)) &&
           end_word(&split, error);
}

static void mark_spaces(Slice text, Slice mark, Buffer *out) {
    size_t copied = 0;
    for (size_t at = 0; at < text.length; at++) {
        if (text.bytes[at] == ' ') {
            buffer_append(out, text.bytes + copied, at - copied);
            buffer_append(out, mark.bytes, mark.length);
            copied = at + 1;
        }
    }
    buffer_append(out, text.bytes + copied, text.length - copied);
}

static void spell_bytes(Slice text, Buffer *out) {
    size_t length = out->length;
    if (!buffer_extend(out, size_mul(text.length, 2))) {
        return;
    }
    for (size_t i = 0; i < text.length; i++) {
        int32_t code = byte_alphabet_character((uint8_t)text.bytes[i]);
        if (code >= 0x80) {
            out->bytes[length++] = (char)(0xC0 | code >> 6);
            code = 0x80 | (code & 0x3F);
        }
        out->bytes[length++] = (char)code;
    }
    buffer_truncate(out, length);
}

static void rewrite(const PreTokenizerStep *step, Slice text, Buffer *out) {
    if (step->type == STEP_MARK_SPACES) {
        mark_spaces(text, step->text, out);
    } else if (step->type == STEP_SPELL_BYTES) {
        spell_bytes(text, out);
    } else {
        buffer_append(out, text.bytes, text.length);
    }
}

static bool needs_prefix(const PreTokenizerStep *step, Slice text, size_t opening) {
    Slice start = {text.bytes, size_min(text.length, step->text.length)};
    return !slice_equal(start, step->text) && (opening > 0 || !step->only_opening);
}

static bool run_from(WordSplitter *splitter, size_t index, Slice text, size_t opening,
                     Error *error) {
    if (text.length == 0) {
        return true;
    }
    if (index == splitter->pre_tokenizer->count) {
        return splitter->take_word(splitter->receiver, text, error);
    }
    const PreTokenizerStep *step = splitter->pre_tokenizer->steps[index];
    if (step->type == STEP_SPLIT) {
        Split split = {.splitter = splitter, .index = index, .text = text, .opening = opening};
        return run_split(split, &step->pattern, error);
    }
    Buffer *out = &splitter->rewritten[index];
    out->budget = splitter->matcher.budget;
    buffer_truncate(out, 0);
    if (step->type == STEP_PREFIX && needs_prefix(step, text, opening)) {
        buffer_append(out, step->text.bytes, step->text.length);
    }
    opening = size_min(opening, text.length);
    size_t rewritten_opening = 0;
    if (opening > 0) {
        rewrite(step, text_between(text, 0, opening), out);
        rewritten_opening = out->length;
    }
    rewrite(step, text_between(text, opening, text.length), out);
    return buffer_check(out, error) &&
           run_from(splitter, index + 1, buffer_slice(out), rewritten_opening, error);
}

bool word_splitter_run(WordSplitter *splitter, Slice text, size_t opening, Error *error) {
    return run_from(splitter, 0, text, opening, error);
}

void word_splitter_free(WordSplitter *splitter) {
    for (size_t i = 0; i < splitter->pre_tokenizer->count; i++) {
        buffer_free(&splitter->rewritten[i]);
    }
    pattern_matcher_free(&splitter->matcher);
}
