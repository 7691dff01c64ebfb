#include "models/drafters/draft_head.h"

#include "base/checked.h"
#include "base/file.h"
#include "models/drafters/drafts.h"
#include "models/expected_formats.h"
#include "models/loaded.h"
#include "models/naming.h"
#include "models/weights.h"

#define NARROWED_GROUP 64
// Keeps the layers of a page as well aligned as the page is.
#define PREAMBLE_ALIGNMENT KIB

static bool report_absence(const Model *model, Error *error) {
    const char *family = model->network.family;
    if (head_is_built_in(family)) {
        return error_set(
            error, ERROR_INVALID,
            "--mtp: this checkpoint has no drafting head, as most conversions drop it; write one "
            "with 'apus quantize --mtp --model Qwen/NAME --out FOLDER', or with mlx-vlm's split, "
            "and add --mtp-assistant-model FOLDER");
    }
    if (strncmp(family, "gemma4", strlen("gemma4")) == 0) {
        return error_set(error, ERROR_INVALID,
                         "--mtp: Gemma 4's drafting head is a checkpoint of its own, named after "
                         "the model; add for example --mtp-assistant-model "
                         "google/gemma-4-26B-A4B-it-assistant");
    }
    return error_set(error, ERROR_INVALID,
                     "--mtp: %s models have no drafting head, as Gemma 4 and Qwen3.5 do; use "
                     "--draft-model or --ngram",
                     family);
}

bool model_check_head_config(const Json *config, Budget *budget, Error *error) {
    Arena arena = {.budget = budget};
    Network network;
    bool ok = head_network_declare(&network, &arena, config, NULL, error);
    arena_free(&arena);
    return ok;
}

// With no checkpoint, the head can only be planned.
static bool declare(Model *model, const Json *config, const Checkpoint *checkpoint, Error *error) {
    DraftHead *head = model->draft_head;
    if (!head_network_declare(&head->network, &model->arena, config, &model->network, error)) {
        return false;
    }
    if (model->options.kv_bits != 32) {
        network_round_inputs(&head->network);
    }
    if (!checkpoint) {
        expect_formats(&head->network, config, 0);
        return true;
    }
    head->bindings = bind_weights(&head->network, checkpoint, error);
    return head->bindings != NULL;
}

static bool open_built_in(Model *model, const Json *config, Error *error) {
    if (!head_is_built_in(model->network.family) ||
        (model->checkpoint && !naming_finds_head(model->checkpoint))) {
        return report_absence(model, error);
    }
    return declare(model, config, model->checkpoint, error) || error_prefix(error, "--mtp");
}

static bool open_separate(Model *model, const char *path, Error *error) {
    DraftHead *head = model->draft_head;
    if (path_is_file(path)) {
        const Json *config = json_read_file(&model->arena, path, error);
        return config && declare(model, config, NULL, error);
    }
    head->checkpoint = checkpoint_open(model->budget, path, error);
    Digest digest;
    if (!head->checkpoint || !checkpoint_digest(head->checkpoint, &digest, error)) {
        return false;
    }
    // Saved state holds the head's keys and values too.
    model->checkpoint_digest = digest_extend(model->checkpoint_digest, &digest, sizeof digest);
    return declare(model, checkpoint_config(head->checkpoint), head->checkpoint, error);
}

static bool is_quantized(const Network *network) {
    const DeclaredWeight *weight = network->weights;
    while (weight && !(weight->matrix && weight->matrix->format.encoding != ENCODING_FLOAT)) {
        weight = weight->next;
    }
    return weight != NULL;
}

// 0 keeps the floats. Beside a quantized model they would take much of a round's time. By default
// 4 bits go to what has most of the weights, and the small matrices get 8.
static size_t narrowed_bits(const DeclaredWeight *weight, size_t asked, bool model_is_quantized) {
    if (!weight->matrix || weight->matrix->format.encoding != ENCODING_FLOAT ||
        weight->spec.columns % NARROWED_GROUP != 0 || asked == 16 ||
        (!asked && !model_is_quantized)) {
        return 0;
    }
    if (asked && !weight->spec.is_router) {
        return asked;
    }
    return weight->mlp || weight->bank || weight->spec.role == WEIGHT_EMBEDDING ? 4 : 8;
}

static void narrow(Model *model) {
    bool model_is_quantized = is_quantized(&model->network);
    DeclaredWeight *weight = model->draft_head->network.weights;
    for (; weight; weight = weight->next) {
        size_t bits = narrowed_bits(weight, model->options.mtp_bits, model_is_quantized);
        if (bits > 0) {
            weight->is_narrowed = true;
            weight->stored_scalar = weight->matrix->format.scalar;
            weight->matrix->format =
                (WeightFormat){ENCODING_AFFINE, SCALAR_BF16, bits, NARROWED_GROUP};
        }
    }
}

static bool check_bits(const ModelOptions *options, Error *error) {
    size_t bits = options->mtp_bits;
    return bits == 0 || bits == 4 || bits == 8 || bits == 16 ||
           error_set(error, ERROR_INVALID, "--mtp-bits must be 4, 8 or 16, not %zu", bits);
}

static bool open_asked(Model *model, const Json *config, Error *error) {
    const char *path = model->options.mtp_model;
    if (!path) {
        return open_built_in(model, config, error);
    }
    return open_separate(model, path, error) ||
           error_prefix(error, "--mtp-assistant-model %s", path);
}

bool draft_head_open(Model *model, const Json *config, Error *error) {
    if (!check_bits(&model->options, error)) {
        return false;
    }
    if (!model->options.mtp) {
        return true;
    }
    DraftHead *head = arena_alloc(&model->arena, sizeof *head, error);
    model->draft_head = head;
    if (!head || !open_asked(model, config, error)) {
        return false;
    }
    const HeadNetwork *shape = head->network.as_head;
    narrow(model);
    model->network.follower = (Follower){draft_head_follow, model, shape->store != NULL};
    model->network.states[STATE_FULL].preamble =
        size_round_up(shape->width * sizeof(float), PREAMBLE_ALIGNMENT);
    model->info.drafting_head = head->network.family;
    return true;
}

bool draft_head_read(Model *model, const Log *log, Error *error) {
    DraftHead *head = model->draft_head;
    if (!head) {
        return true;
    }
    const ModelSide *side = &model->sides[head->side];
    bool has_experts = head->side == SIDE_GPU || !model->experts;
    size_t start = weights_size(&model->network, head->side, side->backend, has_experts);
    WeightHome homes[SIDE_COUNT] = {0};
    homes[head->side] = (WeightHome){side->backend, (uint8_t *)side->weights + start, true};
    bool ok = weights_read(&head->network, head->bindings, homes, log, error);
    draft_head_close(head);
    return ok;
}

void draft_head_close(DraftHead *head) {
    if (head) {
        checkpoint_close(head->checkpoint);
        head->checkpoint = NULL;
        head->bindings = NULL;
    }
}

size_t draft_head_size(const Model *model, Side side) {
    const DraftHead *head = model->draft_head;
    return head ? weights_size(&head->network, side, model->sides[side].backend, true) : 0;
}

size_t draft_head_staging(const Model *model) {
    return model->draft_head ? weights_staging_size(&model->draft_head->network) : 0;
}

// Returns their size. With no memory, it only counts.
static size_t place_buffers(DraftHead *head, size_t outputs, uint8_t *memory) {
    size_t width = head->network.as_head->width;
    size_t alignment = SIDE_ALIGNMENT(head->side);
    size_t offset = size_round_up(head->capacity * width * sizeof(float), alignment);
    head->hidden = (float *)memory;
    for (DeclaredBuffer *buffer = head->network.buffers; buffer; buffer = buffer->next) {
        size_t rows = buffer->carried ? head->capacity : outputs;
        *buffer->buffer = memory ? (float *)(memory + offset) : NULL;
        offset += size_round_up(rows * buffer->width * sizeof(float), alignment);
    }
    return offset;
}

bool draft_head_take(Model *model, Budget *budget, Error *error) {
    DraftHead *head = model->draft_head;
    if (!head) {
        return true;
    }
    const ModelInfo *info = &model->info;
    Backend *backend = model->backend;
    head->side = info->gpu_layers > 0 ? SIDE_GPU : SIDE_HOST;
    for (DeclaredWeight *weight = head->network.weights; weight; weight = weight->next) {
        weight->side = head->side;
    }
    draft_head_size(model, head->side); // Lays its experts out.
    head->capacity = head->network.as_head->store ? info->max_rows : info->max_outputs;
    head->rows = budget_alloc(budget, head->capacity * sizeof(Row), error);
    head->moves = budget_alloc(budget, MOVE_LISTS * head->capacity * sizeof(RowMove), error);
    head->buffers = backend->alloc(backend, place_buffers(head, info->max_outputs, NULL), error);
    if (!head->rows || !head->moves || !head->buffers) {
        return false;
    }
    place_buffers(head, info->max_outputs, head->buffers);
    draft_head_rehearse(model);
    return true;
}

void draft_head_release(Model *model) {
    DraftHead *head = model->draft_head;
    if (!head) {
        return;
    }
    if (head->buffers) {
        model->backend->release(model->backend, head->buffers);
    }
    budget_free(head->rows);
    budget_free(head->moves);
    head->buffers = NULL;
    head->rows = NULL;
    head->moves = NULL;
    head->followed_count = 0;
}
