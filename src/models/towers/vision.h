// What the vision towers share: a transformer over a grid of patches, whose attention goes both
// ways and turns with each patch's two coordinates. A square block of patches becomes one token.
//
// An image passes through it in stages: the patches' entry, two halves of each layer, and the
// tokens' exit. A piece is one band of rows in one stage.
#pragma once

#include "models/towers/design.h"

#define VISION_MAX_HEADS 1024
#define VISION_MAX_MERGE 8
#define VISION_MAX_PATCH_SIZE 256
#define VISION_CHANNELS ((size_t)3)
#define VISION_MOST_POSITION_TAPS 4

typedef struct Vision Vision;

typedef struct {
    size_t x;
    size_t y;
} Cell;

// Consecutive patches, or at the exit consecutive tokens.
typedef struct {
    const TowerPass *pass;
    size_t first;
    size_t count;
    float *residual; // Those patches' rows, or at the exit all rows.
} VisionBand;

typedef struct {
    ImageLayout layout;
    size_t position_taps;
    // How many rows of the position table an image needs, and each of them.
    size_t (*count_positions)(const Vision *vision, const MediaItem *item);
    size_t (*position_row)(const Vision *vision, const MediaItem *item, size_t index);
    // How a patch mixes those.
    void (*tap_positions)(const Vision *vision, const MediaItem *item, Cell cell, Tap *taps);
    // Turns the processor's values for some patches into the first product's input, in place.
    void (*prepare_patches)(const Vision *vision, float *patches, size_t count);

    // The first half of a layer sets the heads and their stride.
    void (*make_heads)(const Vision *vision, size_t layer, const VisionBand *band,
                       TwoWayInputs *inputs);
    // The second starts with attention's result in the narrow buffer.
    void (*finish_layer)(const Vision *vision, size_t layer, const VisionBand *band);
    // Returns the buffer in which it leaves the embeddings.
    const float *(*make_tokens)(const Vision *vision, const VisionBand *band);
} VisionFamily;

struct Vision {
    // A family sets these.
    const VisionFamily *family;
    size_t width;
    size_t inner_width; // Of the MLP.
    size_t layer_count;
    size_t heads;
    size_t head_size;
    float scale; // Of the scores.
    size_t merge;
    size_t patch_width;
    size_t longest_side; // In patches.
    Matrix patch_projection;
    Matrix position_table;

    const float *frequencies; // [head size / 4]
    size_t band_rows;

    // For the whole image.
    float *residual;  // [patches][width]
    float *turns;     // [patches][head size]
    float *positions; // [positions][width]
    void *store;
    // For a band.
    float *narrow;  // For each patch, a row of the residual or of attention's result.
    float *wide[2]; // Such a row or the MLP's. The first also takes patches, heads or tokens.
    Tap *taps;

    // On the host.
    Row *position_rows;
    float *side_turns; // [coordinate][cosine, sine][head size / 4]
    float *staged;     // A band's patches, or its turns.
    float *spare_patch;
    Tap *staged_taps;
};

// Comes after the family has set its sizes. `vision` is the start of the family's own parts.
void vision_declare(Tower *tower, Vision *vision, double usual_rope_base);
// Copies so many staged taps to the back end.
const Tap *vision_send_taps(const Vision *vision, const TowerPass *pass, size_t count);
