#include "chat/drafting.h"

#include "base/checked.h"
#include "engine/head_drafter.h"
#include "engine/model_drafter.h"
#include "engine/ngram_drafter.h"
#include "models/drafters/drafts.h"
#include "models/guest.h"

// Models of one series pad their tables to different lengths, by less than this share.
#define PADDING_SHARE 256
#define DRAFT_PREFILL_SIZE 256

static bool uses_head(const DraftOptions *options) {
    return options->mtp && !options->model;
}

static size_t most_tokens(const DraftOptions *options) {
    size_t usual = options->model   ? DRAFTING_MODEL_TOKENS
                   : options->mtp   ? DRAFTING_HEAD_TOKENS
                   : options->ngram ? DRAFTING_NGRAM_TOKENS
                                    : 0;
    size_t asked =
        uses_head(options) && options->mtp_tokens ? options->mtp_tokens : options->most_tokens;
    return usual > 0 && asked ? size_min(asked, DRAFT_MOST_TOKENS) : usual;
}

void drafting_ask_room(const DraftOptions *options, ModelOptions *target) {
    target->most_drafts = most_tokens(options);
    target->mtp = uses_head(options) && !options->mtp_model;
    target->mtp_bits = options->mtp_bits;
}

static bool check_head_config(const void *context, const Json *config, Budget *budget,
                              Error *error) {
    (void)context;
    return model_check_head_config(config, budget, error);
}

bool drafting_find_head(Drafting *drafting, const DraftOptions *options, HubOptions hub,
                        ModelOptions *target, Error *error) {
    if (options->mtp_bits && !options->mtp) {
        return error_set(error, ERROR_INVALID, "--mtp-bits applies to --mtp, which is not given");
    }
    if (!uses_head(options) || !options->mtp_model) {
        return true;
    }
    hub.check_config = check_head_config;
    hub.weights_suffice = true;
    target->mtp = true;
    target->mtp_model = drafting->head.text;
    return hub_resolve(options->mtp_model, &hub, &drafting->head, error) ||
           error_prefix(error, "--mtp-assistant-model");
}

static ModelOptions draft_model_options(const DraftOptions *options, const ModelOptions *target) {
    size_t usual = size_min(DRAFTING_CONTEXT, target->context ? target->context : SIZE_MAX);
    size_t context = size_max(options->context ? options->context : usual, 2);
    return (ModelOptions){.isa = target->isa,
                          .threads = target->threads,
                          .prefill_size = size_min(context, DRAFT_PREFILL_SIZE),
                          .context = context,
                          .device = "cpu", // Until the target offers its card.
                          .general_kernels = target->general_kernels,
                          .known_sequences = MODEL_DRAFTER_SEQUENCES};
}

static Model *sketch_model(Budget *budget, const char *path, const ModelOptions *options,
                           Error *error) {
    Arena arena = {.budget = budget};
    const Json *config = json_read_file(&arena, path, error);
    Model *model = config ? model_sketch(budget, NULL, config, 0, options, error) : NULL;
    arena_free(&arena);
    return model;
}

// Control tokens may differ, as between a base model and its tuned form: at worst a draft is lost.
static bool compare_tokenizers(const Tokenizer *own, const Tokenizer *targets, Error *error) {
    size_t size = size_min(tokenizer_size(own), tokenizer_size(targets));
    for (int32_t id = 0; (size_t)id < size; id++) {
        Slice piece = tokenizer_piece(own, id);
        Slice wanted = tokenizer_piece(targets, id);
        if (!tokenizer_is_special(own, id) && !tokenizer_is_special(targets, id) &&
            !slice_equal(piece, wanted)) {
            return error_set(error, ERROR_INVALID,
                             "it has another vocabulary: its token %d is '%.*s', and the model's "
                             "is '%.*s'",
                             id, (int)size_min(piece.length, 64), piece.bytes,
                             (int)size_min(wanted.length, 64), wanted.bytes);
        }
    }
    return true;
}

static bool check_vocabulary(const Model *model, const char *folder, const DraftTarget *target,
                             Error *error) {
    size_t own = model_info(model)->vocabulary;
    size_t wanted = model_info(target->model)->vocabulary;
    if (size_max(own, wanted) - size_min(own, wanted) > wanted / PADDING_SHARE) {
        return error_set(error, ERROR_INVALID,
                         "it has a vocabulary of %zu tokens, but the model has one of %zu", own,
                         wanted);
    }
    Path path;
    if (!path_format(&path, error, "%s/tokenizer.json", folder)) {
        return false;
    }
    if (!target->tokenizer || !path_may_be_file(path.text)) {
        return true;
    }
    Tokenizer *tokenizer = tokenizer_load(target->hub.budget, path.text, error);
    bool ok = tokenizer && compare_tokenizers(tokenizer, target->tokenizer, error);
    tokenizer_free(tokenizer);
    return ok;
}

static bool check_config(const void *context, const Json *config, Budget *budget, Error *error) {
    (void)context;
    return model_check_config(config, budget, error);
}

static bool prepare_model(Drafting *drafting, const DraftOptions *options,
                          const DraftTarget *target, Error *error) {
    HubOptions hub = target->hub;
    hub.check_config = check_config;
    Path path;
    if (!hub_resolve(options->model, &hub, &path, error)) {
        return false;
    }
    ModelOptions own = draft_model_options(options, &target->options);
    budget_init(&drafting->budget, budget_left(hub.budget));
    drafting->model = path_is_file(path.text)
                          ? sketch_model(&drafting->budget, path.text, &own, error)
                          : model_prepare(&drafting->budget, path.text, &own, error);
    if (!drafting->model || !check_vocabulary(drafting->model, path.text, target, error) ||
        !model_take_guest(target->model, drafting->model, error)) {
        return false;
    }
    drafting->drafter = model_drafter_create(hub.budget, drafting->model, target->model,
                                             own.context, most_tokens(options), error);
    return drafting->drafter != NULL;
}

bool drafting_prepare(Drafting *drafting, const DraftOptions *options, const DraftTarget *target,
                      Error *error) {
    if (options->model) {
        return prepare_model(drafting, options, target, error) ||
               error_prefix(error, "the draft model %s", options->model);
    }
    if (options->mtp) {
        drafting->drafter =
            head_drafter_create(target->hub.budget, target->model, most_tokens(options), error);
        return drafting->drafter != NULL;
    }
    if (options->ngram) {
        drafting->drafter = ngram_drafter_create(target->hub.budget, most_tokens(options), error);
        return drafting->drafter != NULL;
    }
    return true;
}

bool drafting_finish(Drafting *drafting, const Log *log, Error *error) {
    if (drafting->model && !model_finish(drafting->model, &(Log){0}, error)) {
        return error_prefix(error, "the draft model");
    }
    if (drafting->model) {
        log_printf(log, LOG_INFO, "Draft model loaded successfully: %s on %s",
                   model_info(drafting->model)->family, model_info(drafting->model)->device);
    }
    if (drafting->drafter) {
        log_printf(log, LOG_INFO, "Using speculative decoding: %s, at most %zu drafts a round",
                   drafting->drafter->name, drafting->drafter->most_tokens);
    }
    return true;
}

void drafting_free(Drafting *drafting) {
    drafter_free(drafting->drafter);
    model_free(drafting->model);
}
