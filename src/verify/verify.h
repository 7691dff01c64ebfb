// Checks the same-bits promise on one model and machine. It loads the model several times, and
// frees each copy before the next.
#pragma once

#include "chat/assistant.h"
#include "verify/peer.h"
#include "verify/trace.h"

typedef struct {
    AssistantOptions assistant; // With a budget, and with a temperature and a seed in its settings.
    const Slice *text;          // The prompt. NULL makes one up.
    size_t prompt_length;       // 0 is the text's, or enough to pass a sliding window.
    size_t reply_length;        // At least 2.
    const char *peer_path;      // Or NULL.
    double most_divergence;     // From that peer, on average.
} VerifyOptions;

// In the order of the report.
typedef enum {
    CHECK_GENERATION,
    CHECK_SPECULATION,
    CHECK_CACHE,
    CHECK_BATCHING,
    CHECK_DISK_CACHE,
    CHECK_CHUNKS,
    CHECK_THREADS,
    CHECK_STREAMING,
    CHECK_PEER,
    CHECK_COUNT,
} CheckId;

typedef enum {
    CHECK_SKIPPED,
    CHECK_PASSED,
    CHECK_FAILED,
} Verdict;

typedef struct {
    Verdict verdict;
    char note[160]; // What was run, or why nothing was.
    bool has_hash;
    uint64_t hash;
    size_t drafts;
    size_t accepted_drafts;
    // Of a failure.
    const char *reply; // "greedy", "seeded" or "recorded".
    const char *cause; // "logits" or "pick".
    size_t position;   // Of the token that was predicted, from the start of the prompt.
} Check;

typedef struct {
    char placement[160];
    size_t window;
    size_t prompt_length;
    Trace plain; // The first generation's tokens, as plain decoding sees them.
    const char *texts[REPLY_KINDS];
    Check checks[CHECK_COUNT];
    PeerDistance peer; // Unless that check was skipped.
} Verification;

// As JSON spells it: "disk_cache".
const char *check_name(CheckId id);

// A difference is no failure of this call. The result lives in `arena`.
bool verify_model(const VerifyOptions *options, Arena *arena, Verification *result, Error *error);
