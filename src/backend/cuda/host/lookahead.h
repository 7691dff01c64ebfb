// In decoding the bus is idle, and the CPU is slow to read a dense MLP. So while it computes a few,
// a later one is uploaded for the card. How much later follows from the waits that are measured.
#pragma once

#include "backend/cuda/host/uploaded_mlp.h"

#define LOOKAHEAD_MLPS 128

typedef struct {
    GatedMlp mlps[LOOKAHEAD_MLPS]; // In the order in which steps meet them.
    size_t count;
    double distance;    // How many the CPU computes during an upload.
    double cpu_seconds; // That the last one took.
    bool is_pending;
    size_t target;
    size_t opened;           // Uploads.next just after the upload began. Any later one spoils it.
    double starting_seconds; // Memory that is not pinned holds the host up while it is copied.
    WholeUpload upload;
} Lookahead;

// For every MLP of a step. Gives its place, or LOOKAHEAD_MLPS if it takes no part.
size_t lookahead_meet(Cuda *cuda, const GatedMlp *mlp);
// Waits for that MLP's weights if they are on their way. Otherwise gives NULL, and may start on a
// later one.
const WholeUpload *lookahead_take(Cuda *cuda, size_t place);
