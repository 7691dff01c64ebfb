// What all towers share: their memory, their loading, and the loop over an item's pieces.
#include "base/checked.h"
#include "models/expected_formats.h"
#include "models/towers/design.h"
#include "models/towers/tensors.h"
#include "models/weights.h"

// A GPU's back end keeps a record in host memory for each of the two blocks that it gives.
#define BLOCK_RECORDS_SIZE KIB

typedef struct {
    const char *model_type;
    MediaKind kind;
    const char *config_key;
    TowerDeclaration *declare;
} KnownTower;

static const KnownTower TOWERS[] = {
    {"gemma4", MEDIA_IMAGE, "vision_config", gemma4_vision_declare},
    {"gemma4", MEDIA_AUDIO, "audio_config", gemma4_audio_declare},
    {"qwen3_5", MEDIA_IMAGE, "vision_config", qwen3_5_vision_declare},
    {"qwen3_5_moe", MEDIA_IMAGE, "vision_config", qwen3_5_vision_declare},
};

static const KnownTower *find_tower(const Json *config, MediaKind kind) {
    for (const KnownTower *known = TOWERS; known < TOWERS + COUNT_OF(TOWERS); known++) {
        if (known->kind == kind &&
            json_is_text(json_get(config, "model_type"), known->model_type) &&
            json_is_set(json_get(config, known->config_key))) {
            return known;
        }
    }
    return NULL;
}

bool tower_is_described(const Json *config, MediaKind kind) {
    return find_tower(config, kind) != NULL;
}

Tower *tower_declare(Budget *budget, const Json *config, MediaKind kind, Error *error) {
    const KnownTower *known = find_tower(config, kind);
    if (!known) {
        error_format(error, ERROR_UNSUPPORTED, "config.json describes no %s tower that Apus runs",
                     tower_kind_name(kind));
        return NULL;
    }
    Tower *tower = budget_alloc(budget, sizeof *tower, error);
    if (!tower) {
        return NULL;
    }
    error->code = ERROR_NONE;
    Config outer = {.object = config, .error = error};
    *tower = (Tower){.arena.budget = budget, .kind = kind};
    tower->network = (Network){.arena = &tower->arena,
                               .config = config_object(outer, known->config_key),
                               .outer_config = outer};
    known->declare(tower);
    tower->network.config = (Config){0};
    tower->network.outer_config = (Config){0};
    if (error->code != ERROR_NONE) {
        tower_free(tower);
        return NULL;
    }
    network_round_inputs(&tower->network);
    return tower;
}

// Converters leave towers unquantized, whatever config.json says of the text model.
void tower_expect_formats(Tower *tower, const Json *config) {
    expect_formats(&tower->network, config, 0);
    for (const DeclaredWeight *weight = tower->network.weights; weight; weight = weight->next) {
        if (weight->matrix) {
            weight->matrix->format = (WeightFormat){.scalar = weight->matrix->format.scalar};
        }
    }
}

void tower_free(Tower *tower) {
    if (tower) {
        tower_unload(tower);
        arena_free(&tower->arena);
        budget_free(tower);
    }
}

size_t tower_output_width(const Tower *tower) {
    return tower->output_width;
}

const Network *tower_network(const Tower *tower) {
    return &tower->network;
}

const Binding *tower_bindings(const Tower *tower) {
    return tower->bindings;
}

void *room_take(Room *room, size_t count, size_t size) {
    void *part = room->memory ? room->memory + room->used : NULL;
    room->used = size_add(room->used, size_round_up(size_mul(count, size), room->alignment));
    return part;
}

// Gives the sizes of the three blocks, before any overhead.
static TowerSizes lay_out(Tower *tower) {
    TowerPlace place = tower->place;
    MediaItem largest = tower->design->largest_item(tower, place.max_tokens);
    Room device = {.memory = tower->buffers, .alignment = SIDE_ALIGNMENT(place.side)};
    Room host = {.memory = tower->host_buffers, .alignment = SIDE_ALIGNMENT(SIDE_HOST)};
    tower->design->lay_out(tower, &largest, &device, &host);
    return (TowerSizes){.weights = weights_size(&tower->network, place.side, place.backend, true),
                        .buffers = device.used,
                        .host = host.used};
}

TowerSizes tower_rehearse(Tower *tower, TowerPlace place) {
    tower->place = place;
    for (DeclaredWeight *weight = tower->network.weights; weight; weight = weight->next) {
        weight->side = place.side;
    }
    TowerSizes sizes = lay_out(tower);
    MediaItem largest = tower->design->largest_item(tower, place.max_tokens);
    TowerPass pass = {place.backend, place.backend->rehearsal, .is_dry = true, .item = &largest};
    size_t pieces = tower->design->count_pieces(tower, &largest);
    for (size_t piece = 0; piece < pieces; piece++) {
        tower->design->run_piece(tower, &pass, piece);
    }
    return (TowerSizes){.weights = place.backend->cost(sizes.weights, 1),
                        .buffers = place.backend->cost(sizes.buffers, 1),
                        .host = budget_cost(sizes.host) +
                                (place.side == SIDE_GPU ? BLOCK_RECORDS_SIZE : 0),
                        .staging = weights_staging_size(&tower->network)};
}

static bool take_memory(Tower *tower, Error *error) {
    Backend *backend = tower->place.backend;
    TowerSizes sizes = lay_out(tower);
    tower->weights = backend->alloc(backend, sizes.weights, error);
    tower->buffers = tower->weights ? backend->alloc(backend, sizes.buffers, error) : NULL;
    tower->host_buffers =
        tower->buffers ? budget_alloc(tower->arena.budget, sizes.host, error) : NULL;
    lay_out(tower);
    return tower->host_buffers != NULL;
}

static bool read_weights(const Tower *tower, const Log *log, Error *error) {
    Backend *backend = tower->place.backend;
    WeightHome homes[SIDE_COUNT] = {0};
    homes[tower->place.side] = (WeightHome){.backend = backend, .memory = tower->weights};
    return weights_read(&tower->network, tower->bindings, homes, log, error) &&
           backend->finish(backend, error);
}

bool tower_load(Tower *tower, const Log *log, Error *error) {
    if (!tower->is_loaded) {
        tower->is_loaded = take_memory(tower, error) && read_weights(tower, log, error);
    }
    if (!tower->is_loaded) {
        tower_unload(tower);
    }
    return tower->is_loaded;
}

bool tower_is_loaded(const Tower *tower) {
    return tower->is_loaded;
}

void tower_unload(Tower *tower) {
    if (!tower->weights) {
        return;
    }
    Backend *backend = tower->place.backend;
    Error error; // After a failed load, a GPU may still be writing. Its own failure lasts.
    backend->finish(backend, &error);
    backend->release(backend, tower->weights);
    backend->release(backend, tower->buffers);
    budget_free(tower->host_buffers);
    tower->weights = NULL;
    tower->buffers = NULL;
    tower->host_buffers = NULL;
    tower->is_loaded = false;
}

bool tower_start(Tower *tower, const MediaItem *item, float *embeddings, TowerWork *work,
                 Error *error) {
    const char *name = tower_kind_name(tower->kind);
    if (item->kind != tower->kind) {
        return error_set(error, ERROR_INVALID, "the item is not for the %s tower", name);
    }
    if (item->token_count == 0 || item->token_count > tower->place.max_tokens) {
        return error_set(error, ERROR_INVALID,
                         "the item has %zu tokens, but the %s tower is planned for 1 to %zu",
                         item->token_count, name, tower->place.max_tokens);
    }
    if (!tower->design->check_item(tower, item, error)) {
        return false;
    }
    *work = (TowerWork){item, embeddings, .total = tower->design->count_pieces(tower, item)};
    return true;
}

bool tower_advance(Tower *tower, TowerWork *work, Error *error) {
    Backend *backend = tower->place.backend;
    TowerPass pass = {backend, backend->operations, .item = work->item,
                      .embeddings = work->embeddings};
    tower->design->run_piece(tower, &pass, work->done++);
    return backend->finish(backend, error);
}

const char *tower_kind_name(MediaKind kind) {
    return kind == MEDIA_IMAGE ? "vision" : "audio";
}
