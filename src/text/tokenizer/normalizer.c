#include "text/tokenizer/normalizer.h"

#include "text/tokenizer/characters.h"
#include "text/tokenizer/normal_form.h"

typedef enum {
    STEP_NFC,
    STEP_NFD,
    STEP_NFKC,
    STEP_NFKD,
    STEP_LOWERCASE,
    STEP_PREPEND,
    STEP_REPLACE,
    STEP_STRIP,
} StepType;

static const char *const step_names[] = {"NFC",     "NFD",     "NFKC",  "NFKD", "Lowercase",
                                         "Prepend", "Replace", "Strip", NULL};

struct NormalizerStep {
    StepType type;
    Pattern pattern;
    Slice content; // What Prepend and Replace put in.
    bool strip_left;
    bool strip_right;
};

static bool read_step(void *owner, const Json *json, Error *error) {
    Normalizer *normalizer = owner;
    if (normalizer->count == MAX_STEPS) {
        return error_set(error, ERROR_UNSUPPORTED, "there are more than %d steps", MAX_STEPS);
    }
    int type = field_choice(json, "type", step_names, error);
    NormalizerStep *step = type < 0 ? NULL : arena_alloc(normalizer->arena, sizeof *step, error);
    if (!step) {
        return false;
    }
    normalizer->steps[normalizer->count++] = step;
    step->type = (StepType)type;
    switch (step->type) {
    case STEP_PREPEND:
        return field_text(json, "prepend", normalizer->arena, &step->content, error);
    case STEP_REPLACE:
        return pattern_load(&step->pattern, json, normalizer->arena, error) &&
               field_text(json, "content", normalizer->arena, &step->content, error);
    case STEP_STRIP:
        return field_flag(json, "strip_left", &step->strip_left, error) &&
               field_flag(json, "strip_right", &step->strip_right, error);
    default:
        return true;
    }
}

bool normalizer_load(Normalizer *normalizer, const Json *root, Arena *arena, Error *error) {
    normalizer->arena = arena;
    return field_steps(root, "normalizer", "normalizers", read_step, normalizer, error);
}

void normalizer_free(Normalizer *normalizer) {
    for (size_t i = 0; i < normalizer->count; i++) {
        pattern_free(&normalizer->steps[i]->pattern);
    }
}

NormalizerScratch normalizer_scratch(Budget *budget) {
    MarkedBuffer empty = {{.budget = budget}, {.budget = budget}};
    return (NormalizerScratch){{empty, empty}, {.budget = budget}};
}

void normalizer_scratch_free(NormalizerScratch *scratch) {
    for (size_t i = 0; i < 2; i++) {
        buffer_free(&scratch->sides[i].text);
        buffer_free(&scratch->sides[i].marks);
    }
    pattern_matcher_free(&scratch->matcher);
}

static bool replace(const NormalizerStep *step, PatternMatcher *matcher, MarkedText input,
                    MarkedBuffer *out, Error *error) {
    Search search = search_start(&step->pattern, matcher, input.text);
    size_t copied = 0;
    ByteRange match;
    while (search_next(&search, &match)) {
        // The library gives a replacement the place of the last character that it replaces.
        uint8_t mark = input.marks[match.end > 0 ? match.end - 1 : 0];
        mark |= marked_union(marked_between(input, match.start, match.end)) & MARK_UNTRUSTED;
        marked_copy(out, marked_between(input, copied, match.start));
        marked_append(out, step->content, mark);
        copied = match.end;
    }
    marked_copy(out, marked_between(input, copied, input.text.length));
    return search_check(&search, error);
}

static MarkedText strip(const NormalizerStep *step, MarkedText input) {
    Slice text = input.text;
    size_t start = step->strip_left ? skip_spaces(text, 0) : 0;
    size_t end = step->strip_right ? skip_spaces_backward(text, text.length, start) : text.length;
    return marked_between(input, start, end);
}

static bool apply_step(const NormalizerStep *step, PatternMatcher *matcher, MarkedText input,
                       MarkedBuffer *out, Error *error) {
    switch (step->type) {
    case STEP_NFC:
    case STEP_NFD:
    case STEP_NFKC:
    case STEP_NFKD:
        normal_form_apply(
            (NormalForm){.compose = step->type == STEP_NFC || step->type == STEP_NFKC,
                         .compatibility = step->type == STEP_NFKC || step->type == STEP_NFKD},
            input, out);
        break;
    case STEP_LOWERCASE:
        lowercase_apply(input, out);
        break;
    case STEP_PREPEND:
        marked_append(out, step->content, input.marks[0]);
        marked_copy(out, input);
        break;
    case STEP_STRIP:
        marked_copy(out, strip(step, input));
        break;
    case STEP_REPLACE:
        return replace(step, matcher, input, out, error);
    }
    return true;
}

bool normalizer_apply(const Normalizer *normalizer, NormalizerScratch *scratch, MarkedText *text,
                      Error *error) {
    for (size_t i = 0; i < normalizer->count && text->text.length > 0; i++) {
        MarkedBuffer *out = &scratch->sides[i % 2];
        buffer_truncate(&out->text, 0);
        buffer_truncate(&out->marks, 0);
        if (!apply_step(normalizer->steps[i], &scratch->matcher, *text, out, error) ||
            !buffer_check(&out->text, error) || !buffer_check(&out->marks, error)) {
            return false;
        }
        *text = (MarkedText){buffer_slice(&out->text), (const uint8_t *)out->marks.bytes};
    }
    return true;
}
