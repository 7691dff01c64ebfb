// Loads a tokenizer, and answers questions about its tokens.
#include "base/checked.h"
#include "base/file.h"
#include "text/tokenizer/pipeline.h"

// "truncation" and "padding" shape training batches. Like transformers, we do not apply them.
static bool check_root(const Json *root, Error *error) {
    static const char *const versions[] = {"1.0", NULL};
    return !json_get(root, "version") || field_choice(root, "version", versions, error) >= 0;
}

static bool load_tokens(Tokenizer *tokenizer, const Json *root, const Json *by_id, Error *error) {
    const Json *model = field_require(root, "model", JSON_OBJECT, error);
    AddedTokenSources added = {json_get(root, "added_tokens"), by_id};
    if (!model || (added.list && !field_require(root, "added_tokens", JSON_ARRAY, error))) {
        return false;
    }
    Budget *budget = tokenizer->arena.budget;
    Vocabulary *vocabulary = &tokenizer->vocabulary;
    if (!bpe_check_model(model, error) ||
        !vocabulary_load(vocabulary, model, added_tokens_count(added), budget, error) ||
        !bpe_load(&tokenizer->bpe, model, vocabulary, budget, error)) {
        return error_prefix(error, "model");
    }
    return added_tokens_load(&tokenizer->added, added, vocabulary, &tokenizer->normalizer,
                             &tokenizer->arena, error);
}

static bool load_pipeline(Tokenizer *tokenizer, const Json *root, const Json *by_id, Error *error) {
    Arena *arena = &tokenizer->arena;
    const Vocabulary *vocabulary = &tokenizer->vocabulary;
    return check_root(root, error) && normalizer_load(&tokenizer->normalizer, root, arena, error) &&
           pre_tokenizer_load(&tokenizer->pre_tokenizer, root, arena, error) &&
           load_tokens(tokenizer, root, by_id, error) &&
           post_processor_load(&tokenizer->post_processor, root, vocabulary, arena->budget,
                               error) &&
           decoder_load(&tokenizer->decoder, root, vocabulary, &tokenizer->added.normalized, arena,
                        error);
}

// Some checkpoints list a few of their added tokens only in the config beside the tokenizer.
static bool read_tokens_by_id(Arena *tree, const char *beside, const Json **by_id, Error *error) {
    static const char key[] = "added_tokens_decoder";
    const char *slash = strrchr(beside, '/');
    int folder_length = slash ? (int)(slash + 1 - beside) : 0;
    Path path;
    if (!path_format(&path, error, "%.*stokenizer_config.json", folder_length, beside)) {
        return false;
    }
    if (!path_may_be_file(path.text)) {
        return true;
    }
    const Json *config = json_read_file(tree, path.text, error);
    if (!json_is_set(json_get(config, key))) {
        return config != NULL;
    }
    *by_id = field_require(config, key, JSON_OBJECT, error);
    return *by_id || error_prefix(error, "%s", path.text);
}

Tokenizer *tokenizer_load(Budget *budget, const char *path, Error *error) {
    Tokenizer *tokenizer = budget_alloc(budget, sizeof *tokenizer, error);
    if (!tokenizer) {
        return NULL;
    }
    tokenizer->arena.budget = budget;
    Arena tree = {.budget = budget};
    const Json *root = json_read_file(&tree, path, error);
    const Json *by_id = NULL;
    bool ok = root && read_tokens_by_id(&tree, path, &by_id, error) &&
              (load_pipeline(tokenizer, root, by_id, error) || error_prefix(error, "%s", path));
    arena_free(&tree);
    if (!ok) {
        tokenizer_free(tokenizer);
        return NULL;
    }
    return tokenizer;
}

void tokenizer_free(Tokenizer *tokenizer) {
    if (!tokenizer) {
        return;
    }
    decoder_free(&tokenizer->decoder);
    post_processor_free(&tokenizer->post_processor);
    bpe_free(&tokenizer->bpe);
    pre_tokenizer_free(&tokenizer->pre_tokenizer);
    normalizer_free(&tokenizer->normalizer);
    vocabulary_free(&tokenizer->vocabulary);
    arena_free(&tokenizer->arena);
    budget_free(tokenizer);
}

size_t tokenizer_size(const Tokenizer *tokenizer) {
    return tokenizer->vocabulary.size;
}

int32_t tokenizer_find(const Tokenizer *tokenizer, Slice token) {
    return vocabulary_find(&tokenizer->vocabulary, token);
}

bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id) {
    return vocabulary_has(&tokenizer->vocabulary, id, TOKEN_SPECIAL);
}

Slice tokenizer_piece(const Tokenizer *tokenizer, int32_t id) {
    if (!vocabulary_has(&tokenizer->vocabulary, id, TOKEN_EXISTS)) {
        return slice_of("");
    }
    return token_texts_get(&tokenizer->decoder.pieces, id);
}
