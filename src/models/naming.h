// The names that a checkpoint gives to a network's modules, and the tensors that it may hold
// besides.
#pragma once

#include "checkpoint/checkpoint.h"
#include "models/network.h"

typedef struct {
    char text[256];
} Name;

typedef struct {
    const Network *network;
    const char *prefix;
    const char *head_name;
    // For a drafting head: what its names start with. Tensors that start otherwise are not its own.
    const char *scope;
    bool centred_norms; // Hugging Face's, which MLX's conversion adds 1 to.
} Naming;

Naming naming_detect(const Network *network, const Checkpoint *checkpoint);
// Whether a checkpoint holds the tensors of Qwen3.5's drafting head.
bool naming_finds_head(const Checkpoint *checkpoint);
// From a declared module's name to the checkpoint's.
Name naming_translate(const Naming *naming, const char *module);
Name name_join(const char *module, const char *suffix);

// Whether a tensor may be left unread without changing what the text model computes.
bool naming_is_spare(const Naming *naming, const char *tensor);
