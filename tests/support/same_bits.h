// A token's logits depend on the checkpoint, the KV format, the placement and the tokens before it,
// and on nothing else. A subject holds those of one plain run, and the functions here compute them
// in other ways and compare every row.
#pragma once

#include "base/random.h"
#include "models/model.h"
#include "support/tiny_checkpoint.h"

#define SUBJECT_SEQUENCES 3
#define SUBJECT_MOST_TOKENS ((size_t)1100) // Three segments of attention.
#define SUBJECT_VOCABULARY 301

typedef struct {
    const char *config;
    ScalarType type;
    size_t bits;
    size_t group;
    size_t kv_bits;
} Variant;

#define VARIANT_CONFIG(family, sizes)                                                          \
    "{\"model_type\": \"" family "\", \"vocab_size\": 301, \"max_position_embeddings\": 2048," \
    " \"num_hidden_layers\": 2, " sizes "}"

// Between them they have every kind of layer.
#define VARIANT_COUNT 6
extern const Variant VARIANTS[VARIANT_COUNT];

typedef struct {
    TinyCheckpoint checkpoint;
    Budget budget;
    size_t kv_bits;
    size_t length;
    KvCoding codings[SUBJECT_SEQUENCES];
    bool grows_only;                                           // All its layers are full attention.
    uint64_t expected[SUBJECT_SEQUENCES][SUBJECT_MOST_TOKENS]; // A hash of each row.
} Subject;

// The plain run has these options, and sequences of `length` tokens.
void subject_create(Subject *subject, const Variant *variant, ModelOptions options, size_t length);
// The same with a coding for each sequence.
void subject_create_coded(Subject *subject, const Variant *variant, const KvCoding *codings,
                          ModelOptions options, size_t length);
// Checks that the budget is whole again.
void subject_remove(Subject *subject);

// Reads at least `length` tokens of one sequence, in steps as large as the options allow.
void subject_read_in_chunks(Subject *subject, ModelOptions options, size_t length);
// Reads all the sequences together in steps of random sizes, with forks and rollbacks.
void subject_share_steps(Subject *subject, ModelOptions options, Random *random);
// Reads at least `length` tokens of them in shared steps that end in drafts. The rejected ones are
// other tokens, drawn from `wrong_seed`, and nothing else depends on that.
void subject_check_drafts(Subject *subject, ModelOptions options, size_t length,
                          uint64_t wrong_seed);
