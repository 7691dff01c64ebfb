#include "verify/prompt.h"

#include "base/checked.h"
#include "base/random.h"

// Attention folds its keys in segments of this many.
#define SEGMENT 512
// Beyond a window or a segment. With the usual reply, a window gives back pages in both parts.
#define OVERHANG 100
#define LEAST_LINE_TOKENS 10

static void write_line(Buffer *text, Random *random, size_t number) {
    static const char *const birds[] = {"swift", "swallow", "martin", "tern", "crane"};
    static const char *const towns[] = {"Lisbon", "Oslo",  "Tunis", "Riga",
                                        "Porto",  "Dakar", "Bern"};
    const char *bird = birds[random_below(random, COUNT_OF(birds))];
    const char *from = towns[random_below(random, COUNT_OF(towns))];
    size_t distance = 20 + random_below(random, 900);
    buffer_printf(text, "Day %zu: a %s left %s and flew %zu km before it rested.\n", number, bird,
                  from, distance);
}

static bool make_up(Assistant *assistant, size_t length, TokenList *tokens, Error *error) {
    Buffer text = {.budget = tokens->budget};
    Random random = {0};
    for (size_t line = 0; line <= length / LEAST_LINE_TOKENS; line++) {
        write_line(&text, &random, line + 1);
    }
    bool ok = buffer_check(&text, error) &&
              assistant_encode_text(assistant, buffer_slice(&text), true, tokens, error);
    buffer_free(&text);
    return ok;
}

static bool check_room(const ModelInfo *info, size_t length, size_t reply_length, Error *error) {
    return length + reply_length <= info->context ||
           error_set(error, ERROR_CONTEXT_FULL,
                     "a prompt of %zu tokens and a reply of %zu do not fit the context of %zu: "
                     "lower --prompt-tokens or --max-tokens",
                     length, reply_length, info->context);
}

static size_t usual_length(const ModelInfo *info, size_t reply_length) {
    size_t room = info->context - size_min(info->context - 1, reply_length);
    return size_min(size_max(info->window, SEGMENT) + OVERHANG, room);
}

bool prompt_make(Assistant *assistant, const Slice *text, size_t length, size_t reply_length,
                 TokenList *tokens, Error *error) {
    const ModelInfo *info = assistant_model_info(assistant);
    if (text && !assistant_encode_text(assistant, *text, true, tokens, error)) {
        return false;
    }
    if (length == 0) {
        length = text ? size_max(tokens->count, 1) : usual_length(info, reply_length);
    }
    if (!check_room(info, length, reply_length, error) ||
        (!text && !make_up(assistant, length, tokens, error))) {
        return false;
    }
    if (tokens->count < length) {
        return error_set(error, ERROR_INVALID, "the prompt's text has %zu tokens, but needs %zu",
                         tokens->count, length);
    }
    tokens->count = length;
    return true;
}
