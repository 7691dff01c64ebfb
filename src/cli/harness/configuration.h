// One --config: a name, and the command line of its server.
#pragma once

#include "base/arena.h"
#include "cli/commands.h"
#include "models/plan.h"

#define HARNESS_MOST_LENGTHS 32
#define CONFIGURATION_MOST_WORDS 256

typedef struct {
    const char *name;
    // "serve", the harness's defaults, the flags common to all, and its own. NULL ends them.
    char *words[CONFIGURATION_MOST_WORDS + 1];
    size_t word_count;
    Flags flags; // Those words, parsed.
} Configuration;

// What is known of a configuration before its server starts.
typedef struct {
    bool has_random_weights;
    size_t count;
    Ceiling ceilings[HARNESS_MOST_LENGTHS]; // The caller sets their tokens.
} Survey;

// `text` is "NAME" or "NAME: FLAGS". Unless it is 0, `room` is the default for --mem-limit.
Configuration *configuration_parse(Arena *arena, const Flags *common, const char *text, size_t room,
                                   Error *error);
// Downloads its model if need be, and times the machine for a moment.
bool configuration_survey(const Configuration *configuration, const Log *log, Survey *survey,
                          Error *error);
