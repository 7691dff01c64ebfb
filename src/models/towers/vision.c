#include "models/towers/vision.h"

#include "base/checked.h"
#include "base/elementary.h"

// A band is long enough to keep the device busy, and short enough for a reply not to stall.
#define HOST_BAND_ROWS ((size_t)576)
#define GPU_BAND_ROWS ((size_t)4096)

_Static_assert(HOST_BAND_ROWS % TWO_WAY_ROWS_MULTIPLE == 0 &&
                   GPU_BAND_ROWS % TWO_WAY_ROWS_MULTIPLE == 0,
               "a band is a run of two-way attention");
_Static_assert(HOST_BAND_ROWS / VISION_MAX_MERGE >= VISION_MAX_MERGE, "a band holds a token");

static size_t block_patches(const Vision *vision) {
    return vision->merge * vision->merge;
}

static size_t band_tokens(const Vision *vision) {
    return vision->band_rows / block_patches(vision);
}

static size_t longer_side(const MediaItem *item) {
    return size_max(item->grid_width, item->grid_height);
}

static TwoWayAttention attention_of(const Vision *vision, const MediaItem *item) {
    return (TwoWayAttention){item->row_count, vision->heads, vision->head_size, vision->scale,
                             vision->store};
}

// A single row of tokens has the longest side.
static MediaItem largest_item(const Tower *tower, size_t tokens) {
    const Vision *vision = tower->parts;
    return (MediaItem){.kind = MEDIA_IMAGE,
                       .token_count = tokens,
                       .row_count = size_mul(tokens, block_patches(vision)),
                       .row_width = vision->patch_width,
                       .grid_height = vision->merge,
                       .grid_width = size_mul(tokens, vision->merge)};
}

static void lay_out_band(Vision *vision, size_t output_width, Room *device, Room *host) {
    size_t rows = vision->band_rows;
    size_t narrow = size_max(vision->width, vision->heads * vision->head_size);
    size_t wide = size_max(narrow, vision->inner_width);
    size_t widest =
        size_max(size_max(wide, HEAD_ROLES * narrow),
                 size_max(vision->patch_width, size_div_up(output_width, block_patches(vision))));
    vision->narrow = room_take(device, rows * narrow, sizeof(float));
    vision->wide[0] = room_take(device, rows * widest, sizeof(float));
    vision->wide[1] = room_take(device, rows * wide, sizeof(float));
    vision->taps = room_take(device, rows * VISION_MOST_POSITION_TAPS, sizeof(Tap));
    vision->staged =
        room_take(host, rows * size_max(vision->patch_width, vision->head_size), sizeof(float));
    vision->spare_patch = room_take(host, vision->patch_width, sizeof(float));
    vision->staged_taps = room_take(host, rows * VISION_MOST_POSITION_TAPS, sizeof(Tap));
}

static void lay_out(Tower *tower, const MediaItem *largest, Room *device, Room *host) {
    Vision *vision = tower->parts;
    size_t most = tower->place.side == SIDE_GPU ? GPU_BAND_ROWS : HOST_BAND_ROWS;
    vision->band_rows = size_min(most, largest->row_count);
    lay_out_band(vision, tower->output_width, device, host);

    size_t positions = vision->family->count_positions(vision, largest);
    TwoWayAttention attention = attention_of(vision, largest);
    vision->residual = room_take(device, largest->row_count, vision->width * sizeof(float));
    vision->turns = room_take(device, largest->row_count, vision->head_size * sizeof(float));
    vision->positions = room_take(device, positions, vision->width * sizeof(float));
    vision->store = room_take(device, 1, tower->place.backend->two_way_store_size(&attention));
    vision->position_rows = room_take(host, positions, sizeof(Row));
    vision->side_turns =
        room_take(host, longer_side(largest), vision->head_size / 2 * sizeof(float));
}

static bool check_item(const Tower *tower, const MediaItem *item, Error *error) {
    const Vision *vision = tower->parts;
    if (item->row_width != vision->patch_width || item->grid_width % vision->merge != 0 ||
        item->grid_height % vision->merge != 0 ||
        item->row_count != size_mul(item->grid_width, item->grid_height) ||
        item->row_count != item->token_count * block_patches(vision)) {
        return error_set(error, ERROR_INVALID,
                         "the image's %zu by %zu patches of %zu values do not suit the vision "
                         "tower, which takes blocks of %zu by %zu patches of %zu values",
                         item->grid_width, item->grid_height, item->row_width, vision->merge,
                         vision->merge, vision->patch_width);
    }
    if (longer_side(item) > vision->longest_side) {
        return error_set(error, ERROR_INVALID,
                         "the image has a side of %zu patches, and the vision tower knows %zu",
                         longer_side(item), vision->longest_side);
    }
    return true;
}

static Cell cell_of(const Vision *vision, const MediaItem *item, size_t patch) {
    size_t side = vision->family->layout == IMAGE_LAYOUT_QWEN ? vision->merge : 1;
    size_t block = patch / (side * side);
    size_t across = size_max(item->grid_width / side, 1);
    return (Cell){block % across * side + patch % side,
                  block / across * side + patch / side % side};
}

// Gemma turns the first half of a head by x and the second by y. Qwen pairs the halves of the whole
// head, and turns the first half of those pairs by y.
static size_t count_sections(const Vision *vision) {
    return vision->family->layout == IMAGE_LAYOUT_GEMMA ? 2 : 1;
}

static void write_turns(const Vision *vision, Cell cell, float *out) {
    size_t quarter = vision->head_size / 4;
    const float *x = vision->side_turns + 2 * quarter * cell.x;
    const float *y = vision->side_turns + 2 * quarter * cell.y;
    const float *const by_sections[2][4] = {{y, x, y + quarter, x + quarter},
                                            {x, x + quarter, y, y + quarter}};
    for (size_t i = 0; i < 4; i++) {
        memcpy(out + i * quarter, by_sections[count_sections(vision) - 1][i],
               quarter * sizeof *out);
    }
}

static void find_side_turns(const Vision *vision, size_t side) {
    size_t quarter = vision->head_size / 4;
    for (size_t coordinate = 0; coordinate < side; coordinate++) {
        float *turns = vision->side_turns + 2 * quarter * coordinate;
        for (size_t i = 0; i < quarter; i++) {
            double sine;
            double cosine;
            elementary_sincos((float)coordinate * vision->frequencies[i], &sine, &cosine);
            turns[i] = (float)cosine;
            turns[quarter + i] = (float)sine;
        }
    }
}

static void look_up_positions(const Vision *vision, const TowerPass *pass) {
    size_t count = vision->family->count_positions(vision, pass->item);
    if (!pass->is_dry) {
        find_side_turns(vision, longer_side(pass->item));
        for (size_t i = 0; i < count; i++) {
            size_t row = vision->family->position_row(vision, pass->item, i);
            vision->position_rows[i] = (Row){.token = (int32_t)row};
        }
    }
    PASS_RUN(pass, embed, &vision->position_table, vision->position_rows, count, 1,
             vision->positions);
}

const Tap *vision_send_taps(const Vision *vision, const TowerPass *pass, size_t count) {
    if (!pass->is_dry) {
        pass->backend->copy(pass->backend, vision->taps, vision->staged_taps, count * sizeof(Tap));
    }
    return vision->taps;
}

// Sends the band's patches and turns, and stages its taps.
static void send_patches(const Vision *vision, const VisionBand *band) {
    const VisionFamily *family = vision->family;
    const MediaItem *item = band->pass->item;
    Backend *backend = band->pass->backend;
    media_read_rows(item, band->first, band->count, vision->staged);
    family->prepare_patches(vision, vision->staged, band->count);
    backend->copy(backend, vision->wide[0], vision->staged,
                  band->count * vision->patch_width * sizeof(float));
    for (size_t i = 0; i < band->count; i++) {
        Cell cell = cell_of(vision, item, band->first + i);
        write_turns(vision, cell, vision->staged + i * vision->head_size);
        family->tap_positions(vision, item, cell, vision->staged_taps + i * family->position_taps);
    }
    backend->copy(backend, vision->turns + band->first * vision->head_size, vision->staged,
                  band->count * vision->head_size * sizeof(float));
}

static void enter(const Vision *vision, const VisionBand *band) {
    const TowerPass *pass = band->pass;
    if (band->first == 0) {
        look_up_positions(vision, pass);
    }
    if (!pass->is_dry) {
        send_patches(vision, band);
    }
    size_t taps = vision->family->position_taps;
    RowMix mix = {.table = vision->positions,
                  .width = vision->width,
                  .taps = vision_send_taps(vision, pass, band->count * taps),
                  .taps_each = taps,
                  .rows = band->count,
                  .out = {band->residual, true}};
    pass_project(pass, &vision->patch_projection, (Input){vision->wide[0], .rows = band->count},
                 (Destination){band->residual, false});
    PASS_RUN(pass, mix_rows, &mix);
}

static void start_layer(const Vision *vision, size_t layer, const VisionBand *band) {
    TwoWayAttention attention = attention_of(vision, band->pass->item);
    TwoWayInputs inputs = {.first = band->first,
                           .count = band->count,
                           .sections = count_sections(vision),
                           .turns = buffer_from(vision->turns, band->first * vision->head_size)};
    vision->family->make_heads(vision, layer, band, &inputs);
    PASS_RUN(band->pass, store_two_way, &attention, &inputs);
}

static void end_layer(const Vision *vision, size_t layer, const VisionBand *band) {
    TwoWayAttention attention = attention_of(vision, band->pass->item);
    PASS_RUN(band->pass, attend_two_way, &attention, band->first, band->count, vision->narrow);
    vision->family->finish_layer(vision, layer, band);
}

static void leave(const Tower *tower, const TowerPass *pass, size_t index) {
    const Vision *vision = tower->parts;
    size_t first = index * band_tokens(vision);
    size_t count = size_min(band_tokens(vision), pass->item->token_count - first);
    const float *tokens =
        vision->family->make_tokens(vision, &(VisionBand){pass, first, count, vision->residual});
    if (!pass->is_dry) {
        pass->backend->copy(pass->backend, pass->embeddings + first * tower->output_width, tokens,
                            count * tower->output_width * sizeof *tokens);
    }
}

static size_t count_bands(const Vision *vision, const MediaItem *item) {
    return size_div_up(item->row_count, vision->band_rows);
}

static size_t count_patch_pieces(const Vision *vision, const MediaItem *item) {
    return (1 + 2 * vision->layer_count) * count_bands(vision, item);
}

static size_t count_pieces(const Tower *tower, const MediaItem *item) {
    const Vision *vision = tower->parts;
    return count_patch_pieces(vision, item) + size_div_up(item->token_count, band_tokens(vision));
}

static void run_piece(const Tower *tower, const TowerPass *pass, size_t piece) {
    const Vision *vision = tower->parts;
    size_t patch_pieces = count_patch_pieces(vision, pass->item);
    if (piece >= patch_pieces) {
        leave(tower, pass, piece - patch_pieces);
        return;
    }
    size_t stage = piece / count_bands(vision, pass->item);
    size_t first = piece % count_bands(vision, pass->item) * vision->band_rows;
    VisionBand band = {pass, first, size_min(vision->band_rows, pass->item->row_count - first),
                       buffer_from(vision->residual, first * vision->width)};
    if (stage == 0) {
        enter(vision, &band);
    } else if (stage % 2 == 1) {
        start_layer(vision, stage / 2, &band);
    } else {
        end_layer(vision, stage / 2 - 1, &band);
    }
}

static const TowerDesign DESIGN = {largest_item, lay_out, check_item, count_pieces, run_piece};

// transformers reads the type "default" as "axial" here.
static double read_rope_base(Config config, double usual) {
    Config settings = config_object(config, "rope_parameters");
    const char *type = config_text(settings, "rope_type", "axial");
    if (strcmp(type, "axial") != 0 && strcmp(type, "default") != 0) {
        config_fail(config, ERROR_UNSUPPORTED, "rope_parameters",
                    "has the type \"%.100s\"; this tower's is axial", type);
    }
    double base =
        config_positive(settings, "rope_theta", config_positive(config, "rope_theta", usual));
    if (base < 1) {
        config_fail(config, ERROR_INVALID, "rope_theta", "must be at least 1");
    }
    return base;
}

void vision_declare(Tower *tower, Vision *vision, double usual_rope_base) {
    Network *network = &tower->network;
    tower->design = &DESIGN;
    tower->parts = vision;
    if (vision->head_size == 0 || vision->head_size % 4 != 0 ||
        vision->head_size > TWO_WAY_MAX_HEAD_SIZE) {
        config_fail(network->outer_config, ERROR_UNSUPPORTED, "vision_config",
                    "has heads of %zu; Apus takes multiples of 4 up to %d", vision->head_size,
                    TWO_WAY_MAX_HEAD_SIZE);
    }
    double base = read_rope_base(network->config, usual_rope_base);
    size_t quarter = vision->head_size / 4;
    float *frequencies = network_alloc(network, quarter * sizeof *frequencies);
    for (size_t i = 0; frequencies && i < quarter; i++) {
        // Rounded to float32 at the same points as in transformers.
        float exponent = (float)i / (float)quarter;
        frequencies[i] = 1.0F / (float)elementary_exp(exponent * elementary_log((float)base));
    }
    vision->frequencies = frequencies;
}
