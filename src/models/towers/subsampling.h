// The entry of Gemma 4's audio tower. It takes a clip as a picture, a frame to a line, and halves
// both sides twice with 3 by 3 convolutions. A line of the result is a token.
#pragma once

#include "models/towers/design.h"

#define HALVINGS 2
#define FRAMES_A_TOKEN ((size_t)1 << HALVINGS)

typedef struct {
    WeightShape shape;
    Matrix matrix; // [channels out][3 * 3 * channels in]
    Norm norm;
} Halving;

typedef struct {
    size_t bins;
    Halving halvings[HALVINGS];
    Matrix projection;

    // For a band.
    float *picture; // [lines][width][channels], before and after each halving.
    float *windows; // What its convolution multiplies.
    float *staged;  // The frames, on the host.
} Subsampling;

// `width` is that of a token.
void subsampling_declare(Network *network, Subsampling *subsampling, size_t width, float epsilon);
void subsampling_lay_out(Subsampling *subsampling, size_t max_tokens, Room *device, Room *host);

size_t subsampling_count_bands(const MediaItem *item);
// Writes that band's rows of `tokens`, which is [the clip's tokens][width].
void subsampling_run_band(const Subsampling *subsampling, const TowerPass *pass, size_t band,
                          float *tokens);
