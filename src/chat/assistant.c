#include "chat/assistant.h"

#include <stdlib.h>

#include "base/checked.h"
#include "base/system.h"
#include "chat/model_defaults.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/hub.h"

// The default limit leaves a tenth of the free memory, up to this, to other programs.
#define LARGEST_RESERVE (2 * GIB)
// A request holds a connection and its thread, and for each token its part of the body, of the
// JSON tree, of the prompt's copies and of the reply.
#define REQUEST_SIZE (3 * MIB / 2)
#define REQUEST_SIZE_A_TOKEN 128
// Gemma's takes 88 bytes a word, and Qwen's 62.
#define TOKENIZER_SIZE_A_WORD 96

struct Assistant {
    Budget *budget; // The caller's, or else `own_budget`.
    Budget own_budget;
    Path folder;
    Log log;
    Tokenizer *tokenizer;
    ChatTemplate *template; // NULL if the checkpoint has none.
    TemplateTraits traits;
    atomic_bool has_warned;
    Settings settings;
    TokenList stop_tokens;
    Model *model;
    double guessed_speed;
    Drafting drafting;
    Engine *engine;
    IntactFiles intact_files;
    pthread_mutex_t lexicon_lock;
    Lexicon *lexicon; // NULL until a reply is constrained.
};

size_t assistant_default_memory_limit(void) {
    size_t available = system_free_memory();
    return available - size_min(available / 10, LARGEST_RESERVE);
}

static ModelOptions model_options(const AssistantOptions *options) {
    ModelOptions model = options->model;
    model.request_size = REQUEST_SIZE;
    model.request_size_a_token = REQUEST_SIZE_A_TOKEN;
    drafting_ask_room(&options->drafts, &model);
    return model;
}

static bool check_fit(const void *context, const Json *config, Budget *budget, Error *error) {
    const AssistantOptions *options = context;
    ModelOptions model = model_options(options);
    size_t program = options->limits_process ? system_program_size() : 0;
    return model_check_fit(config, &model, budget->limit, program, error);
}

static bool find_model(Assistant *assistant, const AssistantOptions *options, bool is_forecast,
                       Path *path, Error *error) {
    HubOptions hub = {.budget = assistant->budget,
                      .log = options->log,
                      .update = options->update,
                      .check_config = is_forecast ? NULL : check_fit,
                      .context = options,
                      .config_suffices = is_forecast};
    if (!hub_resolve(options->name, &hub, path, error)) {
        return false;
    }
    // Only now, because a download leaves more of the libraries resident.
    return !options->limits_process || budget_charge_program(assistant->budget, error);
}

// A folder that holds no usable checkpoint should be reported as that, not as a missing tokenizer.
static bool check_folder(Assistant *assistant, const char *folder, Error *error) {
    Checkpoint *checkpoint = checkpoint_open(assistant->budget, folder, error);
    bool ok =
        checkpoint && model_check_config(checkpoint_config(checkpoint), assistant->budget, error);
    checkpoint_close(checkpoint);
    return ok;
}

static bool load_tokenizer(Assistant *assistant, const char *folder, Error *error) {
    Path path;
    if (!path_format(&path, error, "%s/tokenizer.json", folder)) {
        return false;
    }
    assistant->tokenizer = tokenizer_load(assistant->budget, path.text, error);
    return assistant->tokenizer != NULL;
}

static bool load_template(Assistant *assistant, const char *folder, const char *replacement,
                          Error *error) {
    assistant->template = chat_template_load(assistant->budget, folder, replacement, error);
    if (!assistant->template && !replacement && error->code == ERROR_NOT_FOUND) {
        log_printf(&assistant->log, LOG_WARNING,
                   "the model has no chat template, so it can only continue raw text");
        return true;
    }
    return assistant->template &&
           template_traits_find(assistant->template, assistant->budget, &assistant->traits, error);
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

static HubOptions drafter_hub(const Assistant *assistant, const AssistantOptions *options) {
    bool only_plans = assistant->folder.text[0] == '\0';
    return (HubOptions){.budget = assistant->budget,
                        .log = options->log,
                        .update = options->update,
                        .config_suffices = only_plans};
}

static bool find_head(Assistant *assistant, const AssistantOptions *options, ModelOptions *model,
                      Error *error) {
    return drafting_find_head(&assistant->drafting, &options->drafts,
                              drafter_hub(assistant, options), model, error);
}

static bool create_engine(Assistant *assistant, const AssistantOptions *options, Error *error) {
    DraftTarget target = {.model = assistant->model,
                          .options = model_options(options),
                          .tokenizer = assistant->tokenizer,
                          .hub = drafter_hub(assistant, options)};
    if (!drafting_prepare(&assistant->drafting, &options->drafts, &target, error)) {
        return false;
    }
    EngineOptions engine = options->engine;
    engine.drafter = assistant->drafting.drafter;
    assistant->engine = engine_create(assistant->budget, assistant->model, &engine, error);
    return assistant->engine != NULL;
}

// Takes all that the plan must count beside the model.
static bool prepare(Assistant *assistant, const AssistantOptions *options, const char *folder,
                    Error *error) {
    if (!check_folder(assistant, folder, error) || !load_tokenizer(assistant, folder, error) ||
        !load_template(assistant, folder, options->chat_template_file, error) ||
        !model_defaults_read(folder, assistant->tokenizer, &assistant->settings,
                             &assistant->stop_tokens, error)) {
        return false;
    }
    ModelOptions model = model_options(options);
    if (!find_head(assistant, options, &model, error)) {
        return false;
    }
    assistant->model = model_prepare(assistant->budget, folder, &model, error);
    if (!assistant->model || !check_vocabulary(assistant, folder, error)) {
        return false;
    }
    return create_engine(assistant, options, error);
}

// The same from a config.json, with an allowance in place of the tokenizer.
static bool sketch(Assistant *assistant, const AssistantOptions *options, const char *path,
                   size_t bits, Error *error) {
    Path file;
    if (!path_format(&file, error, "%s%s", path, path_is_folder(path) ? "/config.json" : "")) {
        return false;
    }
    Budget *budget = assistant->budget;
    Arena arena = {.budget = budget};
    ModelOptions model = model_options(options);
    if (!find_head(assistant, options, &model, error)) {
        return false;
    }
    const Json *config = json_read_file(&arena, file.text, error);
    const char *folder = path_is_folder(path) ? path : NULL;
    assistant->model = config ? model_sketch(budget, folder, config, bits, &model, error) : NULL;
    arena_free(&arena);
    if (!assistant->model ||
        !budget_charge(budget, model_info(assistant->model)->vocabulary * TOKENIZER_SIZE_A_WORD,
                       error)) {
        return false;
    }
    return create_engine(assistant, options, error);
}

static Assistant *create(const AssistantOptions *options, Error *error) {
    Assistant *assistant = calloc(1, sizeof *assistant); // It may hold the budget for all the rest.
    if (!assistant) {
        error_format_errno(error, "cannot open %s", options->name);
        return NULL;
    }
    budget_init(&assistant->own_budget,
                options->memory_limit ? options->memory_limit : assistant_default_memory_limit());
    assistant->budget = options->budget ? options->budget : &assistant->own_budget;
    pthread_mutex_init(&assistant->lexicon_lock, NULL);
    pthread_mutex_init(&assistant->intact_files.lock, NULL);
    assistant->log = options->log;
    assistant->settings = options->settings;
    assistant->stop_tokens.budget = assistant->budget;
    return assistant;
}

// Before there is a plan, a want of memory cannot come with its numbers.
static bool advise(const Assistant *assistant, Error *error) {
    return error->code == ERROR_MEMORY && !assistant->drafting.model &&
           error_prefix(error, "no room even for the model's small files, so raise --mem-limit");
}

Assistant *assistant_open(const AssistantOptions *options, Error *error) {
    Assistant *assistant = create(options, error);
    if (!assistant || !find_model(assistant, options, false, &assistant->folder, error) ||
        !(prepare(assistant, options, assistant->folder.text, error) || advise(assistant, error)) ||
        !model_finish(assistant->model, &assistant->log, error) ||
        !drafting_finish(&assistant->drafting, &assistant->log, error) ||
        !engine_start(assistant->engine, &assistant->log, error)) {
        assistant_close(assistant);
        return NULL;
    }
    // Now, while the engine has no job and leaves the model alone.
    assistant->guessed_speed = plan_guess_decode_speed(assistant->model);
    return assistant;
}

bool assistant_forecast(const AssistantOptions *options, size_t bits, Forecast *forecast,
                        Error *error) {
    Assistant *assistant = create(options, error);
    Path path;
    bool ok = assistant && find_model(assistant, options, true, &path, error);
    if (ok) {
        bool has_weights = bits == 0 && path_is_folder(path.text);
        ok = has_weights ? prepare(assistant, options, path.text, error)
                         : sketch(assistant, options, path.text, bits, error);
        ok = ok ? plan_forecast(assistant->model, forecast, error) : advise(assistant, error);
    }
    if (ok) {
        plan_warn(assistant->model, &forecast->plan, &assistant->log);
    }
    assistant_close(assistant);
    return ok;
}

bool assistant_sketch_plan(const AssistantOptions *options, Plan *plan, Error *error) {
    Assistant *assistant = create(options, error);
    bool ok = assistant && sketch(assistant, options, options->name, 0, error) &&
              plan_choose(assistant->model, plan, error);
    assistant_close(assistant);
    return ok;
}

bool assistant_sketch_ceilings(const AssistantOptions *options, Ceiling *ceilings, size_t count,
                               Error *error) {
    Assistant *assistant = create(options, error);
    bool ok = assistant && sketch(assistant, options, options->name, 0, error) &&
              plan_ceilings(assistant->model, ceilings, count, error);
    assistant_close(assistant);
    return ok;
}

void assistant_shut_down(Assistant *assistant) {
    engine_shut_down(assistant->engine);
}

void assistant_close(Assistant *assistant) {
    if (!assistant) {
        return;
    }
    engine_free(assistant->engine);
    drafting_free(&assistant->drafting);
    lexicon_free(assistant->lexicon);
    pthread_mutex_destroy(&assistant->lexicon_lock);
    pthread_mutex_destroy(&assistant->intact_files.lock);
    model_free(assistant->model);
    token_list_free(&assistant->stop_tokens);
    chat_template_free(assistant->template);
    tokenizer_free(assistant->tokenizer);
    free(assistant);
}

Budget *assistant_budget(Assistant *assistant) {
    return assistant->budget;
}

const char *assistant_folder(const Assistant *assistant) {
    return assistant->folder.text;
}

const Plan *assistant_plan(const Assistant *assistant) {
    return model_plan(assistant->model);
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

double assistant_guessed_speed(const Assistant *assistant) {
    return assistant->guessed_speed;
}

size_t assistant_gpu_memory(const Assistant *assistant) {
    const Budget *budget = model_gpu_budget(assistant->model);
    return budget ? atomic_load(&budget->used) : 0;
}

bool assistant_expert_stats(const Assistant *assistant, ExpertStats *stats) {
    return model_expert_stats(assistant->model, stats);
}

const Settings *assistant_settings(const Assistant *assistant) {
    return &assistant->settings;
}

const int32_t *assistant_stop_tokens(const Assistant *assistant, size_t *count) {
    *count = assistant->stop_tokens.count;
    return assistant->stop_tokens.ids;
}

bool assistant_takes(const Assistant *assistant, MediaKind kind) {
    const ModelInfo *model = assistant_model_info(assistant);
    return kind == MEDIA_IMAGE ? model->image != NULL : model->audio != NULL;
}

IntactFiles *assistant_intact_files(Assistant *assistant) {
    return &assistant->intact_files;
}

const TemplateTraits *assistant_traits(const Assistant *assistant) {
    return &assistant->traits;
}

void assistant_warn_of_generic_calls(Assistant *assistant) {
    if (!atomic_exchange(&assistant->has_warned, true)) {
        log_printf(&assistant->log, LOG_WARNING,
                   "the chat template has no known syntax for tools, so the prompt teaches a "
                   "generic one, which the model may follow poorly");
    }
}

const Lexicon *assistant_lexicon(Assistant *assistant, Error *error) {
    pthread_mutex_lock(&assistant->lexicon_lock);
    if (!assistant->lexicon) {
        assistant->lexicon = lexicon_create(
            assistant->budget, assistant->tokenizer, model_info(assistant->model)->vocabulary,
            assistant->stop_tokens.ids, assistant->stop_tokens.count, error);
    }
    const Lexicon *lexicon = assistant->lexicon;
    pthread_mutex_unlock(&assistant->lexicon_lock);
    return lexicon;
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
