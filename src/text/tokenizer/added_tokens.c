#include "text/tokenizer/added_tokens.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/checked.h"
#include "text/tokenizer/characters.h"

typedef struct {
    Vocabulary *vocabulary;
    const Normalizer *normalizer;
    NormalizerScratch scratch;
    Arena *arena;
    size_t next_id;
    AddedToken *tokens;
    size_t count;
} Loader;

// DeepSeek's "<｜User｜>", and "<|im_start|>" in many fine-tunes, open a turn without being
// special.
static bool looks_like_control(Slice text) {
    return (slice_starts_with(text, "<|") && slice_ends_with(text, "|>")) ||
           (slice_starts_with(text, "<｜") && slice_ends_with(text, "｜>"));
}

// The library does not use the "id" that the file gives. A token that is in the vocabulary keeps
// its id, and the others are numbered in order after it.
static bool assign_id(Loader *loader, AddedToken *token, bool special, Error *error) {
    token->id = vocabulary_find(loader->vocabulary, token->text);
    if (token->id == NO_TOKEN) {
        token->id = (int32_t)loader->next_id;
        if (!vocabulary_add(loader->vocabulary, token->text, token->id, error)) {
            return false;
        }
    }
    loader->next_id = size_max(loader->next_id, (size_t)token->id + 1);
    uint8_t *flags = &loader->vocabulary->flags[token->id];
    *flags |= TOKEN_ADDED | (special ? TOKEN_SPECIAL : 0);
    *flags |= special || looks_like_control(token->text) ? TOKEN_CONTROL : 0;
    return true;
}

static bool normalize_token(Loader *loader, AddedToken *token, Error *error) {
    static const uint8_t no_marks[MAX_ADDED_TOKEN_LENGTH];
    MarkedText marked = {token->text, no_marks};
    if (!normalizer_apply(loader->normalizer, &loader->scratch, &marked, error)) {
        return false;
    }
    if (marked.text.length == 0) {
        return error_set(error, ERROR_INVALID, "content: the normalizer leaves nothing of it");
    }
    token->text.bytes = arena_copy(loader->arena, marked.text.bytes, marked.text.length, error);
    token->text.length = marked.text.length;
    return token->text.bytes != NULL;
}

static bool read_token(Loader *loader, const Json *json, Error *error) {
    AddedToken *token = &loader->tokens[loader->count];
    *token = (AddedToken){.place = (uint32_t)loader->count};
    bool special = false;
    if (!field_text(json, "content", loader->arena, &token->text, error) ||
        !field_flag(json, "special", &special, error)) {
        return false;
    }
    if (token->text.length > MAX_ADDED_TOKEN_LENGTH) {
        return error_set(error, ERROR_UNSUPPORTED, "content: it is longer than %d bytes",
                         MAX_ADDED_TOKEN_LENGTH);
    }
    if (token->text.length == 0) {
        return true;
    }
    loader->count++;
    token->normalized = !special;
    return field_flag(json, "normalized", &token->normalized, error) &&
           field_flag(json, "single_word", &token->single_word, error) &&
           field_flag(json, "lstrip", &token->strip_left, error) &&
           field_flag(json, "rstrip", &token->strip_right, error) &&
           assign_id(loader, token, special, error) &&
           (!token->normalized || normalize_token(loader, token, error));
}

// Takes a token that tokenizer.json does not list, and leaves out one that contradicts it.
static bool read_token_by_id(Loader *loader, const JsonMember *entry, Error *error) {
    const Json *content = field_require(&entry->value, "content", JSON_STRING, error);
    if (!content) {
        return false;
    }
    char *end;
    size_t id = strtoull(entry->key.bytes, &end, 10);
    if (!isdigit((unsigned char)*entry->key.bytes) || *end) {
        return error_set(error, ERROR_INVALID, "expected a token's id as the key");
    }
    Vocabulary *vocabulary = loader->vocabulary;
    if (id >= vocabulary->capacity || content->text.length == 0) {
        return true;
    }
    int32_t found = vocabulary_find(vocabulary, content->text);
    if (found == NO_TOKEN && !vocabulary->flags[id]) {
        return vocabulary_add(vocabulary, content->text, (int32_t)id, error) &&
               read_token(loader, &entry->value, error);
    }
    return found != (int32_t)id || vocabulary_has(vocabulary, found, TOKEN_ADDED) ||
           read_token(loader, &entry->value, error);
}

static bool read_tokens(Loader *loader, AddedTokenSources sources, Error *error) {
    for (size_t i = 0; sources.list && i < sources.list->count; i++) {
        if (!read_token(loader, &sources.list->items[i], error)) {
            return error_prefix(error, "added_tokens[%zu]", i);
        }
    }
    for (size_t i = 0; sources.by_id && i < sources.by_id->count; i++) {
        const JsonMember *entry = &sources.by_id->members[i];
        if (!read_token_by_id(loader, entry, error)) {
            return error_prefix(error, "added_tokens_decoder[\"%.*s\"] of tokenizer_config.json",
                                SLICE_ARGS(entry->key));
        }
    }
    return true;
}

static int compare_ids(const void *a, const void *b) {
    const AddedToken *left = a;
    const AddedToken *right = b;
    return left->id != right->id ? left->id - right->id : (int)left->place - (int)right->place;
}

// Of the entries for one token, the last sets how it matches. Returns how many tokens are left.
static size_t drop_repeats(AddedToken *tokens, size_t count, const Vocabulary *vocabulary) {
    qsort(tokens, count, sizeof *tokens, compare_ids);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (i + 1 == count || tokens[i + 1].id != tokens[i].id) {
            tokens[i].control = vocabulary_has(vocabulary, tokens[i].id, TOKEN_CONTROL);
            tokens[kept++] = tokens[i];
        }
    }
    return kept;
}

static int compare_texts(const void *a, const void *b) {
    const AddedToken *left = a;
    const AddedToken *right = b;
    if (left->normalized != right->normalized) {
        return left->normalized - right->normalized;
    }
    size_t shared = size_min(left->text.length, right->text.length);
    int order = memcmp(left->text.bytes, right->text.bytes, shared);
    if (order == 0) {
        order = (left->text.length > shared) - (right->text.length > shared);
    }
    return order ? order : compare_ids(a, b);
}

static void index_set(AddedTokenSet *set, const AddedToken *tokens, size_t count) {
    set->tokens = tokens;
    for (size_t i = 0; i < count; i++) {
        set->starts[(uint8_t)tokens[i].text.bytes[0] + 1]++;
    }
    for (size_t byte = 0; byte < 256; byte++) {
        set->starts[byte + 1] += set->starts[byte];
    }
}

size_t added_tokens_count(AddedTokenSources sources) {
    return (sources.list ? sources.list->count : 0) + (sources.by_id ? sources.by_id->count : 0);
}

bool added_tokens_load(AddedTokens *added, AddedTokenSources sources, Vocabulary *vocabulary,
                       const Normalizer *normalizer, Arena *arena, Error *error) {
    size_t most = added_tokens_count(sources);
    if (most == 0) {
        return true;
    }
    AddedToken *tokens = arena_alloc(arena, size_mul(most, sizeof *tokens), error);
    Loader loader = {.vocabulary = vocabulary,
                     .normalizer = normalizer,
                     .scratch = normalizer_scratch(arena->budget),
                     .arena = arena,
                     .next_id = vocabulary->model_count,
                     .tokens = tokens};
    bool ok = tokens && read_tokens(&loader, sources, error);
    normalizer_scratch_free(&loader.scratch);
    if (!ok) {
        return false;
    }
    size_t count = drop_repeats(tokens, loader.count, vocabulary);
    qsort(tokens, count, sizeof *tokens, compare_texts);
    size_t raw_count = 0;
    while (raw_count < count && !tokens[raw_count].normalized) {
        raw_count++;
    }
    index_set(&added->raw, tokens, raw_count);
    index_set(&added->normalized, tokens + raw_count, count - raw_count);
    return true;
}

// The first token in [low, high) whose byte at `depth` is at least `byte`.
static size_t lower_bound(const AddedToken *tokens, size_t low, size_t high, size_t depth,
                          unsigned byte) {
    if (low == high || (uint8_t)tokens[high - 1].text.bytes[depth] < byte) {
        return high;
    }
    while ((uint8_t)tokens[low].text.bytes[depth] < byte) {
        size_t middle = (low + high) / 2;
        if ((uint8_t)tokens[middle].text.bytes[depth] < byte) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

// The longest token that may match at `start`. A control token that may not hides no other.
static const AddedToken *longest_at(const AddedTokenSet *set, MarkedText input, size_t start) {
    const uint8_t *bytes = (const uint8_t *)input.text.bytes + start;
    size_t low = set->starts[bytes[0]];
    size_t high = set->starts[bytes[0] + 1];
    const AddedToken *longest = NULL;
    bool untrusted = false;
    for (size_t depth = 1; low < high; depth++) {
        untrusted |= input.marks[start + depth - 1] & MARK_UNTRUSTED;
        for (; low < high && set->tokens[low].text.length == depth; low++) {
            bool is_longer = !longest || longest->text.length < depth;
            if (is_longer && !(untrusted && set->tokens[low].control)) {
                longest = &set->tokens[low];
            }
        }
        if (start + depth == input.text.length) {
            break;
        }
        low = lower_bound(set->tokens, low, high, depth, bytes[depth]);
        high = lower_bound(set->tokens, low, high, depth, bytes[depth] + 1U);
    }
    return longest;
}

static bool stands_alone(Slice text, size_t start, size_t end) {
    const CodeSet *word = &unicode_word_characters;
    return (start == 0 || !character_is_in(word, character_previous(text, &start))) &&
           (end == text.length || !character_is_in(word, character_next(text, &end)));
}

// As in the library, the search goes on from the token's own end, and so may find another token in
// the white space that this one strips.
int32_t added_tokens_next(AddedTokenScan *scan, MarkedText *before) {
    Slice text = scan->input.text;
    while (scan->at < text.length) {
        size_t start = scan->at;
        const AddedToken *token = longest_at(scan->set, scan->input, start);
        scan->at += token ? token->text.length : 1;
        size_t end = scan->at;
        if (!token || (token->single_word && !stands_alone(text, start, end))) {
            continue;
        }
        if (token->strip_left) {
            start = size_max(skip_spaces_backward(text, start, scan->taken), scan->taken);
        }
        if (token->strip_right) {
            end = scan->spaces_end = skip_spaces(text, size_max(end, scan->spaces_end));
        }
        if (start < end) {
            *before = marked_between(scan->input, size_min(scan->taken, start), start);
            scan->taken = end;
            return token->id;
        }
    }
    *before = marked_between(scan->input, scan->taken, text.length);
    return NO_TOKEN;
}
