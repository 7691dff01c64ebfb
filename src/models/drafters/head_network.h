// A drafting head as its config declares it. A head takes the embedding of a token, beside its
// target's final hidden state at the token before, and predicts the token after.
#pragma once

#include "models/network.h"

// A head's passes have at most a row for each output of a step. Only its carried buffers have room
// for all the rows of a step, and only if it keeps keys and values.
typedef struct HeadNetwork {
    size_t width; // The target's hidden size.
    // On the two halves of the input. They may be zeroed.
    float embedding_factor;
    Norm embedding_norm;
    Norm hidden_norm;

    float *joined;  // [rows][embedding, hidden state][width]
    float *results; // [rows][width]. It may be used for anything until `joined` has been read.

    // Each starts from `joined`. `store` writes only keys and values, and is NULL if the head keeps
    // none. `draft` writes the step's logits and, to `results`, the hidden states for a further
    // one.
    void (*store)(const Network *network, const Step *step);
    void (*draft)(const Network *network, Step *step);
} HeadNetwork;

// Whether a config's model_type is that of a head alone.
bool head_type_is_known(const char *model_type);
// Whether models of this type have a head inside their checkpoints, as published.
bool head_is_built_in(const char *model_type);

// As network_declare. The config is a head's, or that of a model that has one built in. Unless
// `target` is NULL, the head must suit it, and takes its place in the target's state.
bool head_network_declare(Network *network, Arena *arena, const Json *config, Network *target,
                          Error *error);

// For the two kinds of head.

// Reads the target's hidden size under `key`, checks it and the vocabulary against the target, and
// makes `head` the network's.
void head_declare_start(Network *network, HeadNetwork *head, Config config, const char *key);
void gemma4_assistant_declare(Network *network);
void qwen3_5_head_declare(Network *network);
