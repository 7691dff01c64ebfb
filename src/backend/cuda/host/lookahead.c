#include <math.h>

#include "backend/cuda/device.h"
#include "base/system.h"

// A wait lengthens the distance by as many MLPs as the CPU would have done meanwhile, and each turn
// shortens it by this. So a turn waits this part of an MLP's time on average, however slow the bus.
#define SHORTENING 0.1
// After a stall, uploads resume within some hundred tokens.
#define MOST_EXCESS 32

size_t lookahead_meet(Cuda *cuda, const GatedMlp *mlp) {
    Lookahead *lookahead = &cuda->host_weights.lookahead;
    for (size_t place = 0; place < lookahead->count; place++) {
        if (lookahead->mlps[place].gate.data == mlp->gate.data) {
            return place;
        }
    }
    if (lookahead->count == LOOKAHEAD_MLPS || !mlp_uploads_whole(cuda, mlp)) {
        return LOOKAHEAD_MLPS;
    }
    lookahead->mlps[lookahead->count] = *mlp;
    return lookahead->count++;
}

// No upload reaches into the next step, since the end of this one would wait for it.
static void start_upload(Cuda *cuda, size_t place) {
    Lookahead *lookahead = &cuda->host_weights.lookahead;
    size_t target = place + (size_t)lround(fmax(lookahead->distance, 1));
    if (target < lookahead->count) {
        launches_run(cuda);
        double start = system_seconds();
        lookahead->upload = mlp_upload_whole(cuda, &lookahead->mlps[target]);
        lookahead->starting_seconds = system_seconds() - start;
        lookahead->is_pending = true;
        lookahead->target = target;
        lookahead->opened = cuda->host_weights.uploads.next;
    }
    if (target < lookahead->count || place == 0) {
        lookahead->distance = fmax(lookahead->distance - SHORTENING, 1);
    }
}

static void await_upload(Cuda *cuda) {
    Lookahead *lookahead = &cuda->host_weights.lookahead;
    exchange_await_all(cuda);
    double start = system_seconds();
    slot_await(cuda, lookahead->upload.pieces[UPLOAD_SLOTS - 1].slot);
    double waited = lookahead->starting_seconds + system_seconds() - start;
    double longest = (double)(lookahead->count + MOST_EXCESS);
    lookahead->distance = fmin(lookahead->distance + waited / lookahead->cpu_seconds, longest);
    lookahead->is_pending = false;
}

const WholeUpload *lookahead_take(Cuda *cuda, size_t place) {
    Lookahead *lookahead = &cuda->host_weights.lookahead;
    if (place == LOOKAHEAD_MLPS) {
        return NULL;
    }
    if (!lookahead->is_pending || lookahead->opened != cuda->host_weights.uploads.next) {
        lookahead->is_pending = false;
        start_upload(cuda, place);
        return NULL;
    }
    if (lookahead->target != place) {
        return NULL;
    }
    await_upload(cuda);
    return &lookahead->upload;
}
