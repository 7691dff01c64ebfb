// Dense MLPs that the card computes from uploaded weights.
#pragma once

#include "backend/cuda/host/uploads.h"
#include "backend/operations.h"

// Some strips of `gate` with those of `up`, or else some strips of `down`, in a slot.
typedef struct {
    Slot slot;
    GatedMlp part;
    size_t first; // Of its rows in the whole.
} MlpPiece;

typedef struct {
    MlpPiece pieces[UPLOAD_SLOTS];
} WholeUpload;

// Whether the slots hold all of it at once, and it is large enough to be worth that.
bool mlp_uploads_whole(Cuda *cuda, const GatedMlp *mlp);
WholeUpload mlp_upload_whole(Cuda *cuda, const GatedMlp *mlp);

// Uploads the weights, unless they are `ready`.
void run_uploaded_mlp(Cuda *cuda, const GatedMlp *mlp, const WholeUpload *ready, const Input *input,
                      Destination out);
