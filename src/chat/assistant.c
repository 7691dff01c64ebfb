#include "chat/assistant.h"

#include <stdlib.h>

#include "base/checked.h"
#include "base/system.h"
#include "base/utf8.h"
#include "chat/model_defaults.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/hub.h"

// The default limit leaves a tenth of the free memory, up to this, to other programs.
#define LARGEST_RESERVE (2 * GIB)

struct Assistant {
    Budget budget;
    Log log;
    Tokenizer *tokenizer;
    ChatTemplate *template; // NULL if the checkpoint has none.
    Settings settings;
    TokenList stop_tokens;
    Model *model;
    Engine *engine;
};

size_t assistant_default_memory_limit(void) {
    size_t available = system_free_memory();
    return available - size_min(available / 10, LARGEST_RESERVE);
}

static bool find_folder(Assistant *assistant, const AssistantOptions *options, Path *folder,
                        Error *error) {
    HubOptions hub = {.budget = &assistant->budget,
                      .log = options->log,
                      .update = options->update,
                      .check_config = model_check_config};
    return hub_resolve(options->name, &hub, folder, error);
}

// A folder that holds no usable checkpoint should be reported as that, not as a missing tokenizer.
static bool check_folder(Assistant *assistant, const char *folder, Error *error) {
    Checkpoint *checkpoint = checkpoint_open(&assistant->budget, folder, error);
    bool ok =
        checkpoint && model_check_config(checkpoint_config(checkpoint), &assistant->budget, error);
    checkpoint_close(checkpoint);
    return ok;
}

static bool load_tokenizer(Assistant *assistant, const char *folder, Error *error) {
    Path path;
    if (!path_format(&path, error, "%s/tokenizer.json", folder)) {
        return false;
    }
    assistant->tokenizer = tokenizer_load(&assistant->budget, path.text, error);
    return assistant->tokenizer != NULL;
}

static bool load_template(Assistant *assistant, const char *folder, const char *replacement,
                          Error *error) {
    assistant->template = chat_template_load(&assistant->budget, folder, replacement, error);
    if (!assistant->template && !replacement && error->code == ERROR_NOT_FOUND) {
        log_printf(&assistant->log, LOG_WARNING,
                   "the model has no chat template, so it can only continue raw text");
        return true;
    }
    return assistant->template != NULL;
}

// Some checkpoints list control tokens past their embeddings, such as the image markers of a
// text-only model. Ordinary text never encodes to those, so they may stay.
static bool check_vocabulary(const Assistant *assistant, const char *folder, Error *error) {
    size_t vocabulary = model_info(assistant->model)->vocabulary;
    for (size_t id = vocabulary; id < tokenizer_size(assistant->tokenizer); id++) {
        if (!tokenizer_is_special(assistant->tokenizer, (int32_t)id) &&
            tokenizer_piece(assistant->tokenizer, (int32_t)id).length > 0) {
            return error_set(
                error, ERROR_INVALID,
                "%s/tokenizer.json: has token %zu, but config.json's vocab_size is %zu", folder, id,
                vocabulary);
        }
    }
    return true;
}

static bool load(Assistant *assistant, const AssistantOptions *options, Error *error) {
    Path folder;
    if (!find_folder(assistant, options, &folder, error) ||
        !check_folder(assistant, folder.text, error) ||
        !load_tokenizer(assistant, folder.text, error) ||
        !load_template(assistant, folder.text, options->chat_template_file, error) ||
        !model_defaults_read(folder.text, assistant->tokenizer, &assistant->settings,
                             &assistant->stop_tokens, error)) {
        return false;
    }
    assistant->model = model_prepare(&assistant->budget, folder.text, &options->model, error);
    if (!assistant->model || !check_vocabulary(assistant, folder.text, error)) {
        return false;
    }
    assistant->engine = engine_create(&assistant->budget, assistant->model, error);
    return assistant->engine && model_finish(assistant->model, &assistant->log, error);
}

Assistant *assistant_open(const AssistantOptions *options, Error *error) {
    Assistant *assistant = calloc(1, sizeof *assistant); // It holds the budget for all the rest.
    if (!assistant) {
        error_format_errno(error, "cannot open %s", options->name);
        return NULL;
    }
    budget_init(&assistant->budget,
                options->memory_limit ? options->memory_limit : assistant_default_memory_limit());
    assistant->log = options->log;
    assistant->settings = options->settings;
    assistant->stop_tokens.budget = &assistant->budget;
    if (!load(assistant, options, error)) {
        assistant_close(assistant);
        return NULL;
    }
    return assistant;
}

void assistant_shut_down(Assistant *assistant) {
    engine_shut_down(assistant->engine);
}

void assistant_close(Assistant *assistant) {
    if (!assistant) {
        return;
    }
    engine_free(assistant->engine);
    model_free(assistant->model);
    token_list_free(&assistant->stop_tokens);
    chat_template_free(assistant->template);
    tokenizer_free(assistant->tokenizer);
    free(assistant);
}

Budget *assistant_budget(Assistant *assistant) {
    return &assistant->budget;
}

Engine *assistant_engine(Assistant *assistant) {
    return assistant->engine;
}

const Tokenizer *assistant_tokenizer(const Assistant *assistant) {
    return assistant->tokenizer;
}

const ModelInfo *assistant_model_info(const Assistant *assistant) {
    return model_info(assistant->model);
}

const Settings *assistant_settings(const Assistant *assistant) {
    return &assistant->settings;
}

const int32_t *assistant_stop_tokens(const Assistant *assistant, size_t *count) {
    *count = assistant->stop_tokens.count;
    return assistant->stop_tokens.ids;
}

bool assistant_render(const Assistant *assistant, const Conversation *conversation, Arena *arena,
                      RenderedPrompt *prompt, Error *error) {
    if (!assistant->template) {
        return error_set(error, ERROR_INVALID,
                         "the model has no chat template: complete raw text instead, or give it "
                         "one with --chat-template-file");
    }
    return chat_template_render(assistant->template, conversation, arena, prompt, error);
}

static bool encode(const Assistant *assistant, Slice text, EncodeOptions options, TokenList *tokens,
                   Error *error) {
    size_t valid = utf8_valid_length(text);
    if (valid < text.length) {
        return error_set(error, ERROR_INVALID, "the text is not UTF-8 at byte %zu", valid);
    }
    return tokenizer_encode(assistant->tokenizer, text, options, tokens, error);
}

bool assistant_encode_chat(const Assistant *assistant, const Conversation *conversation,
                           TokenList *tokens, Error *error) {
    Arena arena = {.budget = tokens->budget};
    RenderedPrompt prompt;
    bool ok = assistant_render(assistant, conversation, &arena, &prompt, error);
    if (ok) {
        // A template writes its own BOS.
        EncodeOptions options = {.untrusted = prompt.untrusted,
                                 .untrusted_count = prompt.untrusted_count};
        ok = encode(assistant, prompt.text, options, tokens, error);
    }
    arena_free(&arena);
    return ok;
}

bool assistant_encode_text(const Assistant *assistant, Slice text, bool add_special,
                           TokenList *tokens, Error *error) {
    return encode(assistant, text, (EncodeOptions){.add_special = add_special}, tokens, error);
}

bool assistant_decode(const Assistant *assistant, const int32_t *tokens, size_t count, Buffer *out,
                      Error *error) {
    size_t id_count =
        size_max(tokenizer_size(assistant->tokenizer), model_info(assistant->model)->vocabulary);
    Detokenizer detokenizer = {.tokenizer = assistant->tokenizer, .starts_text = true};
    for (size_t i = 0; i < count; i++) {
        if (tokens[i] < 0 || (size_t)tokens[i] >= id_count) {
            return error_set(error, ERROR_INVALID, "tokens has %d, but ids run from 0 to %zu",
                             tokens[i], id_count - 1);
        }
        detokenizer_push(&detokenizer, tokens[i], out);
    }
    detokenizer_finish(&detokenizer, out);
    return buffer_check(out, error);
}
