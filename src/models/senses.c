#include "models/senses.h"

#include "base/checked.h"
#include "models/loaded.h"

// A decoded item is smaller than this for each of its tokens' pixels, with room for its file.
#define BYTES_A_PIXEL 6
#define BYTES_A_SAMPLE 16

static bool read_settings(Model *model, MediaKind kind, const char *folder, const Json *config,
                          Error *error) {
    Senses *senses = &model->senses;
    if (kind == MEDIA_AUDIO) {
        bool ok = audio_settings_read(model->budget, folder, config, &senses->audio, error);
        senses->of[kind].most_tokens = senses->audio.max_tokens;
        return ok;
    }
    bool ok = image_settings_read(model->budget, folder, config, &senses->image, error);
    size_t given = model->options.image_tokens;
    senses->of[kind].most_tokens = size_min(senses->image.max_tokens, given ? given : SIZE_MAX);
    return ok;
}

static bool check_fit_with_text(const Model *model, MediaKind kind, Error *error) {
    const Senses *senses = &model->senses;
    const Network *network = &model->network;
    size_t width = tower_output_width(senses->of[kind].tower);
    if (width != network->embedding->columns) {
        return error_set(error, ERROR_INVALID,
                         "its embeddings have %zu numbers, and the text model's have %zu", width,
                         network->embedding->columns);
    }
    Placeholder marks = kind == MEDIA_IMAGE ? senses->image.placeholder : senses->audio.placeholder;
    const int32_t tokens[] = {marks.token, marks.begin, marks.end, network->media.token};
    for (size_t i = 0; i < COUNT_OF(tokens); i++) {
        if (tokens[i] >= (int64_t)network->vocabulary) {
            return error_set(error, ERROR_INVALID, "it uses token %d, but ids run from 0 to %zu",
                             tokens[i], network->vocabulary - 1);
        }
    }
    return true;
}

static bool open_tower(Model *model, MediaKind kind, const char *folder, const Json *config,
                       Error *error) {
    if (model->checkpoint && !tower_is_stored(model->checkpoint, kind)) {
        return error_set(error, ERROR_INVALID, "the checkpoint has none of its tensors");
    }
    Tower *tower = tower_declare(model->budget, config, kind, error);
    model->senses.of[kind].tower = tower;
    if (tower && !model->checkpoint) {
        tower_expect_formats(tower, config);
    }
    return tower && (!model->checkpoint || tower_bind(tower, model->checkpoint, error)) &&
           read_settings(model, kind, folder, config, error) &&
           check_fit_with_text(model, kind, error);
}

// Any other failure is the machine's, and says nothing of the checkpoint.
static bool is_mismatch(const Error *failure) {
    return failure->code == ERROR_INVALID || failure->code == ERROR_UNSUPPORTED;
}

static bool detect(Model *model, MediaKind kind, const char *folder, const Json *config,
                   Error *error) {
    Sense *sense = &model->senses.of[kind];
    Error *absence = &sense->absence;
    const char *name = tower_kind_name(kind);
    TowerWish wish = model->options.towers[kind];
    if (!tower_is_described(config, kind)) {
        error_format(absence, ERROR_INVALID, "the checkpoint has no %s tower", name);
    } else if (wish == TOWER_UNWANTED) {
        error_format(absence, ERROR_INVALID, "the %s tower is turned off", name);
    } else if (open_tower(model, kind, folder, config, absence)) {
        return true;
    } else {
        error_format_prefix(absence, "the %s tower cannot be used", name);
        tower_free(sense->tower);
        sense->tower = NULL;
        sense->is_faulty = true;
        model->info.has_faulty_tower = true;
    }
    *error = *absence;
    return wish == TOWER_REQUIRED ? error_prefix(error, "--%s", name) : is_mismatch(absence);
}

bool senses_detect(Model *model, const char *folder, const Json *config, Error *error) {
    for (MediaKind kind = 0; kind < MEDIA_KIND_COUNT; kind++) {
        model->info.why_absent[kind] = model->senses.of[kind].absence.message;
        if (!detect(model, kind, folder, config, error)) {
            return false;
        }
    }
    return true;
}

void senses_rehearse(Model *model, TowerLayout layout) {
    Senses *senses = &model->senses;
    senses->layout = layout;
    for (MediaKind kind = 0; kind < MEDIA_KIND_COUNT; kind++) {
        TowerPlace place = {model->sides[layout.side].backend, layout.side, layout.tokens[kind]};
        if (place.max_tokens > 0) {
            senses->of[kind].sizes = tower_rehearse(senses->of[kind].tower, place);
        }
    }
}

static size_t decoded_size(const Senses *senses, MediaKind kind) {
    if (kind == MEDIA_AUDIO) {
        return senses->audio.max_samples * BYTES_A_SAMPLE;
    }
    size_t side = senses->image.patch_size * senses->image.merge_size;
    return size_mul(senses->layout.tokens[kind], side * side * BYTES_A_PIXEL);
}

PlannedTower senses_footprint(const Model *model, MediaKind kind) {
    const Senses *senses = &model->senses;
    size_t tokens = senses->layout.tokens[kind];
    if (tokens == 0) {
        return (PlannedTower){0};
    }
    TowerSizes sizes = senses->of[kind].sizes;
    size_t embeddings = budget_cost(tokens * model->network.embedding->columns * sizeof(float));
    size_t item = size_add(embeddings, decoded_size(senses, kind));
    PlannedTower planned = {.sizes = {size_add(budget_cost(sizes.host + sizes.staging), item)}};
    Side side = senses->layout.side;
    size_t own = model->sides[side].backend->cost(size_add(sizes.weights, sizes.buffers), 1);
    planned.sizes[side] = size_add(planned.sizes[side], own);
    return planned;
}

// Of a tower's weights and buffers.
static size_t size_in_ram(const Senses *senses, MediaKind kind) {
    TowerSizes sizes = senses->of[kind].sizes;
    bool takes_ram = senses->layout.tokens[kind] > 0 && senses->layout.side == SIDE_HOST;
    return takes_ram ? sizes.weights + sizes.buffers : 0;
}

size_t senses_lend(Senses *senses) {
    size_t total = 0;
    for (MediaKind kind = 0; kind < MEDIA_KIND_COUNT; kind++) {
        senses->of[kind].loan = size_in_ram(senses, kind);
        total += senses->of[kind].loan;
    }
    return total;
}

void senses_note_claim(Model *model, MediaKind kind) {
    Sense *sense = &model->senses.of[kind];
    bool is_held = sense->reserved || (sense->tower && tower_is_loaded(sense->tower));
    size_t held = is_held ? size_in_ram(&model->senses, kind) : sense->loan;
    atomic_store(&sense->claim, model->plan.each_tower[kind].sizes[SIDE_HOST] - held);
}

void senses_settle(Model *model, const Log *log) {
    Senses *senses = &model->senses;
    senses->log = *log;
    for (MediaKind kind = 0; kind < MEDIA_KIND_COUNT; kind++) {
        Sense *sense = &senses->of[kind];
        if (sense->tower && senses->layout.tokens[kind] == 0) {
            tower_free(sense->tower);
            sense->tower = NULL;
            error_format(&sense->absence, ERROR_MEMORY, "memory has no room for the %s tower",
                         tower_kind_name(kind));
        }
        senses_note_claim(model, kind);
    }
    senses->image.max_tokens = senses->layout.tokens[MEDIA_IMAGE];
    model->info.image = senses->of[MEDIA_IMAGE].tower ? &senses->image : NULL;
    model->info.audio = senses->of[MEDIA_AUDIO].tower ? &senses->audio : NULL;
    model->info.towers_on_gpu = senses->layout.side == SIDE_GPU;
}

bool senses_need_checkpoint(const Senses *senses) {
    return senses->of[MEDIA_IMAGE].tower || senses->of[MEDIA_AUDIO].tower;
}

void senses_free(Senses *senses) {
    for (MediaKind kind = 0; kind < MEDIA_KIND_COUNT; kind++) {
        tower_free(senses->of[kind].tower);
    }
}
