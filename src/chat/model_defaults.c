#include "chat/model_defaults.h"

#include "base/file.h"

typedef struct {
    Path path;
    const Json *root; // NULL if the checkpoint has no such file.
} ConfigFile;

static bool read_file(Arena *arena, const char *folder, const char *name, ConfigFile *file,
                      Error *error) {
    file->root = NULL;
    if (!path_format(&file->path, error, "%s/%s", folder, name)) {
        return false;
    }
    if (!path_may_be_file(file->path.text)) {
        return true;
    }
    file->root = json_read_file(arena, file->path.text, error);
    if (file->root && file->root->type != JSON_OBJECT) {
        return error_set(error, ERROR_INVALID, "%s: must hold an object, not %s", file->path.text,
                         json_describe(file->root));
    }
    return file->root != NULL;
}

// A checkpoint sets neither the seed nor the length of replies.
static bool read_settings(const ConfigFile *file, Settings *settings, Error *error) {
    Settings own = {0};
    for (Setting setting = 0; setting < SETTING_COUNT; setting++) {
        const Json *value = json_get(file->root, setting_name(setting));
        if (setting != SETTING_MAX_TOKENS && !settings_set_json(&own, setting, value, error)) {
            return error_prefix(error, "%s", file->path.text);
        }
    }
    const Json *do_sample = json_get(file->root, "do_sample");
    if (json_is_set(do_sample) && do_sample->type != JSON_BOOL) {
        return error_set(error, ERROR_INVALID, "%s: do_sample must be true or false, not %s",
                         file->path.text, json_describe(do_sample));
    }
    if (json_is_set(do_sample) && !do_sample->boolean &&
        !settings_set(&own, SETTING_TEMPERATURE, 0, error)) {
        return false;
    }
    settings_inherit(settings, &own);
    return true;
}

// Configs write -1 for "none", and an id that is never sampled does no harm.
static bool add_stop_token(TokenList *stop_tokens, int64_t id, Error *error) {
    int32_t token = (int32_t)id;
    return id < 0 || id > INT32_MAX || token_list_append(stop_tokens, &token, 1, error);
}

static bool read_eos_ids(const ConfigFile *file, const Json *object, TokenList *stop_tokens,
                         Error *error) {
    const Json *value = json_get(object, "eos_token_id");
    if (!json_is_set(value)) {
        return true;
    }
    const Json *items = value->type == JSON_ARRAY ? value->items : value;
    size_t count = value->type == JSON_ARRAY ? value->count : 1;
    for (size_t i = 0; i < count; i++) {
        int64_t id;
        if (!json_to_int(&items[i], &id)) {
            return error_set(error, ERROR_INVALID,
                             "%s: eos_token_id must be a token id or an array of them",
                             file->path.text);
        }
        if (!add_stop_token(stop_tokens, id, error)) {
            return false;
        }
    }
    return true;
}

static bool read_eos_name(const ConfigFile *file, const Tokenizer *tokenizer,
                          TokenList *stop_tokens, Error *error) {
    const Json *name = json_get(file->root, "eos_token");
    if (json_is(name, JSON_OBJECT)) {
        name = json_get(name, "content");
    }
    return !json_is(name, JSON_STRING) ||
           add_stop_token(stop_tokens, tokenizer_find(tokenizer, name->text), error);
}

bool model_defaults_read(const char *folder, const Tokenizer *tokenizer, Settings *settings,
                         TokenList *stop_tokens, Error *error) {
    Arena arena = {.budget = stop_tokens->budget};
    ConfigFile model;
    ConfigFile generation;
    ConfigFile names;
    // As in transformers, config.json's settings count only without a generation_config.json.
    // Stop tokens are gathered from everywhere: chat models often name their turn's end just once.
    bool ok = read_file(&arena, folder, "config.json", &model, error) &&
              read_file(&arena, folder, "generation_config.json", &generation, error) &&
              read_file(&arena, folder, "tokenizer_config.json", &names, error) &&
              read_settings(generation.root ? &generation : &model, settings, error) &&
              read_eos_ids(&generation, generation.root, stop_tokens, error) &&
              read_eos_ids(&model, model.root, stop_tokens, error) &&
              read_eos_ids(&model, json_get(model.root, "text_config"), stop_tokens, error) &&
              read_eos_name(&names, tokenizer, stop_tokens, error);
    arena_free(&arena);
    return ok;
}
