// Another engine's logprobs, as tools/peer_logprobs.py records them, and the model's distance from
// them. docs/verify.md has the format.
#pragma once

#include "engine/logprobs.h"
#include "models/model.h"

typedef struct {
    TokenScore *top;
    size_t count;
} PeerRow;

typedef struct {
    const char *path;
    const char *engine;
    size_t vocabulary;
    int32_t *prompt;
    size_t prompt_length;
    int32_t *reply;
    size_t reply_length;
    PeerRow *rows; // One for each token of the reply.
} Peer;

// KL(peer || model) in nats, over a row's tokens and one more that stands for all the others.
typedef struct {
    double mean_divergence;
    double largest_divergence;
    double same_top_share;
    size_t first_beyond; // The first index in the reply whose divergence passes the limit.
} PeerDistance;

// The peer lives in `arena`.
bool peer_read(Arena *arena, const char *path, Peer *peer, Error *error);
// Whether it can be of this model.
bool peer_check(const Peer *peer, const ModelInfo *info, Error *error);
bool peer_measure(const Peer *peer, Model *model, double limit, PeerDistance *distance,
                  Error *error);
