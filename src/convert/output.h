// The folder of a checkpoint that is being written. config.json goes in last, so nothing takes the
// folder for a checkpoint before it is whole, and a failure removes what was written.
#pragma once

#include "backend/formats.h"
#include "base/file.h"
#include "base/json.h"
#include "base/log.h"

typedef struct {
    Budget *budget;
    Log log;
    const char *folder;        // New or empty.
    WeightFormat format;       // With no bits, matrices stay float.
    bool head_alone;           // Of a model with a drafting head inside, writes only that.
    size_t shard_size;         // The most bytes of weights in one file. 0 means 5 GiB.
    const atomic_bool *cancel; // Setting it ends the work with ERROR_CANCELLED. May be NULL.
} OutputOptions;

typedef struct {
    const OutputOptions *options;
    bool created_folder;
    bool finished;
    Buffer paths; // Of the files written, each with its NUL.
} Output;

// Call output_close whether or not this succeeds.
bool output_open(Output *output, const OutputOptions *options, Error *error);
// The path for a file that the caller will write.
bool output_claim(Output *output, const char *name, Path *path, Error *error);
// Fails if an append to `contents` did.
bool output_write(Output *output, const char *name, const Buffer *contents, Error *error);
bool output_finish(Output *output, const Json *config, Error *error);
void output_close(Output *output);
