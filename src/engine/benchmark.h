// Times prefill and decode on a fixed run of tokens, and sets them beside the machine's limits.
#pragma once

#include "models/work.h"

typedef struct {
    size_t depth;         // Tokens of made-up state that come before the prompt.
    size_t prompt_tokens; // At least 1.
    size_t decode_tokens; // They follow the prompt, one a step.
    size_t streams;       // At least 1. Each has so many tokens, and they decode in shared steps.
    size_t repeats;       // Not counting a short run to warm up.
    bool profile;         // Time each operation too.
} BenchmarkOptions;

typedef struct {
    double seconds;
    // What its arithmetic and its reading would each take at the machine's limits.
    double compute_seconds;
    double read_seconds;
} OperationProfile;

typedef struct {
    double seconds; // Of the whole phase.
    OperationProfile operations[OPERATION_KINDS];
} Profile;

typedef struct {
    size_t tokens; // Of all streams.
    // Tokens a second.
    double median;
    double slowest;
    double fastest;
    // A second, at the median. With a GPU, the rate and the shares are of its own part.
    Effort rate;
    double host_bytes_rate; // What is read from RAM beside that.
    // The time that the limits allow, as a share of the time taken.
    double share_of_compute;
    double share_of_bandwidth;
    ExpertStats experts; // Of the median run. Zeros unless they are streamed.
    Profile profile;     // Of the median run too.
} PhaseResult;

typedef struct {
    PhaseResult prefill;
    PhaseResult decode;
    Roofline limits;
    uint64_t logit_hash; // Of each prompt's last row and of every decoded one.
} BenchmarkResult;

bool benchmark_run(Budget *budget, Model *model, BenchmarkOptions options, BenchmarkResult *result,
                   Error *error);
